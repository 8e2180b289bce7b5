"""The report of `winnable wallet`."""

import math
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from winnable.arrays import Floats
from winnable.plotting import BLUE, GREY, ORANGE, add_legend, prepare_axes, show_percent
from winnable.report import numbers, page
from winnable.report.numbers import MISSING, amount, p_value, percent, whole
from winnable.wallet.latent.anova import SIGNIFICANCE
from winnable.wallet.money.summary import WalletSummary
from winnable.workflows.wallet.study import HELD_OUT, WalletStudy

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_TERMS = 200

Table = tuple[list[str], list[list[str]]]


def wallet_report(study: WalletStudy) -> str:
    """Without an anchor, the page shows an index and no amount of money."""
    summary, bound = study.model.summary(), study.model.upper_bound
    measure = "wallet" if summary.totals is None else "headroom"
    figures = {"tenths": page.figure(partial(plot_tenths, study.ranking.by_tenth, measure))}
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
        leaders=_leaders(study.ranking.buyers.leaders),
        non_buyers=_leaders(study.ranking.non_buyers.leaders, bought=False),
        check=summary.known_wallet_check,
        alternatives=_alternatives(summary),
        views=_views(summary.views),
        slopes=_slopes(summary.drivers),
        anova=_anova(summary.anova.table),
    )


def _leaders(leaders: pd.DataFrame, *, bought: bool = True) -> Table:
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
            "known"
            if row.wallet_lower == row.wallet_upper
            else " to ".join(map(amount, (row.wallet_lower, row.wallet_upper))),
            percent(row.share, 1),
        ]
        for row in leaders.itertuples()
    ]
    headings = [str(leaders.index.name), "Headroom", "Spend", "Wallet", "95% interval", "Share"]
    shown = range(len(headings)) if bought else (0, 1, 4)
    return [headings[at] for at in shown], [[row[at] for at in shown] for row in rows]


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
    return ["Spend", "Positive", "Zero", "Negative", "Blank", "Loading", "Weight"], rows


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
            *(MISSING if math.isnan(p) else p_value(p) for p in (row.p_value, row.robust_p_value)),
        ]
        for row in table.itertuples()
    ]
    return ["Spend", "Model", "Added rank", "RSS", "F", "Classical test", "Robust test"], rows


MOST_DRIVERS = 10


def plot_order(examples: pd.DataFrame, bound: str | None, ax: "Axes | None" = None) -> "Axes":
    """Customers in order of wallet, each with their spend below it and their upper bound above it."""
    from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter

    ax = prepare_axes(ax, xlabel="Held-out customers, by estimated wallet", ylabel="Money (log scale)")
    place = np.arange(1, len(examples) + 1)
    if bound is not None:
        # A legend drops labels that start with an underscore, so every label starts with a space.
        ax.plot(place, examples["bound"], "^", color=GREY, markersize=3, alpha=0.6, label=f" {_short(bound)}")
    ax.plot(place, examples["wallet"], color=BLUE, linewidth=2.2, label=" wallet", zorder=3)
    ax.plot(place, examples["spend"], "o", color=ORANGE, markersize=3, alpha=0.8, label=" spend")
    ax.set_yscale("log")
    low, high = ax.get_ylim()
    ax.yaxis.set_major_locator(LogLocator(subs=(1,) if high > 100 * low else (1, 2, 5)))
    ax.yaxis.set_major_formatter(FuncFormatter(lambda value, _: numbers.amount(value, 1)))
    ax.yaxis.set_minor_formatter(NullFormatter())
    add_legend(ax, loc="lower left", bbox_to_anchor=(0, 1), ncols=3, handletextpad=0.4, columnspacing=1, borderpad=0)
    return ax


def plot_tenths(shares: Floats, measure: str, ax: "Axes | None" = None) -> "Axes":
    ax = prepare_axes(ax, xlabel=f"Tenths of customers, by {measure}", ylabel=f"Share of all {measure}")
    ax.bar(np.arange(1, 11), shares, color=BLUE)
    ax.set_xticks(np.arange(1, 11))
    ax.grid(axis="x", visible=False)
    show_percent(ax.yaxis)
    return ax


def plot_drivers(factors: pd.Series, ax: "Axes | None" = None) -> "Axes":
    ax = prepare_axes(ax, xlabel="Wallet, high against low")
    shown = factors.head(MOST_DRIVERS)[::-1]
    bars = ax.barh(np.arange(len(shown)), shown - 1, left=1, height=0.6, color=BLUE)
    ax.bar_label(bars, [f"×{factor:.2f}" for factor in shown], padding=3)
    ax.set_yticks(np.arange(len(shown)), [_short(name) for name in shown.index], parse_math=False)
    ax.set_xlim(1, 1 + 1.25 * max(shown.max() - 1, 0.01))
    ax.grid(axis="y", visible=False)
    return ax


def _short(name: str) -> str:
    return name if len(name) <= 22 else f"{name[:12]}…{name[-9:]}"
