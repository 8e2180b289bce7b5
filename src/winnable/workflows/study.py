"""From a table and its roles to a checked experiment, with a record of what was left out."""

from collections import Counter
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd

from winnable import progress
from winnable.arrays import Booleans, Floats, Integers
from winnable.data.columns import kind_of, label_text, to_complete_numbers, to_labels
from winnable.data.experiment import Experiment, check_experiment, require_fittable
from winnable.data.frames import as_frame, require_columns
from winnable.errors import InputError, counted, quoted, warn
from winnable.evaluation.design.assignment import settle_assignment
from winnable.evaluation.inputs import weighted_rows
from winnable.io import TableSource
from winnable.workflows.censoring import Censoring
from winnable.workflows.ordering import canonical_order
from winnable.workflows.reading import Reading
from winnable.workflows.roles import Roles
from winnable.workflows.selecting import select_rows


@dataclass(frozen=True, eq=False)
class Study:
    """The experiment's rows are in an order that owes nothing to the table's, and `scores` line up with them."""

    experiment: Experiment
    roles: Roles
    source: str
    scores: dict[str, Floats]  # and columns of values and costs
    censoring: Censoring | None
    id_columns: list[str]
    blank_outcomes: dict[str, int]  # rows left out, by arm
    blank_arms: int

    @property
    def estimated_propensity(self) -> bool:
        return self.roles.assignment == "observational" and not self.roles.propensity

    def within_folds(self, fold: Integers) -> Experiment:
        """The experiment, with outcomes that owe nothing to other folds, as those corrected for censoring do."""
        if self.censoring is None:
            return self.experiment
        return replace(self.experiment, y=self.censoring.outcome(self.experiment.arm, self.experiment.weight, fold))


def prepare_study(table: Any, roles: Roles, seed: int, n_jobs: int | None) -> Study:
    """`table` is an open file or a table in memory. Stops on anything that would make the answer wrong."""
    study = _in_canonical_order(_check(table, roles))
    with progress.task("Checking the experiment"):
        experiment = settle_assignment(study.experiment, roles.assignment, study.roles.vouch, seed, n_jobs)
    return replace(study, experiment=experiment)


def _check(table: Any, roles: Roles) -> Study:
    reading, roles = _read(table, roles)
    if roles.scores and roles.assignment == "observational" and not (reading.features or roles.propensity):
        raise InputError(
            "To correct observational data, name the columns that steered treatment with [[features=|--features]], "
            "or give [[propensity=|--propensity]]."
        )
    frame, blank_outcomes, blank_arms = _leave_out_blanks(select_rows(reading.frame, roles), roles)
    weight = None if roles.weight is None else frame[roles.weight]
    censoring = None if roles.outcome else Censoring.check(frame, roles)
    y = frame[roles.outcome] if censoring is None else censoring.column(frame[roles.treatment], weight)
    experiment = check_experiment(
        frame[list(roles.propensity)],
        y,
        treatment=frame[roles.treatment],
        control=roles.control,
        positive=roles.positive,
        sample_weight=weight,
        propensity=list(roles.propensity) or None,
        unit=None if roles.unit is None else frame[roles.unit],
        for_fitting=False,
    )
    kept = weighted_rows(weight)
    outcome = replace(experiment.outcome, minimize=bool(roles.minimize or roles.good_event))
    outcome = outcome if censoring is None else replace(outcome, span=censoring.span)
    experiment = replace(experiment, features=reading.features_of(frame.iloc[kept]), outcome=outcome)
    if not roles.scores:
        require_fittable(experiment)
    role = "score" if roles.scores else "value or cost"
    return Study(
        experiment=experiment,
        roles=roles,
        source=table.name if isinstance(table, TableSource) else "",
        scores={name: to_complete_numbers(frame[name].iloc[kept], role) for name in roles.numbers},
        censoring=None if censoring is None else censoring.take(kept),
        id_columns=reading.id_columns,
        blank_outcomes=blank_outcomes,
        blank_arms=blank_arms,
    )


