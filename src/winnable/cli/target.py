"""`winnable target`."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from winnable.cli import terminal
from winnable.cli.experiment_options import GuardrailOptions
from winnable.cli.options import (
    DEFAULT_SEED,
    Data,
    ModelFile,
    OutTable,
    Reading,
    Replace,
    Scheduler,
    Seed,
    Trust,
    Verbatim,
    as_options,
    backend_at,
    destination,
    option,
    split_names,
)
from winnable.cli.price_options import LimitOptions, OfferedDoses, PriceOptions, TiesId, TrustScores
from winnable.errors import InputError, counted, quoted, warn
from winnable.report.numbers import cents

if TYPE_CHECKING:
    from winnable.workflows.target.job import TargetList

_FEWEST_TO_MEASURE = 10


@dataclass(frozen=True)
class ListOptions:
    holdout: Annotated[float | None, option("SHARE", "Leave this share of the chosen untreated, as a control.")] = None
    trust_scores: TrustScores = False
    id: TiesId = None
    seed: Seed = DEFAULT_SEED


def target(
    *,
    model: ModelFile,
    data: Data,
    out: OutTable,
    replace: Replace = False,
    prices: PriceOptions,
    limits: LimitOptions,
    guardrail_terms: GuardrailOptions,
    doses: OfferedDoses = None,
    listing: ListOptions,
    verbatim: Verbatim = False,
    trust: Trust = None,
    scheduler: Scheduler = None,
    reading: Reading,
) -> None:
    """Choose whom to treat, and with what, for the most profit.

    Adds each row's action and expected net gain to the table.
    """
    from winnable import load
    from winnable.workflows.target.job import Campaign, target_table

    fitted, place = load(model, trusted=trust or ()), destination(out, replace)
    with backend_at(scheduler) as backend, reading.open(data) as table:
        if (price_list := prices.price_list(table.columns)) is None:
            raise InputError("Say what a success is worth with --value or --value-column, and give --cost.")
        campaign = Campaign(
            price_list, limits.limits(), guardrail_terms.terms(), doses=split_names(doses), **vars(listing)
        )
        chosen, written = target_table(fitted, table, campaign, place, verbatim, backend)
    for note in written.notes:
        warn(note)
    terminal.deliver(describe_list(chosen, limits.budget), [written.path])
    if listing.holdout is not None:
        _tell_how_to_measure(fitted, chosen, written.path, reading)


def describe_list(chosen: "TargetList", budget: float | None) -> str:
    totals = chosen.totals()
    rows, spent, gain = totals["rows"], totals["cost"].sum(), totals["net_gain"].sum()
    if not chosen.planned.any():
        return f"Treat none of the {counted(rows.sum())}: within the limits, none is expected to repay its cost."
    cells = [["action", "rows", "cost", "net gain", "held out"]]
    for label, count, cost, net_gain, held_out in totals.itertuples():
        cells.append([str(label), f"{count:,}", cents(cost), cents(net_gain), f"{held_out:,}"])
    table = terminal.aligned(cells if chosen.held_out.any() else [row[:-1] for row in cells])
    of_budget = "" if budget is None else f" of {cents(budget)}"
    return (
        f"Treat {rows.iloc[1:].sum():,} of {counted(rows.sum())}, at a cost of {cents(spent)}{of_budget}, for an "
        f"expected net gain of {cents(gain)}.\n\n{table}\n\nThat gain is the model's forecast, and no measurement."
    )


def _tell_how_to_measure(model: Any, chosen: "TargetList", path: object, reading: Reading) -> None:
    from winnable.decisions.rule import ACTION, PLANNED

    if "unit" in model.role_columns_:
        warn("The experiment randomized whole groups, but this control was drawn row by row.")
    outcome = _outcome_settings(model)
    columns = [outcome[role] for role in ("outcome", "time", "event") if role in outcome]
    # The list holds the table's cells as they were typed, so it is read as the table was.
    how_to_read = {"decimal": reading.decimal, "date_order": reading.date_order, "categories": reading.categories}
    folder = path.parent if isinstance(path, Path) else Path()
    for code, (label, row) in enumerate(chosen.totals().iloc[1:].iterrows(), start=1):
        if min(row["rows"], row["held_out"]) >= _FEWEST_TO_MEASURE:
            terminal.say(f"\nAfter the campaign, put {quoted(columns)} in that table, and measure {label!r} with:")
            design = {"where": f"{PLANNED}={label}", "treatment": ACTION, "control": str(model.arms_.control)}
            settings = design | outcome | {"features": _listed(model.schema_.names)} | how_to_read
            terminal.suggest("fit", path, *as_options(settings), "--out", folder / f"measured-{code}")
        elif row["rows"] or row["held_out"]:
            warn(f"Too few rows were chosen for {label!r}, or held out from it, to measure it.")


def _outcome_settings(model: Any) -> dict[str, Any]:
    """The settings of `fit` that give the model's own outcome."""
    from winnable.decisions.record import record_of

    outcome, record = model.outcome_, record_of(model)
    fitted_with = record.settings if record else {}
    if not math.isfinite(outcome.span):
        is_plain = outcome.positive is None or (outcome.positive == 1 and set(outcome.labels) <= {0, 1})
        positive = None if is_plain else str(outcome.positive)
        vouch = [name for name in fitted_with.get("vouch", ()) if name in model.schema_.names]
        return {"outcome": outcome.name, "positive": positive, "minimize": outcome.minimize, "vouch": vouch}
    if fitted_with.get("time"):
        label = fitted_with.get("event_label")
        return fitted_with | {"event_label": None if label is None else str(label)}
    # Without a record, the outcome's name, such as "survival to 365", is all that is known of it.
    measure = "survival" if outcome.name.startswith("survival") else "rmst"
    horizon = outcome.name.rpartition(" ")[2].replace(",", "")
    return {"time": "time", "event": "event", "horizon": horizon, "measure": measure, "good_event": outcome.minimize}


def _listed(names: Sequence[str]) -> Sequence[str] | str:
    return names if any("," in name or name != name.strip() for name in names) else ",".join(names)
