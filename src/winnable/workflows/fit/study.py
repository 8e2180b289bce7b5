"""From a table and its roles to a checked experiment, with a record of what was left out."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd
from pandas.util import hash_array

from winnable import progress
from winnable.arrays import Array, Booleans, Floats, Integers
from winnable.data.arms import Factors
from winnable.data.columns import is_blank, to_complete_numbers, to_labels
from winnable.data.experiment import Experiment, check_experiment, require_fittable
from winnable.data.follow_up import CENSORED, CensoredOutcome, FollowUp
from winnable.data.frames import as_frame, require_columns
from winnable.data.sampling import cross_groups
from winnable.data.schema import Features
from winnable.data.values import label_text
from winnable.errors import InputError, counted, quoted, warn
from winnable.evaluation.design.assignment import find_predictors_of_arm, settle_assignment, stop_on_faults
from winnable.evaluation.design.groupings import group_codes
from winnable.evaluation.design.imbalance import require_balanced_prediction
from winnable.evaluation.design.overlap import (
    count_without_overlap,
    require_follow_up,
    require_outcomes_seen,
    require_overlap,
    warn_of_missing_overlap,
)
from winnable.evaluation.survival import warn_of_thin_follow_up
from winnable.io import TableSource
from winnable.limits import MIN_ARM_ROWS
from winnable.nuisance.aalen_johansen import pseudo_values
from winnable.nuisance.fitting import Nuisances, fit_nuisances
from winnable.threads import row_blocks
from winnable.workflows.fit.questions import Questions
from winnable.workflows.fit.reading import Reading
from winnable.workflows.fit.roles import Roles
from winnable.workflows.fit.selecting import select_rows

# Weights are taken for counts if independent rows would have had this many pairs alike in every column, and none are.
_EXPECTED_TWINS = 2
_MOST_SUMMED_ROWS = 1_000_000


@dataclass(frozen=True, eq=False)
class Study:
    """The experiment's rows are in an order that owes nothing to the table's, and the rest line up with them."""

    experiment: Experiment
    roles: Roles
    source: str
    scores: dict[str, Floats]  # and columns of actions (as arm codes), dates, values and costs
    ids: dict[str, Integers]  # columns that group the rows without being features
    unnamed: Features | None  # columns that are only tested: the date and, in `evaluate`, the table's others
    id_columns: list[str]
    blank_outcomes: dict[str, int]  # by arm
    blank_arms: int
    # On a cluster this may be one random block of the study: its part of all rows, which a budget must be scaled by,
    # and whether its strata go on in the other blocks.
    share: float = 1.0
    divides_strata: bool = False
    questions: Questions = field(default_factory=Questions)
    has_calendar_dates: bool = False  # and not the numbers of periods

    @property
    def is_observational(self) -> bool:
        return self.roles.assignment == "observational" and not self.roles.propensity

    def with_rows(self, experiment: Experiment, rows: Array | slice) -> "Study":
        """`experiment` holds these `rows` of the study's own."""
        if experiment.censored is not None:
            experiment = replace(experiment, y=unadjusted_survival(experiment, experiment.censored))
        return replace(
            self,
            experiment=replace(experiment, source=None),
            scores={name: values[rows] for name, values in self.scores.items()},
            ids={name: codes[rows] for name, codes in self.ids.items()},
            unnamed=self.unnamed and self.unnamed.take(rows),
            questions=self.questions.take(rows),
        )


def read_study(table: Any, roles: Roles) -> Study:
    """`table` is an open file, a table in memory or a block's `Reading`. It goes no further than this."""
    study = _in_canonical_order(_check(table, roles))
    if not roles.is_evaluation:
        require_fittable(study.experiment)
    return study


def check_design(study: Study, seed: int, n_jobs: int | None) -> Study:
    """Settle how rows came by their arms, and stop on anything in that which would make the answer wrong."""
    roles = study.roles
    with progress.task("Checking the experiment"):
        experiment = settle_assignment(
            study.experiment, roles.assignment, roles.vouch, seed, n_jobs, ids=study.ids, unit_name=roles.unit
        )
        study = study.with_rows(experiment, experiment.given_rows)
        require_overlap(experiment, is_estimated=roles.is_estimated)
        warn_of_missing_overlap(count_without_overlap(experiment))
        if experiment.censored is not None:
            require_follow_up(experiment, experiment.censored)
        for tested in filter(None, [study.unnamed, study.questions.columns if roles.assignment == "check" else None]):
            tested = tested.named(
                [name for name in tested.schema.names if name not in experiment.features.schema.names]
            )
            stop_on_faults([], find_predictors_of_arm(replace(experiment, features=tested), {}, roles.unit), experiment)
    return study


