"""Plain against adjusted: do the arms differ in the outcome that their columns predict?

Under randomization the adjusted effect differs from the plain one only by that imbalance. It is one test, aimed where
imbalance matters, so it sees what a test of each column misses. If it fails, a column either steered the assignment,
and the adjusted effect is right, or came after treatment, and the plain one is. Only the user knows which.
"""

from dataclasses import replace

import numpy as np

from winnable.arrays import Floats, sampled_rows
from winnable.data.design import Design
from winnable.data.experiment import Experiment
from winnable.data.schema import Features
from winnable.errors import AssignmentError, quoted
from winnable.evaluation.contrast import Contrast
from winnable.evaluation.design.groupings import Groupings, mean_of_others, named_columns, sample_groupings
from winnable.evaluation.design.permutation import Cells
from winnable.evaluation.effects import effect_of
from winnable.evaluation.estimate import Estimate
from winnable.nuisance.outcomes import adjust_outcomes, own_arm
from winnable.nuisance.scores import overlap_weights

# With the tests of each column and of groups, at most one clean experiment in 1,000 is stopped.
_PREDICTION_LEVEL, _GROUP_LEVEL = 3e-4, 1e-4
# A column is named if its own imbalance is beyond chance, and at least this share of the largest.
_NAMED_LEVEL, _NAMED_SHARE = 0.01, 0.25
_MOST_ROWS = 1_000_000
_MOST_PROJECTED_ROWS = 50_000


def require_balanced_prediction(
    experiment: Experiment, outcomes: Floats, ids: Groupings, unit_name: str | None
) -> None:
    """`outcomes` are held-out predictions, as (rows, arms). `ids` line up with the experiment."""
    if experiment.n_rows > _MOST_ROWS:
        rows = sampled_rows(experiment.n_rows, _MOST_ROWS)
        experiment, outcomes, ids = experiment.take(rows), outcomes[rows], {name: ids[name][rows] for name in ids}
    if experiment.propensity is not None:
        # Rows that were nearly sure of their arm would only add noise.
        weight = experiment.weights() * overlap_weights(experiment.propensity)
        experiment = replace(experiment, weight=weight, tilt=None)
    names = _imbalanced_features(experiment, outcomes) + _imbalanced_groups(experiment, outcomes, ids)
    if names := named_columns(names, unit_name):
        raise AssignmentError(
            f"The plain and the adjusted effect differ by more than chance, because the arms "
            f"({experiment.arms.name!r}) differ in {quoted(names)}, which predict{'s' * (len(names) == 1)} "
            "the outcome. Leave out[[| with --ignore]] what was measured after treatment. For what was measured "
            "before: if the arms were drawn within its groups, name it in [[strata=|--strata]]; otherwise name "
            "it in [[adjust_for=|--adjust-for]]. If whole groups were randomized, name them with [[unit=|--unit]].",
            names,
        )


def _placebo_effects(experiment: Experiment, values: Floats) -> list[Estimate]:
    """Each treatment's effect on something that it cannot have changed."""
    placebo = replace(
        experiment,
        y=values.astype(np.float64),
        outcome=replace(experiment.outcome, kind="numeric"),
        features=experiment.features.select([]),
        covariates=None,
    )
    levels = None if experiment.stratum is None else adjust_outcomes(placebo, [], 0)
    return [effect_of(Contrast.of(placebo, code, levels)) for code in range(1, experiment.n_arms)]


def _imbalanced_features(experiment: Experiment, outcomes: Floats) -> list[str]:
    prediction: Floats = outcomes @ experiment.arm_shares()
    if np.ptp(prediction) <= 1e-9 * np.abs(prediction).max():
        return []
    if experiment.covariates is not None:
        prediction = _less_projection(prediction, experiment.covariates)
    effects = _placebo_effects(experiment, prediction)
    worst = int(np.argmin([effect.p_value for effect in effects]))
    if effects[worst].p_value * len(effects) >= _PREDICTION_LEVEL:
        return []
    features, gaps, clear = experiment.features, {}, []
    for name, values in zip(features.schema.names, features.columns, strict=True):
        if name not in experiment.declared_columns:
            cell = Cells.learn(values).locate(values)
            part = (np.bincount(cell, prediction) / np.maximum(np.bincount(cell), 1))[cell]
            gap = _placebo_effects(experiment, part)[worst]
            gaps[name] = gap.value * np.sign(effects[worst].value)
            clear += [name] * bool(gap.p_value < _NAMED_LEVEL and gaps[name] > 0)
    # Where no one column stands out, it is the covariates that differ, as they may, or else many columns a little.
    ranked = sorted(clear or ([] if experiment.covariates else gaps), key=lambda name: -gaps[name])
    return [name for name in ranked if gaps[name] >= _NAMED_SHARE * gaps[ranked[0]]][:8]


def _less_projection(values: Floats, covariates: Features) -> Floats:
    design, rows = Design.learn(covariates), sampled_rows(len(values), _MOST_PROJECTED_ROWS)
    centred = values - values.mean()
    slopes = np.linalg.lstsq(design.matrix(covariates.take(rows)), centred[rows], rcond=1e-9)[0]
    return np.asarray(centred - design.matrix(covariates, np.float32) @ slopes.astype(np.float32))


def _imbalanced_groups(experiment: Experiment, outcomes: Floats, ids: Groupings) -> list[str]:
    """What the outcome model cannot learn of many small groups is predicted by the other rows of each."""
    rows, groupings = sample_groupings(experiment, experiment.features, ids)
    sample = replace(experiment, features=experiment.features.select([]), stratum=None, leverage=None).take(rows)
    residual, names = sample.y - own_arm(outcomes[rows], sample.arm), []
    for name, group in groupings.items():
        if name not in experiment.declared_columns:
            effects = _placebo_effects(sample, mean_of_others(residual, group))
            p_value = min(effect.p_value for effect in effects) * len(effects) * len(groupings)
            names += [name] * bool(p_value < _GROUP_LEVEL)
    return names
