"""Overlap (positivity): whether rows of every kind in a population are found in every arm."""

import numpy as np

from winnable.arrays import Booleans, Floats, Integers
from winnable.data.experiment import Experiment
from winnable.data.follow_up import CensoredOutcome
from winnable.errors import AssignmentError, InputError, counted, quoted, warn
from winnable.evaluation.design.permutation import Cells, most_telling
from winnable.nuisance.propensity import arm_totals

# A row lacks overlap where its propensity for some arm is below this share of that arm's overall share.
OVERLAP_FLOOR = 0.1
# An arm is absent from a set of rows that has under this share of the members expected of it, and 10 or more are.
_ABSENT_RATIO, _FEWEST_EXPECTED = 0.02, 10
# Known propensities, however small, weigh this many members up without bias.
_ENOUGH_MEMBERS = 10
# A population's effect is refused where an arm is absent from more than this share of it.
_MOST_UNMATCHED = 0.05
# Where an arm has nobody though this many were expected, a rule kept it out, and a smaller share is refused.
_RULED_OUT, _MOST_RULED_OUT = 500, 0.01
# The overlap population must hold this share of some arm, or it is only the blur around a rule's threshold.
_LEAST_OVERLAP = 0.15
# Strata that lack an arm by chance are no different from the others, unless they are most of the rows.
_MOST_LEFT_OUT, _FEWEST_EXPECTED_IN_STRATUM = 0.5, 5
# Unequal shares leave more strata without an arm than equal ones would, but not this many more of the rows.
_MOST_BEYOND_CHANCE = 0.25

POPULATION_NAMES = {"all": "all rows", "treated": "the treated", "overlap": "rows that could have been in any arm"}


def count_without_overlap(experiment: Experiment) -> int:
    """Of the rows in the experiment's population."""
    if experiment.propensity is None or experiment.population == "overlap":
        return 0
    is_low = (experiment.propensity < OVERLAP_FLOOR * experiment.arm_shares()).any(axis=1)
    return int(np.sum(is_low & _members(experiment, experiment.population)))


def warn_of_missing_overlap(stranded: int) -> None:
    if stranded:
        warn(
            f"There is no overlap for {counted(stranded)}: rows like them were almost never in one of the "
            "arms, so their uplift is borrowed from other rows."
        )


def require_overlap(experiment: Experiment, *, is_estimated: bool) -> None:
    """Stop where the population's effect would rest on extrapolation, and name a population that can be had."""
    if (propensity := experiment.propensity) is None:
        return
    unmatched, is_ruled = np.zeros((2, experiment.n_rows), dtype=bool)
    for code in range(experiment.n_arms):
        rows, by_rule = _absent_from(experiment.arm == code, propensity[:, code], is_estimated)
        unmatched[rows] = True
        is_ruled[rows] |= by_rule

    def share(rows: Booleans, among: Booleans) -> float:
        return float(np.average(rows, weights=experiment.weights() * among))

    def can_be_had(population: str) -> bool:
        if population == "overlap":
            return any(share(~unmatched, experiment.arm == code) >= _LEAST_OVERLAP for code in range(experiment.n_arms))
        members = _members(experiment, population)
        return share(unmatched, members) <= _MOST_UNMATCHED and share(is_ruled, members) <= _MOST_RULED_OUT

    if can_be_had(experiment.population):
        return
    columns = _most_telling(experiment, propensity[:, 0])
    raise AssignmentError(
        f"The arms ({experiment.arms.name!r}) do not overlap: for {counted(int(unmatched.sum()))}, "
        f"{unmatched.mean():.0%} of all, there is hardly a row like them in another arm"
        f"{f', above all in {quoted(columns)}' if columns else ''}. So there is no figure for the effect on "
        f"{POPULATION_NAMES[experiment.population]}. {_offer([name for name in POPULATION_NAMES if can_be_had(name)])}",
        columns,
    )


def comparable_strata(experiment: Experiment, stratum: Integers) -> Booleans:
    """The rows of the strata that hold every arm. Stops if the others are an important part of the population."""
    counts = arm_totals(experiment, stratum, None)
    lacks = counts == 0
    is_incomplete = lacks.any(axis=1)[stratum]
    expected = np.outer(counts.sum(axis=1), counts.sum(axis=0) / counts.sum())
    by_chance = np.sum((1 - counts.sum(axis=0) / counts.sum()) ** counts.sum(axis=1, keepdims=True), axis=1)[stratum]
    by_design = (lacks & (expected >= _FEWEST_EXPECTED_IN_STRATUM)).any(axis=1)[stratum]

    def can_be_had(population: str) -> bool:
        if population == "overlap":
            return bool(np.count_nonzero(~is_incomplete) >= _FEWEST_EXPECTED)
        members = _members(experiment, population)
        most = min(_MOST_LEFT_OUT, by_chance[members].mean() + _MOST_BEYOND_CHANCE)
        return bool(by_design[members].mean() <= _MOST_UNMATCHED and is_incomplete[members].mean() <= most)

    if not is_incomplete.any():
        return ~is_incomplete
    n_incomplete = int(np.sum(lacks.any(axis=1) & counts.any(axis=1)))
    found = (
        f"{counted(int(is_incomplete.sum()))} in {counted(n_incomplete, 'group')} of {quoted(experiment.strata_names)} "
        "that did not hold every arm"
    )
    if is_incomplete.all() or not can_be_had(experiment.population):
        possible = [name for name in POPULATION_NAMES if can_be_had(name) and not is_incomplete.all()]
        raise AssignmentError(
            f"Arms are compared within groups, but there are {found}. So there is no figure for the effect on "
            f"{POPULATION_NAMES[experiment.population]}. If whole groups were randomized, name them with "
            "[[unit=|--unit]]. If the column is a measurement, use [[adjust_for=|--adjust-for]]."
            + f" {_offer(possible)}"
            * bool(possible),
            experiment.strata_names,
        )
    warn(f"Left out {found}, since arms are compared within groups.")
    return ~is_incomplete