def fit_study_nuisances(study: Study, seed: int, n_jobs: int | None) -> Nuisances:
    """With the checks that need them."""
    experiment = study.experiment
    with progress.task("Adjusting for the design"):
        nuisances = tested = fit_nuisances(experiment, seed, n_jobs)
        if nuisances.response is not None:
            require_outcomes_seen(experiment, ~np.isnan(experiment.y), nuisances.response)
        if study.is_observational:
            return nuisances
        if study.unnamed is not None:
            tested = fit_nuisances(
                replace(experiment, features=experiment.features.beside(study.unnamed)), seed, n_jobs
            )
        require_balanced_prediction(tested.experiment, tested.by_arm, study.ids, study.roles.unit)
    return nuisances


def unadjusted_survival(experiment: Experiment, outcome: CensoredOutcome) -> Floats:
    """Values whose mean in each arm is that arm's Kaplan-Meier or Aalen-Johansen estimate."""
    arms: list[Integers] = [np.flatnonzero(experiment.arm == code) for code in range(experiment.n_arms)]
    return pseudo_values(outcome, experiment.weights(), arms)


def _check(table: Any, roles: Roles) -> Study:
    reading, roles = _read(table, roles)
    if (
        roles.is_evaluation
        and roles.assignment == "observational"
        and not (roles.features or roles.propensity or roles.declared)
    ):
        raise InputError(
            "To correct observational data, name the columns that steered treatment with [[features=|--features]], "
            "or give [[propensity=|--propensity]]."
        )
    frame, blank_outcomes, blank_arms = _leave_out_blank_arms(select_rows(reading.frame, roles), roles)
    censored, y = (None, frame[roles.outcome]) if roles.outcome else _censored_outcome(frame, roles)
    columns = {"sample_weight": roles.weight, "unit": roles.unit, "count": roles.count}
    factors, arms, control = None, frame[roles.treatment], roles.control
    if roles.factor is not None:
        factors, arms = Factors.cross(frame[[roles.treatment, roles.factor]], control)
        control = factors.label(0, 0)
    experiment = check_experiment(
        frame[list(roles.propensity)],
        y,
        treatment=arms,
        control=control,
        positive=roles.positive,
        propensity=list(roles.propensity) or None,
        strata=frame[list(roles.strata)] if roles.strata else None,
        adjust_for=frame[list(roles.adjust_for)] if roles.adjust_for else None,
        population=roles.population,
        dose=roles.dose,
        takes_missing=True,
        for_fitting=False,
        **{role: frame[name] for role, name in columns.items() if name},
    )
    kept, outcome = (
        experiment.given_rows,
        replace(experiment.outcome, minimize=bool(roles.minimize or roles.good_event)),
    )
    features, unnamed = reading.features_of(frame[reading.features].iloc[kept]), None
    scores = {
        name: to_complete_numbers(frame[name].iloc[kept], "score" if name in roles.scores else "value or cost")
        for name in roles.numbers
    }
    scores |= {name: experiment.arms.encode(frame[name].iloc[kept]).astype(float) for name in roles.actions}
    if roles.is_evaluation:
        features, unnamed = _named_and_others(features, scores, roles, bool(blank_outcomes or censored))
    dates = _read_dates(frame[roles.dates].iloc[kept])
    scores |= {name: column.astype(float) for name, column in zip(roles.dates, dates.columns, strict=True)}
    if roles.date and roles.assignment != "random" and roles.date not in (*roles.declared, *roles.features):
        unnamed = dates if unnamed is None else unnamed.beside(dates)
    experiment = replace(
        experiment,
        features=features,
        outcome=outcome if censored is None else replace(outcome, span=censored.span),
        censored=censored and censored.take(kept),
    )
    _refuse_counts_as_weights(experiment, [*scores.values(), *(unnamed.columns if unnamed else ())], roles)
    if blank_outcomes:
        experiment.arms.require_rows(experiment.arm[~np.isnan(experiment.y)], MIN_ARM_ROWS)
    return Study(
        experiment=experiment,
        roles=roles,
        source=table.name if isinstance(table, TableSource) else "",
        scores=scores,
        ids={name: group_codes(frame[name].astype("string").iloc[kept]) for name in reading.repeating_ids},
        unnamed=unnamed,
        id_columns=reading.id_columns,
        blank_outcomes=blank_outcomes,
        blank_arms=blank_arms,
        questions=Questions.read(frame, roles, experiment, factors),
        has_calendar_dates=any(feature.kind == "date" for feature in dates.schema.features),
    )


