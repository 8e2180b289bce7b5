"""`winnable wallet`: its options, the estimators that they describe, and what it writes."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from winnable.cli import terminal
from winnable.cli.options import (
    DEFAULT_SEED,
    Data,
    OutFolder,
    Reading,
    Scheduler,
    Seed,
    Verbatim,
    backend_at,
    option,
    split_names,
)
from winnable.errors import InputError, quoted, warn

if TYPE_CHECKING:
    import pandas as pd

    from winnable.backend import Backend
    from winnable.io import TableSource
    from winnable.wallet.attainable.model import AttainableSpend
    from winnable.wallet.money.model import WalletModel
    from winnable.workflows.wallet.study import WalletStudy

_ANCHOR = "Anchors (with none, the result is an index and not money)"
_MODEL = "The model"
Names = list[str] | None


@dataclass(frozen=True)
class Columns:
    spend: Annotated[list[str], option("COL", "Spend with us. Repeat it, or use commas, for several views.")]
    direct: Annotated[Names, option("A,B", "Columns that drive the wallet, such as size or income.")] = None
    indirect: Annotated[
        Names, option("[COL=]C,D", "Columns that drive our share, such as tenure. With COL=, of that spend alone.")
    ] = None
    total_spend: Annotated[str | None, option("COL", "What share refers to. The default is the views' sum.")] = None
    purchases: Annotated[str | None, option("COL", "The number of purchases behind that spend.")] = None
    id: Annotated[str | None, option("COL", "Names customers in the report. It must not repeat.")] = None


@dataclass(frozen=True)
class Settings:
    average_share: Annotated[float | None, option("N", "Total spend over total wallet, such as 0.15.", _ANCHOR)] = None
    known_wallet: Annotated[str | None, option("COL", "The wallet where it is known, else blank.", _ANCHOR)] = None
    upper_bound: Annotated[str | None, option("COL", "Such as revenue. The weakest anchor.", _ANCHOR)] = None
    method: Annotated[
        str, option("NAME", "purchases (the default), or gaussian, which the next two options also ask for.", _MODEL)
    ] = "auto"
    variance_split: Annotated[
        float | None, option("N", "The wallet's part of one view's unexplained variance, by default 0.5.", _MODEL)
    ] = None
    shared_noise: Annotated[
        float | None, option("N", "The part of what several views share that is not wallet, by default 0.", _MODEL)
    ] = None
    log: Annotated[
        Names, option("A,B", "Predictors that enter as logs, or none. The default is those that are skewed.", _MODEL)
    ] = None
    splines: Annotated[Names, option("A,B", "Numeric predictors whose effect may bend.", _MODEL)] = None
    select: Annotated[str | None, option("METHOD", "Choose predictors: stepwise or lasso.", _MODEL)] = None
    attainable: Annotated[str | None, option("METHOD", "Add attainable spend: quantile or frontier.", _MODEL)] = None


def wallet_model(table: "TableSource", columns: Columns, settings: Settings, seed: int) -> "WalletModel":
    from winnable.wallet.money.model import WalletModel

    def one(name: str | None, purpose: str) -> str | None:
        return None if name is None else table.resolve(name, purpose)

    return WalletModel(
        direct=_resolved(table, columns.direct, "--direct"),
        spend=_views(table, columns),
        total_spend=one(columns.total_spend, "--total-spend"),
        upper_bound=one(settings.upper_bound, "--upper-bound"),
        average_share=settings.average_share,
        known_wallet=one(settings.known_wallet, "--known-wallet"),
        purchases=one(columns.purchases, "--purchases"),
        method=settings.method,
        variance_split=settings.variance_split,
        shared_noise=settings.shared_noise,
        log=_logged(table, settings.log),
        splines=_resolved(table, settings.splines, "--splines"),
        select=settings.select,
        random_state=seed,
    )


def attainable_model(model: "WalletModel", method: str | None) -> "AttainableSpend | None":
    from winnable.parameters import check_choice
    from winnable.wallet.attainable.model import METHODS, AttainableSpend

    if method is None:
        return None
    check_choice("--attainable", method, METHODS)
    plan = model.plan()
    if len(plan.columns.spend) > 1:
        raise InputError(
            "--attainable needs one column of total spend. With several views, name it with --total-spend."
        )
    indirect = plan.roles.indirect if method == "frontier" else ()
    unused = set(plan.roles.indirect) - set(indirect)
    splines, log = ([name for name in names if name not in unused] for names in (plan.splines, plan.log))
    return AttainableSpend(
        plan.roles.direct,
        plan.columns.spend[0],
        indirect,
        method=method,
        log=log,
        splines=splines,
        random_state=model.random_state,
    )


def _views(table: "TableSource", columns: Columns) -> dict[str, list[str]]:
    views: dict[str, list[str]] = {name: [] for name in _resolved(table, columns.spend, "--spend")}
    for value in columns.indirect or ():
        owners, names = list(views), value
        if "=" in value and not set(split_names([value], table.columns)) <= set(table.columns):
            owner, _, names = value.partition("=")
            owners = [table.resolve(owner.strip(), "--indirect")]
            if owners[0] not in views:
                raise InputError(f"--indirect names the view {owner!r}, but --spend has only {quoted(views)}. Add it.")
        for owner in owners:
            views[owner] += _resolved(table, [names], "--indirect")
    return views


def _logged(table: "TableSource", values: Names) -> str | list[str]:
    if not values or values == ["auto"]:
        return "auto"
    return [] if values == ["none"] else _resolved(table, values, "--log")


def _resolved(table: "TableSource", values: Names, purpose: str) -> list[str]:
    return [table.resolve(name, purpose) for name in split_names(values, table.columns)]


WALLETS, ATTAINABLE_MODEL = "wallets.csv", "attainable.winnable"


def wallet(
    data: Data,
    columns: Columns,
    out: OutFolder,
    settings: Settings,
    reading: Reading,
    seed: Seed = DEFAULT_SEED,
    verbatim: Verbatim = False,
    scheduler: Scheduler = None,
) -> None:
    """Estimate what each customer spends in all, and so how much is left to win."""
    from winnable.io import check_output
    from winnable.wallet.money.model import INDEX_COLUMNS, MONEY_COLUMNS
    from winnable.workflows.results import check_folder
    from winnable.workflows.wallet.study import study_wallets

    check_folder(out, "wallet", [WALLETS])
    with backend_at(scheduler) as backend, reading.open(data) as table:
        model = wallet_model(table, columns, settings, seed)
        check_output(out / WALLETS, table, INDEX_COLUMNS if model.plan().anchors.kind == "none" else MONEY_COLUMNS)
        attainable = attainable_model(model, settings.attainable)
        id_column = columns.id and table.resolve(columns.id, "--id")
        study = study_wallets(table, model, attainable, id_column, backend)
        paths = write_results(study, table, out, verbatim, backend)
    _tell(study, paths)


def wallet_demo(out: Path, seed: int = DEFAULT_SEED, customers: "pd.DataFrame | None" = None) -> None:
    """The wallet part of the demo: simulated customers and their results in `out`, checked against the truth."""
    from winnable.workflows.results import write_folder
    from winnable.workflows.wallet.demo import demo_model, score_demo, simulate_customers
    from winnable.workflows.wallet.study import study_wallets

    customers = simulate_customers(random_state=seed) if customers is None else customers
    new_customers = simulate_customers(random_state=(seed + 1) % 2**32)
    (data,) = write_folder(out, {"customers.csv": customers.drop(columns="true_wallet").to_csv(index=False)})
    with Reading().open(data) as table:
        study = study_wallets(table, demo_model(customers))
        paths = write_results(study, table, out)
    _tell(study, paths)
    terminal.say(str(score_demo(study.model, new_customers)))


def write_results(
    study: "WalletStudy", table: "TableSource", out: Path, verbatim: bool = False, backend: "Backend | None" = None
) -> list[Path]:
    """Every file, or none."""
    from winnable.backend import LOCAL
    from winnable.report.wallet import wallet_report
    from winnable.workflows.results import MODEL, REPORT, SUMMARY, to_json, write_folder
    from winnable.workflows.wallet.scoring import score_wallets

    others = {} if study.attainable is None else {ATTAINABLE_MODEL: study.attainable.model}

    def write_wallets(path: Path) -> None:
        for note in score_wallets([study.model, *others.values()], table, path, verbatim, backend or LOCAL).notes:
            warn(note)

    texts = {REPORT: wallet_report(study), SUMMARY: to_json(study.to_dict())}
    models = {name: model.save for name, model in {MODEL: study.model, **others}.items()}
    return write_folder(out, {WALLETS: write_wallets, **texts, **models})


def _tell(study: "WalletStudy", paths: list[Path]) -> None:
    summary = study.model.summary()
    checked = [] if summary.known_wallet_check is None else [str(summary.known_wallet_check)]
    lines = [summary.headline, *checked, summary.assumptions[0].statement, summary.on_intervals, summary.anova.verdict]
    terminal.deliver("\n".join(lines), paths)
