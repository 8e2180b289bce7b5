"""The report of `winnable wallet`."""

import math
from functools import partial

import pandas as pd

from winnable.report import page
from winnable.report.numbers import MISSING, amount, p_value, percent, whole
from winnable.report.wallet_plots import plot_drivers, plot_order, plot_tenths
from winnable.wallet.anova import SIGNIFICANCE
from winnable.wallet.summary import WalletSummary
from winnable.workflows.wallets import HELD_OUT, WalletStudy

_MOST_TERMS = 200

Table = tuple[list[str], list[list[str]]]


def wallet_report(study: WalletStudy) -> str:
    """Without an anchor, the page shows an index and no amount of money."""
    summary, bound = study.model.summary(), study.model.upper_bound
    measure = "wallet" if summary.totals is None else "headroom"
    figures = {"tenths": page.figure(partial(plot_tenths, study.by_tenth, measure))}
    if study.order is not None:
        figures["order"] = page.figure(partial(plot_order, study.order.examples, bound))
    if len(study.drivers):
        figures["drivers"] = page.figure(partial(plot_drivers, study.drivers))
    return page.render(
        "wallet.html",
        study=study,
        summary=summary,
        totals=summary.totals,
        bound=bound,
        measure=measure,
        held_out=HELD_OUT,
        figures=figures,
        rejected=summary.anova.p_value < SIGNIFICANCE,
        tested=not math.isnan(summary.anova.p_value),
        leaders=_leaders(study.leaders),
        alternatives=_alternatives(summary),
        views=_views(summary.views),
        slopes=_slopes(summary.drivers),
        anova=_anova(summary.anova.table),
    )


def _leaders(leaders: pd.DataFrame) -> Table:
    if "wallet" not in leaders:
        rows = [
            [
                row.Index,
                amount(row.wallet_index),
                f"{amount(row.wallet_index_lower)} to {amount(row.wallet_index_upper)}",
            ]
            for row in leaders.itertuples()
        ]
        return [str(leaders.index.name), "Index", "95% interval"], rows
    rows = [
        [
            row.Index,
            *map(amount, (row.headroom, row.spend, row.wallet)),
            f"{amount(row.wallet_lower)} to {amount(row.wallet_upper)}",
            percent(row.share, 1),
        ]
        for row in leaders.itertuples()
    ]
    return [str(leaders.index.name), "Headroom", "Spend", "Wallet", "95% interval", "Share"], rows


def _alternatives(summary: WalletSummary) -> dict[str, Table]:
    totals = summary.totals
    headings = ["If instead", *(["Total wallet"] if totals else [])]
    headings += ["A typical customer moves", "Top tenth who stay", "The 95% intervals hold"]
    return {
        assumption.name: (
            headings,
            [
                [
                    other.setting,
                    *([amount(totals.wallet * (1 + other.total_change))] if totals else []),
                    percent(other.typical_change),
                    percent(other.top_kept),
                    percent(other.covered),
                ]
                for other in assumption.alternatives
            ],
        )
        for assumption in summary.assumptions
    }


def _views(views: pd.DataFrame) -> Table:
    rows = [
        [
            row.Index,
            *map(whole, (row.positive, row.zero, row.negative, row.blank)),
            f"{row.loading:.2f}",
            percent(row.weight),
        ]
        for row in views.itertuples()
    ]
    return ["Spend", "Rows used", "Zero", "Negative", "Blank", "Loading", "Weight"], rows


def _slopes(drivers: pd.DataFrame) -> Table:
    rows = [
        [
            "wallet" if row.equation == "wallet" else f"share of {row.equation}",
            row.term,
            amount(row.estimate, signed=True),
            f"{amount(row.lower)} to {amount(row.upper)}",
        ]
        for row in drivers.head(_MOST_TERMS).itertuples()
    ]
    return ["Acts on", "Term", "Slope", "95% interval"], rows


def _anova(table: pd.DataFrame) -> Table:
    rows = [
        [
            row.view,
            f"{row.model}: {row.adds}",
            whole(row.added_rank),
            amount(row.rss, 5),
            amount(row.F),
            MISSING if math.isnan(row.p_value) else p_value(row.p_value),
        ]
        for row in table.itertuples()
    ]
    return ["Spend", "Model", "Added rank", "RSS", "F", "Against the one above"], rows