def _read_dates(frame: pd.DataFrame) -> Features:
    dates = Features.learn(frame, list(frame))
    for feature in dates.schema.features:
        if feature.kind == "category" or feature.has_missing:
            raise InputError(
                f"The date ({feature.name!r}) {'is text' if feature.kind == 'category' else 'has blanks'}. Give every "
                "row a date, such as 2025-12-31, or the number of its period."
            )
    return dates


def _named_and_others(
    features: Features, scores: dict[str, Floats], roles: Roles, is_incomplete: bool
) -> tuple[Features, Features | None]:
    """A column that nobody named may have come after treatment, so it is tested and not adjusted for.

    But where outcomes are missing or censored, the effect is right only given what decided that. If no features were
    named, every column is then one, as in `fit`.
    """
    is_named = [name in (*roles.features, *roles.strata) for name in features.schema.names]
    named, others = (features.select(np.flatnonzero(np.equal(is_named, side)).tolist()) for side in (True, False))
    own, actions = (
        Features.learn(pd.DataFrame({name: scores[name] for name in names}), names)
        for names in (roles.scores, roles.actions)
    )
    if is_incomplete and not roles.features:
        named, others = features, features.select([])
    if is_incomplete or (roles.assignment == "observational" and not roles.propensity):
        # A score may itself have steered the treatment, or who was followed.
        named = named.beside(own)
    tested = others.beside(own).beside(actions)
    return named, tested if len(tested.schema) and roles.assignment != "random" else None


def _censored_outcome(frame: pd.DataFrame, roles: Roles) -> tuple[CensoredOutcome, pd.Series]:
    """A row with a blank time or event is censored at the start."""
    known = ~(is_blank(frame[roles.time]) | is_blank(frame[roles.event]))
    rows = frame[list(dict.fromkeys(roles.design_columns))][known]
    weight = rows[name] if (name := roles.weight or roles.count) else None
    follow_up = FollowUp.check(
        rows[roles.time], rows[roles.event], rows[roles.treatment], weight, roles.event_label, roles.competing
    )
    seen = follow_up.at(roles.horizon, roles.measure)
    warn_of_thin_follow_up(follow_up, seen)
    time, status = np.zeros(len(frame)), np.full(len(frame), CENSORED, dtype=np.uint8)
    time[known], status[known] = seen.time, seen.status
    outcome = replace(seen, time=time, status=status)
    name = f"{'survival' if outcome.measure == 'survival' else 'time survived up'} to {outcome.horizon:,.10g}"
    # Only what kind of outcome it is matters here: the values are computed once the rows are in order.
    return outcome, pd.Series(np.where(outcome.is_lost, outcome.span / 3, outcome.span - outcome.loss()), name=name)


