"""Coverage and false findings of the secondary analyses, on rows and on randomized groups."""

import warnings
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import winnable as wn
from winnable.data.arms import Factors
from winnable.data.experiment import check_experiment
from winnable.data.schema import Features
from winnable.evaluation.contrast import Contrast
from winnable.evaluation.effects import effect_of
from winnable.evaluation.secondary.arms import arm_comparisons_of, factorial_effects_of
from winnable.evaluation.secondary.guardrails import OutcomeEffects
from winnable.evaluation.secondary.projection import projection_of
from winnable.evaluation.secondary.receipt import effect_if_received_of
from winnable.evaluation.secondary.risk import risk_effects_of
from winnable.evaluation.secondary.subgroups import subgroups_of
from winnable.nuisance.scores import arm_means

ROWS, TRIALS = 960, 400
designs = pytest.mark.parametrize("size", [1, 12], ids=["rows", "80 units"])


class Trials:
    """One design, whose outcomes are drawn afresh. A fifth of the noise is shared within a unit."""

    def __init__(self, size, arms=(0, 1), seed=0):
        self.rng, self.unit = np.random.default_rng(seed), np.arange(ROWS) // size
        self.arm = self.unit % len(arms)
        design = {"treatment": np.array(arms)[self.arm], "control": arms[0], "unit": None if size == 1 else self.unit}
        self._experiment = check_experiment(None, self.noise(), for_fitting=False, **design)

    def noise(self):
        return 0.2**0.5 * self.rng.normal(size=ROWS)[self.unit] + 0.8**0.5 * self.rng.normal(size=ROWS)

    def measured(self, y):
        outcome = replace(self._experiment.outcome, kind="binary" if y.dtype == bool else "numeric")
        experiment = replace(self._experiment, y=y.astype(float), outcome=outcome)
        return experiment, np.broadcast_to(arm_means(experiment), (ROWS, experiment.n_arms))

    def contrast(self, y):
        experiment, outcomes = self.measured(y)
        return Contrast.of(experiment, 1, outcomes)


def assert_rates(trial, highest=0.98):
    """Each thing that `trial` returns should hold in 95% of the trials."""
    rates = np.mean([trial() for _ in range(TRIALS)], axis=0)
    assert np.all((rates >= 0.92) & (rates <= highest)), rates


def holds(interval, truth):
    return interval.lower <= truth <= interval.upper


@designs
@pytest.mark.parametrize("push", [1.5, 0.3], ids=["strong", "weak"])
def test_the_effect_if_received(size, push):
    trials = Trials(size)

    def trial():
        keen = trials.noise()
        got = 1.0 * (keen + push * trials.arm > 0.5)
        experiment, outcomes = trials.measured(0.3 * got + 0.6 * keen + 0.8 * trials.noise())
        try:
            with warnings.catch_warnings(action="ignore", category=wn.WinnableWarning):
                return holds(effect_if_received_of(experiment, outcomes, 1, got, "got"), 0.3)
        except wn.InputError:
            return True

    assert_rates(trial)


@designs
def test_the_projection_and_subgroups(size):
    trials = Trials(size)
    table = pd.DataFrame({"age": 50 + 10 * trials.noise(), "site": np.array(list("abc"))[trials.unit // 2 % 3]})
    columns = Features.learn(table, list(table))

    def trial():
        sloped = projection_of(trials.contrast(0.02 * table["age"].to_numpy() * trials.arm + trials.noise()), columns)
        (flat,) = subgroups_of([trials.contrast(0.3 * trials.arm + trials.noise())], columns)
        slopes = [holds(sloped.slopes[0].estimate, 0.02), holds(sloped.slopes[1].estimate, 0)]
        return [*slopes, holds(flat.effects["site"].effects[0], 0.3), min(flat.p_values.values()) > 0.05]

    assert_rates(trial)


@designs
def test_a_constant_risk_ratio(size):
    from scipy.special import ndtr

    trials = Trials(size)

    def trial():
        risk = trials.rng.uniform(0.2, 0.7, ROWS)
        found = risk_effects_of(*trials.measured(ndtr(trials.noise()) < risk * (1 - 0.3 * trials.arm)), 1, risk)
        return [holds(found.overall.ratio, 0.7), holds(found.groups[3].ratio, 0.7), found.relative_p_value > 0.05]

    # With few units, the test of the ratios errs on the safe side.
    assert_rates(trial, highest=[0.98, 0.98, 0.99])


@designs
def test_arms_factors_and_guardrails_hold_together(size):
    factors, cells = Factors.cross(pd.DataFrame({"a": [0, 0, 1, 1], "b": [0, 1, 0, 1]}), None)
    trials = Trials(size, cells.tolist())

    def trial():
        measured = trials.measured(trials.noise())
        rails = OutcomeEffects.of({(name, 1): effect_of(trials.contrast(trials.noise() > 1)) for name in "abc"})
        families = (arm_comparisons_of(*measured), factorial_effects_of(*measured, factors), rails)
        covered = [all(holds(estimate, 0) for estimate in family.estimates.values()) for family in families]
        return [*covered, *(min(family.p_values.values()) > 0.05 for family in families)]

    assert_rates(trial)
