"""Simulated trials in which everyone has the same uplift, for the error rates of evaluation."""

from dataclasses import replace

import numpy as np

from winnable.data.experiment import check_experiment
from winnable.evaluation.contrast import Contrast

_BINARY = check_experiment(None, [0, 1], treatment=[0, 1], for_fitting=False)
_NUMERIC = check_experiment(None, [0.5, 1], treatment=[0, 1], for_fitting=False)


def contrast_of(y, arm, *, baseline=None, **per_row):
    """Skips the boundary, whose checks would take most of a simulation's time."""
    template = _BINARY if y.dtype == bool else _NUMERIC
    return Contrast.of(replace(template, y=y.astype(float), arm=arm.astype(np.uint8), **per_row), 1, baseline)


def flat_trial(
    rng, rows=600, *, treated=0.5, rate=0.3, effect=0.0, prognosis=0.0, tail=None, tied=False, units=0, design=None
):
    """A contrast and a score. `prognosis` is how strongly the score predicts the outcome, and `tail` makes it money."""
    score, shock, extra = rng.normal(size=rows), 0.0, {}
    arm = rng.random(rows) < treated
    if units:
        unit = rng.choice(units, rows, p=rng.dirichlet(np.full(units, 5)))
        arm, shock = (rng.permutation(units) < units * treated)[unit], rng.normal(size=units)[unit]
        score, extra = score + rng.normal(size=units)[unit], {"unit": unit}
    if tied:
        score = np.round(score)
    chance = 2 * rate / (1 + np.exp(-prognosis * score - shock))
    if design == "weights":
        extra["weight"] = rng.lognormal(sigma=0.8, size=rows)
    elif design:
        propensity = 0.15 + 0.7 / (1 + np.exp(-2 * score))
        arm = rng.random(rows) < propensity
        extra["propensity"] = np.column_stack([1 - propensity, propensity])
    if design == "doubly robust":
        extra["baseline"] = np.column_stack([0.7 * chance, 0.2 + 0.5 * chance])  # both wrong on purpose
    if tail is None:
        return contrast_of(rng.random(rows) < chance + effect * arm, arm, **extra), score
    spend = rng.lognormal(sigma=tail, size=rows) * (rng.random(rows) < chance)
    return contrast_of(spend + effect * arm, arm, **extra), score
