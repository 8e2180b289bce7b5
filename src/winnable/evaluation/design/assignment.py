"""How rows came by their arms: tested, trusted or corrected for."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from winnable.arrays import Integers
from winnable.data.experiment import Experiment
from winnable.data.folds import has_small_strata, units_by_arm
from winnable.data.sampling import cross_groups
from winnable.data.schema import Features
from winnable.engine.binning import MAX_BINS
from winnable.errors import AssignmentError, InputError, LeakError, counted, quoted, warn
from winnable.evaluation.design.groupings import (
    FEWEST_GROUPS,
    UNIT,
    Groupings,
    group_codes,
    named_columns,
    outcome_patterns,
    unequal_share_p_values,
)
from winnable.evaluation.design.leaks import find_leaks
from winnable.evaluation.design.overlap import comparable_strata
from winnable.evaluation.design.predictors_of_arm import ASSIGNMENT_LEVEL, arm_p_values, predicts_arm
from winnable.limits import MIN_ARM_UNITS
from winnable.nuisance.propensity import cross_fit_propensity, stratum_leverage, stratum_shares
from winnable.nuisance.scores import overlap_weights
from winnable.parameters import check_choice

ASSIGNMENTS = ("check", "random", "observational")
# To correct for what needed no correction costs a little precision and no more, so these are looser than a stop.
_COVARIATE_LEVEL, _GROUPS_LEVEL = 0.01, 0.001
# Whole numbers are taken for the codes of groups only if they repeat this much, and none is most of the rows.
_FEWEST_ROWS_A_CODE, _LARGEST_GROUP = 3, 0.2
_FEW_ROWS_LOST = 0.1


class _BothFaults(LeakError, AssignmentError):
    """Some of `columns` restate the outcome, and some predict the arm."""


def settle_assignment(
    experiment: Experiment,
    assignment: str,
    vouch: Sequence[str],
    seed: int,
    n_jobs: int | None,
    *,
    ids: Groupings | None = None,
    unit_name: str | None = None,
) -> Experiment:
    """Stop on columns that would make the answer wrong, and attach propensities where they are needed.

    `ids` are columns that group the rows without being features, with an entry for each row of the table given.
    Rows in strata that lack an arm are left out, so find the others with `given_rows`.
    """
    check_choice("[[assignment|--assignment]]", assignment, ASSIGNMENTS)
    _require_units(experiment)
    leaks = find_leaks(experiment, _vouched_names(vouch, experiment))
    is_estimated = assignment == "observational" and experiment.propensity is None
    if is_estimated:
        stop_on_faults(leaks, [], experiment)
    experiment = attach_propensity(experiment, seed, n_jobs, observational=is_estimated, ids=ids, unit_name=unit_name)
    predictors: list[str] = []
    if assignment != "random" and not is_estimated:
        own_ids = {name: codes[experiment.given_rows] for name, codes in (ids or {}).items()}
        predictors = find_predictors_of_arm(experiment, own_ids, unit_name)
    stop_on_faults(leaks, predictors, experiment)
    return experiment


def attach_propensity(
    experiment: Experiment,
    seed: int,
    n_jobs: int | None,
    *,
    observational: bool,
    ids: Groupings | None = None,
    unit_name: str | None = None,
) -> Experiment:
    """The propensity that was given, or the strata's shares, refined by a model of whatever steered the arm."""
    if experiment.propensity is not None:
        return _with_leverage(experiment)
    experiment = _within_strata(experiment)
    steering = experiment.columns_before_treatment() if observational else _steering_covariates(experiment)
    if steering is None:
        return experiment

    def modelled(experiment: Experiment, columns: Features) -> Experiment:
        if not len(columns.schema):
            return experiment
        propensity = cross_fit_propensity(replace(experiment, features=columns, covariates=None), seed, n_jobs)
        return replace(experiment, propensity=propensity)

    # A model shrinks each small group towards the rest, and so leaves its confounding in. It is first fitted
    # without them, and groups that may still confound become strata.
    few = [index for index, feature in enumerate(steering.schema.features) if len(feature.categories) < FEWEST_GROUPS]
    first = modelled(experiment, steering.select(few))
    own_ids = {name: codes[experiment.given_rows] for name, codes in (ids or {}).items()}
    groups = _unequal_groups(first, steering, own_ids if observational else None)
    if not groups:
        return first
    names = tuple(named_columns(groups, unit_name))
    warn(f"The groups of {quoted(names)} may have steered the arm and the outcome, so arms were compared within them.")
    stratum = cross_groups([codes + 1 for codes in (*groups.values(), experiment.stratum) if codes is not None])
    experiment = _within_strata(replace(experiment, stratum=stratum, strata_names=experiment.strata_names + names))
    columns = experiment.columns_before_treatment()
    rest = [name for name in steering.schema.names if name not in groups]
    return modelled(experiment, columns.named(rest))


def _within_strata(experiment: Experiment) -> Experiment:
    if experiment.stratum is None:
        return experiment
    experiment = experiment.keep(comparable_strata(experiment, experiment.stratum))
    stratum = cross_groups([np.asarray(experiment.stratum)])
    shares = stratum_shares(experiment, stratum)
    propensity = None if np.allclose(shares, shares[0], rtol=1e-9, atol=0) else shares
    return _with_leverage(replace(experiment, stratum=stratum, propensity=propensity))