def _read(table: Any, roles: Roles) -> tuple[Reading, Roles]:
    """The columns in use, and the roles in the table's own spelling."""
    if isinstance(table, TableSource):
        roles = roles.resolved(table.resolve)
        reading = Reading.of_files(table, roles.candidates(table.columns), roles)
        tell_how_it_was_read(table, reading.id_columns)
        return reading, roles
    frame = as_frame(table)

    def require(name: str, purpose: str) -> str:
        require_columns(frame.columns, [name], purpose)
        return name

    roles = roles.resolved(require)
    return Reading.of_frame(frame.reset_index(drop=True), roles.candidates(list(frame.columns)), roles), roles


def tell_how_it_was_read(table: TableSource, left_out: list[str]) -> None:
    for note in table.notes:
        if not note.startswith(tuple(f"Column {name!r} " for name in left_out)):
            warn(note)


def _leave_out_blanks(frame: pd.DataFrame, roles: Roles) -> tuple[pd.DataFrame, dict[str, int], int]:
    blank, counts = find_blanks(frame, roles)
    return frame[~blank].reset_index(drop=True) if blank.any() else frame, *tell_blanks(roles, *counts)


def find_blanks(frame: pd.DataFrame, roles: Roles) -> tuple[Booleans, tuple[Counter[str], Counter[str], int]]:
    """The rows to leave out. Then counts that add up: blank outcomes by arm, rows by arm, and blank arms."""
    arm, labels = to_labels(frame[roles.treatment])
    no_arm = arm < 0
    no_outcome = np.any([_is_blank(frame[name]) for name in roles.outcome_columns], axis=0) & ~no_arm
    counts, sizes = (
        Counter(dict(zip(map(label_text, labels), np.bincount(arm[rows], minlength=len(labels)).tolist(), strict=True)))
        for rows in (no_outcome, ~no_arm)
    )
    return no_arm | no_outcome, (counts, sizes, int(no_arm.sum()))


def tell_blanks(roles: Roles, counts: Counter[str], sizes: Counter[str], no_arm: int) -> tuple[dict[str, int], int]:
    if not (counts.total() or no_arm):
        return {}, 0
    if counts.total() == sizes.total():
        raise InputError(
            f"No row has both an arm ({roles.treatment!r}) and an outcome ({quoted(roles.outcome_columns)}). "
            "Check that these are the right columns."
        )
    if no_arm:
        warn(f"Left out {counted(no_arm)} with a blank arm ({roles.treatment!r}).")
    if counts.total():
        listed = ", ".join(f"{counts[label]:,} of {sizes[label]:,} in {label!r}" for label in sorted(sizes))
        warn(
            f"Left out {counted(counts.total())} with a blank outcome ({quoted(roles.outcome_columns)}): {listed}. "
            "If a blank means that nothing happened, fill in 0: leaving such rows out biases the result."
        )
    return {label: counts[label] for label in sorted(sizes)}, no_arm


def _is_blank(column: pd.Series) -> Any:
    return to_labels(column)[0] < 0 if kind_of(column) == "category" else column.isna().to_numpy()


def _in_canonical_order(study: Study) -> Study:
    experiment, censoring = study.experiment, study.censoring
    # Values corrected for censoring are sums, whose rounding depends on the order of the rows.
    outcome = [experiment.y] if censoring is None else [censoring.time, censoring.event]
    columns = [experiment.arm, *outcome, experiment.weight, experiment.unit, *study.scores.values()]
    chances = () if experiment.propensity is None else experiment.propensity.T
    given = (column for column in columns if column is not None)
    order = canonical_order(chain(given, experiment.features.columns, chances), experiment.n_rows)
    ordered = replace(
        study,
        experiment=experiment.take(order),
        scores={name: score[order] for name, score in study.scores.items()},
        censoring=None if censoring is None else censoring.take(order),
    )
    return ordered if censoring is None else replace(ordered, experiment=ordered.within_folds(np.zeros_like(order)))
