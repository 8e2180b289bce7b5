"""The options of `winnable wallet`, and the estimators that they describe."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated

from winnable.cli.options import option, split_names
from winnable.errors import InputError, quoted

if TYPE_CHECKING:
    from winnable.io import TableSource
    from winnable.wallet.attainable import AttainableSpend
    from winnable.wallet.model import WalletModel

_ANCHOR = "Anchors (with none, the result is an index and not money)"
_MODEL = "The model"
Names = list[str] | None


@dataclass(frozen=True)
class Columns:
    direct: Annotated[list[str], option("A,B", "Columns that drive the wallet, such as size or income.")]
    spend: Annotated[list[str], option("COL", "Spend with us. Repeat it, or use commas, for several views.")]
    indirect: Annotated[
        Names, option("[COL=]C,D", "Columns that drive our share, such as tenure. With COL=, of that spend alone.")
    ] = None
    total_spend: Annotated[str | None, option("COL", "What share refers to. The default is the views' sum.")] = None
    id: Annotated[str | None, option("COL", "Names customers in the report.")] = None


@dataclass(frozen=True)
class Settings:
    average_share: Annotated[float | None, option("N", "Total spend over total wallet, such as 0.15.", _ANCHOR)] = None
    known_wallet: Annotated[str | None, option("COL", "The wallet where it is known, else blank.", _ANCHOR)] = None
    upper_bound: Annotated[str | None, option("COL", "Such as revenue. The weakest anchor.", _ANCHOR)] = None
    variance_split: Annotated[
        float, option("N", "The wallet's part of one view's unexplained variance. The default is 0.5.", _MODEL)
    ] = 0.5
    shared_noise: Annotated[
        float, option("N", "The part of what several views share that is not wallet. The default is 0.", _MODEL)
    ] = 0.0
    log: Annotated[
        Names, option("A,B", "Predictors that enter as logs, or none. The default is those that are skewed.", _MODEL)
    ] = None
    splines: Annotated[Names, option("A,B", "Numeric predictors whose effect may bend.", _MODEL)] = None
    select: Annotated[str | None, option("METHOD", "Choose predictors: stepwise or lasso.", _MODEL)] = None
    attainable: Annotated[str | None, option("METHOD", "Add attainable spend: quantile or frontier.", _MODEL)] = None


def wallet_model(table: "TableSource", columns: Columns, settings: Settings, seed: int) -> "WalletModel":
    from winnable.wallet.model import WalletModel

    def one(name: str | None, purpose: str) -> str | None:
        return None if name is None else table.resolve(name, purpose)

    return WalletModel(
        direct=_resolved(table, columns.direct, "--direct"),
        spend=_views(table, columns),
        total_spend=one(columns.total_spend, "--total-spend"),
        upper_bound=one(settings.upper_bound, "--upper-bound"),
        average_share=settings.average_share,
        known_wallet=one(settings.known_wallet, "--known-wallet"),
        variance_split=settings.variance_split,
        shared_noise=settings.shared_noise,
        log=_logged(table, settings.log),
        splines=_resolved(table, settings.splines, "--splines"),
        select=settings.select,
        random_state=seed,
    )


def attainable_model(model: "WalletModel", method: str | None) -> "AttainableSpend | None":
    from winnable.parameters import check_choice
    from winnable.wallet.attainable import METHODS, AttainableSpend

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
