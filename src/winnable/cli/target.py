"""`winnable target`."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from winnable.cli import terminal
from winnable.cli.options import (
    DEFAULT_SEED,
    Data,
    ModelFile,
    OutTable,
    Reading,
    Replace,
    Seed,
    Trust,
    Verbatim,
    destination,
    flag,
    option,
)
from winnable.cli.price_options import PriceOptions
from winnable.errors import InputError, counted, warn

if TYPE_CHECKING:
    from winnable.workflows.target.job import TargetList

_FEWEST_TO_MEASURE = 10


@dataclass(frozen=True)
class Limits:
    budget: Annotated[float | None, option("N", "The most that may be spent.")] = None
    max_contacts: Annotated[int | None, option("N", "The most rows that may be treated.")] = None
    holdout: Annotated[float | None, option("SHARE", "Leave this share of the chosen untreated, as a control.")] = None
    trust_scores: Annotated[bool, flag("--trust-scores", "Use scores that were not shown to beat random.")] = False
    seed: Seed = DEFAULT_SEED


def target(
    *,
    model: ModelFile,
    data: Data,
    out: OutTable,
    replace: Replace = False,
    prices: PriceOptions,
    limits: Limits,
    verbatim: Verbatim = False,
    trust: Trust = None,
    reading: Reading,
) -> None:
    """Choose whom to treat, and with what, for the most profit.

    Adds each row's action and expected net gain to the table.
    """
    from winnable import load
    from winnable.workflows.target.job import Campaign, target_table

    fitted, place = load(model, trusted=trust or ()), destination(out, replace)
    with reading.open(data) as table:
        if (price_list := prices.price_list(table.columns)) is None:
            raise InputError("Say what a success is worth with --value or --value-column, and give --cost.")
        chosen, written = target_table(fitted, table, Campaign(price_list, **vars(limits)), place, verbatim)
    for note in written.notes:
        warn(note)
    terminal.deliver(describe_list(chosen, limits.budget), [written.path])
    if limits.holdout is not None:
        _tell_how_to_measure(fitted, chosen, written.path)


def describe_list(chosen: "TargetList", budget: float | None) -> str:
    totals = chosen.totals()
    rows, spent, gain = totals["rows"], totals["cost"].sum(), totals["net_gain"].sum()
    if not chosen.planned.any():
        return f"Treat none of the {counted(rows.sum())}: within the limits, none is expected to repay its cost."
    cells = [["action", "rows", "cost", "net gain", "held out"]]
    for label, count, cost, net_gain, held_out in totals.itertuples():
        cells.append([str(label), f"{count:,}", f"{cost:,.2f}", f"{net_gain:,.2f}", f"{held_out:,}"])
    table = terminal.aligned(cells if chosen.held_out.any() else [row[:-1] for row in cells])
    of_budget = "" if budget is None else f" of {budget:,.2f}"
    return (
        f"Treat {rows.iloc[1:].sum():,} of {counted(rows.sum())}, at a cost of {spent:,.2f}{of_budget}, for an "
        f"expected net gain of {gain:,.2f}.\n\n{table}\n\nThat gain is the model's forecast, and no measurement."
    )


def _tell_how_to_measure(model: Any, chosen: "TargetList", path: object) -> None:
    from winnable.workflows.fit.selecting import ACTION, PLANNED

    if "unit" in model.role_columns_:
        warn("The experiment randomized whole groups, but this control was drawn row by row.")
    features = [word for name in model.schema_.names for word in ("--features", name)]
    if not any("," in name for name in model.schema_.names):
        features = ["--features", ",".join(model.schema_.names)]
    for code, (label, row) in enumerate(chosen.totals().iloc[1:].iterrows(), start=1):
        if min(row["rows"], row["held_out"]) >= _FEWEST_TO_MEASURE:
            terminal.say(f"\nAfter the campaign, put its outcome in that table, and measure {label!r} with:")
            design = ["--where", f"{PLANNED}={label}", "--treatment", ACTION, "--control", model.arms_.control]
            out = (path.parent if isinstance(path, Path) else Path()) / f"measured-{code}"
            terminal.suggest("fit", path, *design, *_outcome_options(model.outcome_), *features, "--out", out)
        elif row["rows"] or row["held_out"]:
            warn(f"Too few rows were chosen for {label!r}, or held out from it, to measure it.")


def _outcome_options(outcome: Any) -> list[Any]:
    if math.isfinite(outcome.span):
        return ["--time", "COL", "--event", "COL", "--horizon", "T"] + ["--minimize"] * outcome.minimize
    positive = [] if outcome.positive in (None, 1) else ["--positive", outcome.positive]
    return ["--outcome", outcome.name, *positive] + ["--minimize"] * outcome.minimize