def _refuse_counts_as_weights(experiment: Experiment, others: list[Array], roles: Roles) -> None:
    weight = experiment.weight
    if weight is None or roles.count or roles.unit or roles.independent_rows:
        return
    if len(weight) > _MOST_SUMMED_ROWS or weight.max() <= 1 or np.any(weight != np.round(weight)):
        return
    columns = [experiment.arm, experiment.y, *experiment.columns_before_treatment().columns, *others]
    columns += [] if experiment.stratum is None else [experiment.stratum]
    twins = experiment.n_rows**2 / 2
    joint: Integers = np.zeros(experiment.n_rows, dtype=np.int32)
    for codes in sorted((group_codes(column) + 1 for column in columns), key=np.max, reverse=True):
        # A column that follows from the others, as a region does from a town, makes no rows differ.
        if (finer := cross_groups([joint, codes])).max() > joint.max():
            joint, twins = finer, twins * np.sum((np.bincount(codes) / len(codes)) ** 2)
        if twins < _EXPECTED_TWINS * (1 - 1e-9):
            return
    if joint.max() + 1 == len(joint):
        raise InputError(
            f"The weights ({roles.weight!r}) are whole numbers, and no two rows are alike, so each row seems to be a "
            f"count of people: {weight.sum():,.0f} in all. If so, name the column with [[count=|--count]] instead of "
            "[[weight=|--weight]]. If each row is one person with a sampling weight, add "
            "[[independent_rows=True|--independent-rows]]."
        )


def _read(table: Any, roles: Roles) -> tuple[Reading, Roles]:
    """The columns in use, and the roles in the table's own spelling."""
    if isinstance(table, Reading):
        return table, roles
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


def _leave_out_blank_arms(frame: pd.DataFrame, roles: Roles) -> tuple[pd.DataFrame, dict[str, int], int]:
    blank, counts = find_blanks(frame, roles)
    return frame[~blank].reset_index(drop=True) if blank.any() else frame, *tell_blanks(roles, *counts)


def find_blanks(frame: pd.DataFrame, roles: Roles) -> tuple[Booleans, tuple[Counter[str], Counter[str], int]]:
    """The rows with a blank arm. Then counts that add up: blank outcomes by arm, rows by arm, and blank arms."""
    arm, labels = to_labels(frame[roles.treatment])
    no_arm = arm < 0
    no_outcome = np.any([is_blank(frame[name]) for name in roles.outcome_columns], axis=0) & ~no_arm
    people = to_complete_numbers(frame[roles.count], "count") if roles.count else np.ones(len(arm), dtype=np.int8)
    counts, sizes = (
        Counter(
            dict(zip(map(label_text, labels), map(int, np.bincount(arm[rows], people[rows], len(labels))), strict=True))
        )
        for rows in (no_outcome, ~no_arm)
    )
    return no_arm, (counts, sizes, int(no_arm.sum()))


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
    if not counts.total():
        return {}, no_arm
    listed = ", ".join(f"{counts[label]:,} of {sizes[label]:,} in {label!r}" for label in sorted(sizes))
    warn(
        f"The outcome ({quoted(roles.outcome_columns)}) is blank in {counted(counts.total())}: {listed}. They are "
        "taken to have fared as rows like them in the same arm did. If a blank means that nothing happened, fill in 0."
    )
    return {label: counts[label] for label in sorted(sizes)}, no_arm


def _in_canonical_order(study: Study) -> Study:
    """By a hash of each row, so that no result depends on how a file was sorted. Only equal rows tie."""
    experiment, censored = study.experiment, study.experiment.censored
    outcome = [experiment.y] if censored is None else [censored.time, censored.status]
    columns = [experiment.arm, *outcome, experiment.weight, experiment.unit, *study.scores.values()]
    columns += [experiment.stratum, *study.ids.values()]
    tables = (table.columns for table in (experiment.features, experiment.covariates, study.unnamed) if table)
    propensities = () if experiment.propensity is None else experiment.propensity.T
    keys = [
        _hash_rows(
            chain((column for column in columns if column is not None), *tables, propensities), experiment.n_rows
        )
    ]
    # A further question only settles ties, so that asking it changes no other answer.
    if asked := study.questions.arrays():
        keys.insert(0, _hash_rows(asked, experiment.n_rows))
    order = np.lexsort(keys) if asked else np.argsort(keys.pop())
    return study.with_rows(experiment.take(order), order)


def _hash_rows(columns: Iterable[Array], n_rows: int) -> Array:
    key = np.zeros(n_rows, dtype=np.uint64)
    for column in columns:
        for block in row_blocks(n_rows):
            # Equal values must have equal bits: adding 0 mends -0, and every blank becomes the same NaN.
            values = np.add(column[block], 0.0, dtype=np.float64)
            values[np.isnan(values)] = np.nan
            key[block] = hash_array(key[block] ^ hash_array(values))
    return key
