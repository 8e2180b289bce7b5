"""How rows came by their arms: tested, trusted or corrected for."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from winnable.data.experiment import Experiment
from winnable.data.subsampling import units_by_arm
from winnable.errors import AssignmentError, InputError, LeakError, counted, quoted, warn
from winnable.evaluation.design.leaks import find_leaks
from winnable.evaluation.design.predictors_of_arm import find_predictors_of_arm
from winnable.limits import MIN_ARM_UNITS
from winnable.nuisance.outcomes import cross_fit_propensity
from winnable.parameters import check_choice

ASSIGNMENTS = ("check", "random", "observational")
# A row lacks overlap where its chance of some arm is below this share of that arm's overall chance.
OVERLAP_FLOOR = 0.1


class _BothFaults(LeakError, AssignmentError):
    """Some of `columns` restate the outcome, and some predict the arm."""


def settle_assignment(
    experiment: Experiment, assignment: str, vouch: Sequence[str], seed: int, n_jobs: int | None
) -> Experiment:
    """Stop on columns that would make the answer wrong, and attach propensities where they are needed."""
    check_choice("[[assignment|--assignment]]", assignment, ASSIGNMENTS)
    _require_units(experiment)
    leaks = find_leaks(experiment, _vouched_names(vouch, experiment))
    chances_unknown = experiment.propensity is None
    predictors = find_predictors_of_arm(experiment) if assignment == "check" and chances_unknown else []
    stop_on_faults(leaks, predictors, experiment)
    if assignment == "observational" and chances_unknown:
        experiment = replace(experiment, propensity=cross_fit_propensity(experiment, seed, n_jobs))
    warn_of_missing_overlap(count_without_overlap(experiment))
    return experiment


def count_without_overlap(experiment: Experiment) -> int:
    if experiment.propensity is None:
        return 0
    return int(np.sum((experiment.propensity < OVERLAP_FLOOR * experiment.arm_shares()).any(axis=1)))


def warn_of_missing_overlap(stranded: int) -> None:
    if stranded:
        warn(
            f"There is no overlap for {counted(stranded)}: rows like them were almost never in one of the "
            "arms, so their uplift is borrowed from other rows."
        )


def _vouched_names(vouch: Sequence[str] | None, experiment: Experiment) -> list[str]:
    given = () if vouch is None else vouch
    names = [str(name) for name in given] if np.iterable(given) and not isinstance(given, str) else [str(given)]
    features = experiment.features.schema.names
    if unknown := [name for name in names if name not in features]:
        raise InputError(
            f"[[vouch=|--vouch]] names {quoted(unknown)}, but the features are {quoted(features, most=30)}. "
            "Vouch only for columns that the model uses."
        )
    return names


def _require_units(experiment: Experiment) -> None:
    if experiment.unit is None:
        return
    for label, n_units in zip(experiment.arms.labels, units_by_arm(experiment), strict=True):
        if n_units < MIN_ARM_UNITS:
            raise InputError(
                f"Arm {label!r} has {counted(int(n_units), 'unit')}, and each arm needs at least {MIN_ARM_UNITS}: "
                "with fewer, the effect cannot be told from the differences between units. Check that "
                "[[unit=|--unit]] names the groups that were randomized, or merge arms."
            )


def stop_on_faults(leaks: list[str], predictors: list[str], experiment: Experiment) -> None:
    """One error names every faulty column, so that one round of corrections is enough."""
    faults = []
    if leaks:
        faults.append(
            f"{_columns_that(leaks, 'all but restate')} the outcome ({experiment.outcome.name!r}), which would "
            "hide the uplift. Leave out[[| with --ignore]] what was measured after treatment. If a column was "
            "known before treatment, name it in [[vouch=|--vouch]]."
        )
    if predictors:
        by_unit = "if whole groups were randomized, name them with [[unit=|--unit]]; " * (experiment.unit is None)
        faults.append(
            f"{_columns_that(predictors, 'predict')} the arm ({experiment.arms.name!r}), which no feature does in "
            "a clean experiment. Leave out[[| with --ignore]] what was measured after treatment. For what was "
            'measured before: if it steered who was treated, use [[assignment="observational"|--assignment '
            f"observational]] or give [[propensity=|--propensity]]; {by_unit}if you are sure that the arms were "
            'drawn at random, use [[assignment="random"|--assignment random]].'
        )
    if faults:
        error = _BothFaults if leaks and predictors else LeakError if leaks else AssignmentError
        raise error("\n".join(faults), list(dict.fromkeys(leaks + predictors)))


def _columns_that(names: list[str], verb: str) -> str:
    return f"Column {quoted(names)} {verb}s" if len(names) == 1 else f"Columns {quoted(names, most=40)} {verb}"
