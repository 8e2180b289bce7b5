"""What the data show of each treatment: its effect, and whether a ranking of the rows beats random targeting."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from winnable.arrays import Floats, Label
from winnable.data.experiment import Experiment
from winnable.evaluation.calibration import Calibration, calibration_of
from winnable.evaluation.contrast import Contrast
from winnable.evaluation.curve import Curve
from winnable.evaluation.cutoff import Cutoff, combine_cutoffs, cutoff_of
from winnable.evaluation.effects import effect_of
from winnable.evaluation.estimate import Estimate
from winnable.evaluation.repeats import combine_calibrations
from winnable.workflows.repeats import Scored, credit_repeats

SIGNIFICANCE = 0.05


@dataclass(frozen=True)
class Effect:
    """Treated minus control on all rows. `p_value` is two-sided, and allows for there being several treatments."""

    treatment: Label
    estimate: Estimate
    p_value: float

    @property
    def is_shown(self) -> bool:
        return self.p_value < SIGNIFICANCE


@dataclass(frozen=True, eq=False)
class Ranking:
    """One score for one treatment, signed so that more is better. `p_value` allows for all the rankings tested."""

    treatment: Label
    score: str
    cutoff: Cutoff
    calibration: Calibration
    own_p_value: float
    p_value: float

    @property
    def curve(self) -> Curve:
        return self.cutoff.curve

    @property
    def is_flat(self) -> bool:
        """Whether all rows have the same score, in each fold."""
        return self.curve.auuc.variance == 0

    @property
    def beats_random(self) -> bool:
        return self.p_value < SIGNIFICANCE


def measure_effects(experiment: Experiment, outcomes: Floats | None) -> list[Effect]:
    """The plain difference in means or, where chances differed, doubly robust from cross-fitted `outcomes`."""
    baseline = None if experiment.propensity is None else outcomes
    estimates = [effect_of(Contrast.of(experiment, code, baseline)) for code in range(1, experiment.n_arms)]
    p_values = holm([estimate.p_value for estimate in estimates])
    return [Effect(*parts) for parts in zip(experiment.arms.treatments, estimates, p_values, strict=True)]


def judge_ranking(name: str, splits: Sequence[Scored], overlap: Floats | None = None) -> Ranking:
    """Where chances differed, the ranking must also beat random with the rows weighted by `overlap`.

    Among rows that were nearly sure of their arm, the few exceptions carry huge weights and are usually missing.
    A model and its test then see the same false pattern, and find differences over twice as often as they should.
    """
    cutoffs = [cutoff_of(split.contrast, split.score, fold=split.fold) for split in splits]
    calibrations = [calibration_of(split.contrast, split.score, fold=split.fold) for split in splits]
    cutoff, calibration = cutoffs[0], calibrations[0]
    if len(splits) > 1:
        cutoff, calibration = combine_cutoffs(cutoffs), combine_calibrations(calibrations)
        auuc = credit_repeats(cutoff.curve.auuc, splits)
        cutoff = replace(cutoff, curve=replace(cutoff.curve, auuc=auuc))
    p_value = cutoff.curve.p_value
    if overlap is not None:
        reweighted = [replace(split, contrast=split.contrast.reweighted(overlap)) for split in splits]
        p_value = max(p_value, judge_ranking(name, reweighted).own_p_value)
    return Ranking(splits[0].contrast.treatment, name, cutoff, calibration, p_value, p_value)


def overlap_weights(experiment: Experiment, code: int) -> Floats | None:
    """How much each row can say about one treatment against the control. None where that is the same for all."""
    if experiment.propensity is None:
        return None
    return np.asarray(1 / (1 / experiment.propensity[:, 0] + 1 / experiment.propensity[:, code]))


def allow_for_several(rankings: Sequence[Ranking]) -> list[Ranking]:
    p_values = holm([ranking.own_p_value for ranking in rankings])
    return [replace(ranking, p_value=p) for ranking, p in zip(rankings, p_values, strict=True)]


def holm(p_values: Sequence[float]) -> list[float]:
    """Holm's adjusted p-values: the chance of any false claim among them is at most the level used."""
    order = np.argsort(p_values)
    adjusted = np.empty(len(order))
    adjusted[order] = np.maximum.accumulate(np.asarray(p_values, float)[order] * np.arange(len(order), 0, -1))
    return [min(1.0, float(p)) for p in adjusted]
