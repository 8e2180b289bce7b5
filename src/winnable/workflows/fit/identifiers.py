"""Ids are no features, and an id that repeats may mean that rows are not independent."""

from typing import Any

import pandas as pd

from winnable.data.experiment import describing_strata
from winnable.errors import InputError, counted, quoted, warn
from winnable.evaluation.design.identifiers import Repeat, find_identifiers
from winnable.io import ColumnFacts, TableSource
from winnable.workflows.fit.roles import Roles

_FEWEST_IDS = 20


def with_possible_ids(table: TableSource, features: list[str], roles: Roles) -> tuple[dict[str, Any], list[str]]:
    """The columns in use, and any other that could be a repeated id: ignoring one does not undo its repeats.

    Those others are read as typed, so that a messy column which nobody asked for never stops the job.
    Returns the arguments of `read`, and the columns for `ids_as_numbers`.
    """
    used = {*roles.design_columns, *roles.described, *features, *roles.numbers, *roles.dates}
    unused = [] if roles.independent_rows else [name for name in table.columns if name not in used]
    facts = table.facts(unused) if unused else {}
    suspects = [name for name in unused if _could_repeat(facts[name], table.n_rows)]
    declared = [name for name in roles.described if name not in (*roles.design_columns, *roles.numbers)]
    # `evaluate` only tests the columns that nobody named, and for that a date or a label may stay as it was typed.
    unnamed = [name for name in features if roles.is_evaluation and name not in (*roles.features, *roles.described)]
    as_text = [name for name, one in table.facts(unnamed).items() if one.kind != "number"] if unnamed else []
    features = [name for name in features if name not in as_text]
    arguments = {
        "columns": list(dict.fromkeys([*features, *declared, *roles.outcome_columns, *roles.guardrails, *roles.dates])),
        "labels": [*filter(None, [roles.treatment, roles.factor, roles.received]), *roles.where, *roles.actions],
        "ids": [*suspects, *as_text, *filter(None, [roles.unit])],
        "numbers": [*roles.propensity, *roles.numbers, *filter(None, [roles.weight, roles.count])],
    }
    return arguments, [name for name in suspects if facts[name].kind == "number"]


def ids_as_numbers(frame: pd.DataFrame, names: list[str]) -> pd.DataFrame:
    for name in names:
        if not pd.api.types.is_numeric_dtype(frame[name]):
            frame[name] = pd.to_numeric(frame[name].astype(object), errors="coerce")
    return frame


def _could_repeat(facts: ColumnFacts, n_rows: int) -> bool:
    return (
        facts.kind == "category" or facts.whole_numbers
    ) and _FEWEST_IDS <= facts.n_distinct < n_rows - facts.n_blank


def leave_out_ids(
    frame: pd.DataFrame, features: list[str], roles: Roles, *, is_sample: bool = False
) -> tuple[list[str], list[str], list[str]]:
    """The features that remain, the ids among those offered, and the ids whose rows come in groups of mixed arms.

    A column named as a feature always remains.
    """
    skip = [*roles.design_columns, *roles.described, *roles.numbers, *roles.dates]
    found = find_identifiers(frame, roles.treatment, skip=skip)
    if roles.unit is not None:
        n_units = frame[roles.unit].nunique()
        _note_coarser_groups([one for one in found.repeats if one.name in found.names and one.n_values < n_units])
    elif not roles.independent_rows:
        _settle_repeats(found.repeats, f" in a sample of {counted(len(frame))}" if is_sample else "")
    ids = [name for name in features if name in found.names and name not in (*roles.vouch, *roles.features)]
    if ids and not roles.is_evaluation:
        what = "an id" if len(ids) == 1 else "ids"
        warn(f"Left out {quoted(ids)} as {what}. To use such a column, list it in [[features=|--features]].")
    blocks = set(roles.strata) - {*describing_strata(frame, list(roles.strata)), *roles.features}
    remaining = [name for name in features if name not in (*ids, *blocks)]
    return remaining, ids, [one.name for one in found.repeats if not one.arm_constant and one.name not in remaining]


def _settle_repeats(repeats: tuple[Repeat, ...], where: str) -> None:
    for repeat in repeats:
        found = (
            f"Column {repeat.name!r} repeats{where}: {counted(repeat.repeated_rows)} share a value with another row, "
            f"among {counted(repeat.n_values, 'different value')}"
        )
        if repeat.arm_constant:
            raise InputError(
                f"{found}, and rows with one value are always in the same arm. Counted as independent, they would "
                f"make every result look surer than it is. Name the column that was randomized with [[unit=|--unit]]"
                ", or use [[independent_rows=True|--independent-rows]] if each row really was randomized on its own."
            )
        warn(f"{found}. Rows were taken as independent. If they are not, name that column with [[unit=|--unit]].")


def _note_coarser_groups(repeats: list[Repeat]) -> None:
    if names := [repeat.name for repeat in repeats if repeat.arm_constant]:
        warn(
            f"Rows that share a value of {quoted(names)} are always in the same arm, and those groups are larger than "
            "the unit. If they are what was randomized, name them with [[unit=|--unit]], or errors are too small."
        )