def require_outcomes_seen(experiment: Experiment, seen: Booleans, response: Floats) -> None:
    """Stop where rows of some kind in an arm hardly ever have an outcome."""
    for code, label in enumerate(experiment.arms.labels):
        members = np.flatnonzero(experiment.arm == code)
        rows = members[_absent_from(seen[members], response[members], is_estimated=True)[0]]
        if len(rows) > _MOST_UNMATCHED * len(members):
            columns = _most_telling(experiment.take(members), response[members])
            raise InputError(
                f"In arm {label!r}, the outcome ({experiment.outcome.name!r}) is missing for nearly all of "
                f"{counted(len(rows))} that are alike{f' in {quoted(columns)}' if columns else ''}, so nothing is "
                "known of how such rows fare. Fill in their outcomes, or leave out rows of that kind from every arm."
            )


def require_follow_up(experiment: Experiment, outcome: CensoredOutcome) -> None:
    """Stop where rows of some kind were followed to the horizon in one arm, and nearly all censored in another."""
    columns, arm, n_arms = experiment.columns_before_treatment(), experiment.arm, experiment.n_arms
    marks = np.ones(len(arm)), outcome.time >= outcome.horizon, outcome.is_lost
    for name, values in zip(columns.schema.names, columns.columns, strict=True) if marks[2].any() else ():
        cell = (cells := Cells.learn(values)).locate(values) * n_arms + arm
        sizes, reached, lost = (
            np.bincount(cell, mark, len(cells.sizes) * n_arms).reshape(-1, n_arms) for mark in marks
        )
        # What the other arms' rate would give.
        expected = (
            sizes
            * (reached.sum(axis=1, keepdims=True) - reached)
            / np.maximum(sizes.sum(axis=1, keepdims=True) - sizes, 1)
        )
        is_blind = (reached <= _ABSENT_RATIO * expected) & (expected >= _FEWEST_EXPECTED) & (lost > sizes / 2)
        if (shares := (sizes * is_blind).sum(axis=0) / sizes.sum(axis=0)).max() > _MOST_UNMATCHED:
            raise InputError(
                f"In arm {experiment.arms.labels[int(shares.argmax())]!r}, {shares.max():.0%} of the rows, which are "
                f"alike in {name!r}, were nearly all censored before the horizon, though rows like them were followed "
                "in another arm. Nothing is known of how they fare. Use an earlier [[horizon|--horizon]], or leave out "
                "rows of that kind from every arm."
            )


def _members(experiment: Experiment, population: str) -> Booleans:
    return experiment.arm > 0 if population == "treated" else np.ones(experiment.n_rows, dtype=bool)


def _absent_from(is_member: Booleans, probability: Floats, is_estimated: bool) -> tuple[Integers, bool]:
    """The longest run of the least likely rows that has next to no member, and whether a rule seems to be why.

    Members are counted, since a fitted probability is shrunk, and is never 0.
    """
    share = is_member.mean()
    low = np.flatnonzero(probability < share / 2)
    order = low[np.argsort(probability[low], kind="stable")]
    found, expected = np.cumsum(is_member[order]), share * np.arange(1, len(order) + 1)
    allowed = _ABSENT_RATIO * expected if is_estimated else np.minimum(_ABSENT_RATIO * expected, _ENOUGH_MEMBERS)
    # A run cannot end among rows that tie, or their order would matter.
    can_end = np.diff(probability[order], append=np.inf) > 0
    lengths = np.flatnonzero((found <= allowed) & (expected >= _FEWEST_EXPECTED) & can_end) + 1
    return order[: lengths.max(initial=0)], bool(np.any((found == 0) & (expected >= _RULED_OUT)))


def _most_telling(experiment: Experiment, probability: Floats) -> list[str]:
    return most_telling(experiment.columns_before_treatment(), probability) or list(experiment.strata_names)


def _offer(populations: list[str]) -> str:
    if not populations:
        return (
            "No population can be compared: it seems that a rule fixed the arms. Leave out any column that was "
            "measured after treatment, or run an experiment."
        )
    offers = (f'on {POPULATION_NAMES[name]} with [[population="{name}"|--population {name}]]' for name in populations)
    return f"You can have the effect {', or '.join(offers)}."