def _with_leverage(experiment: Experiment) -> Experiment:
    stratum = experiment.stratum
    if stratum is None:
        return experiment
    return replace(experiment, leverage=None if has_small_strata(experiment) else stratum_leverage(experiment, stratum))


def _steering_covariates(experiment: Experiment) -> Features | None:
    """The covariates, if any of them predicts the arm."""
    if (covariates := experiment.covariates) is None:
        return None
    p_values = arm_p_values(replace(experiment, features=covariates)) * len(covariates.schema)
    by_group = unequal_share_p_values(experiment, covariates, {})
    by_group.pop(UNIT, None)
    return covariates if min(*p_values, *by_group.values(), 1.0) < _COVARIATE_LEVEL else None


def _unequal_groups(experiment: Experiment, columns: Features, ids: Groupings | None) -> dict[str, Integers]:
    """The groupings to compare within: the one with the most groups, and any that a model would lump.

    With `ids` None, only `columns` may have steered the arm, and the unit may not.
    """
    groups: dict[str, Integers] = {}
    unequal = unequal_share_p_values(experiment, columns, ids or {})
    for name, (alike, aligned, one_arm) in outcome_patterns(experiment, columns, ids or {}).items():
        is_number = name in columns.schema.names and columns.named([name]).schema.features[0].kind != "category"
        # Groups that predict the outcome are worth comparing within anyway, unless that loses many rows.
        is_free = alike < _GROUPS_LEVEL and one_arm < _FEW_ROWS_LOST and not is_number
        if not (is_free or min(unequal[name], aligned) < _GROUPS_LEVEL) or (name == UNIT and ids is None):
            continue
        if name not in columns.schema.names:
            groups[name] = ids[name] if ids and name in ids else np.asarray(experiment.unit)
            continue
        index = columns.schema.names.index(name)
        sizes = np.bincount((codes := group_codes(columns.columns[index])) + 1)
        are_codes = len(codes) >= _FEWEST_ROWS_A_CODE * len(sizes) and sizes.max() <= _LARGEST_GROUP * len(codes)
        if are_codes or columns.schema.features[index].kind == "category":
            groups[name] = codes
    finest = max(groups, key=lambda name: groups[name].max(), default=None)
    is_modelled = {name: name in columns.schema.names and codes.max() < MAX_BINS - 2 for name, codes in groups.items()}
    return {name: codes for name, codes in groups.items() if name == finest or not is_modelled[name]}


def find_predictors_of_arm(experiment: Experiment, ids: Groupings, unit_name: str | None) -> list[str]:
    """The features and groupings that predict the arm beyond what the propensity, strata and covariates allow for."""
    tested = [
        index for index, name in enumerate(experiment.features.schema.names) if name not in experiment.declared_columns
    ]
    features, weighted = experiment.features.select(tested), experiment
    if experiment.propensity is not None:
        weighted = replace(experiment, weight=experiment.weights() * overlap_weights(experiment.propensity))
    flags = predicts_arm(arm_p_values(replace(weighted, features=features)))
    by_group = unequal_share_p_values(experiment, features, ids)
    names = [name for name, flag in zip(features.schema.names, flags, strict=True) if flag]
    return named_columns(names + [name for name, p in by_group.items() if p < ASSIGNMENT_LEVEL], unit_name)


def _vouched_names(vouch: Sequence[str] | None, experiment: Experiment) -> list[str]:
    given = () if vouch is None else vouch
    names = [str(name) for name in given] if np.iterable(given) and not isinstance(given, str) else [str(given)]
    columns = experiment.take(slice(1)).columns_before_treatment().schema.names
    if unknown := [name for name in names if name not in columns]:
        raise InputError(
            f"[[vouch=|--vouch]] names {quoted(unknown)}, but the features are {quoted(columns, most=30)}. "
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
                "[[unit=|--unit]] names the groups that were randomized, or merge arms. If the arms were drawn "
                "within those groups, name them in [[strata=|--strata]] instead."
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
        if experiment.propensity is None or experiment.stratum is not None or experiment.covariates is not None:
            where = "which no column does in a clean experiment"
            steered = (
                ', use [[assignment="observational"|--assignment observational]] or give [[propensity=|--propensity]]'
            )
        else:
            where, steered = "even after allowing for the propensity", ""
        faults.append(
            f"{_columns_that(predictors, 'predict')} the arm ({experiment.arms.name!r}), {where}. Leave out"
            "[[| with --ignore]] what was measured after treatment. If it says who really got the treatment, name "
            "it in [[analyze's received=|--received]]. For what was measured before: if the arms were "
            f"drawn within its groups, name it in [[strata=|--strata]]; if it steered who was treated, name it in "
            f"[[adjust_for=|--adjust-for]]{steered}; {by_unit}if you are sure that the arms were drawn at random, use "
            '[[assignment="random"|--assignment random]].'
        )
    if faults:
        error = _BothFaults if leaks and predictors else LeakError if leaks else AssignmentError
        raise error("\n".join(faults), list(dict.fromkeys(leaks + predictors)))


def _columns_that(names: list[str], verb: str) -> str:
    return f"Column {quoted(names)} {verb}s" if len(names) == 1 else f"Columns {quoted(names, most=40)} {verb}"
