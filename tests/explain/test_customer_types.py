"""Bounds on the shares of the four types."""

from dataclasses import replace

import numpy as np
import pytest
from matplotlib.figure import Figure

import winnable as wn
from winnable.data.experiment import check_experiment
from winnable.explain.customer_types import type_shares_of


def test_the_bounds_are_frechets_within_each_segment(ab):
    shares = wn.customer_type_shares(*ab, "y", held_out=True)
    bounds = shares.to_frame()
    expected = [[0.1, 0.2], [0.0, 0.1], [0.5, 0.6], [0.2, 0.3]]
    np.testing.assert_allclose(bounds[["at_least", "at_most"]], expected, atol=0.01)
    assert (bounds.lower <= bounds.at_least).all() and (bounds.upper > bounds.at_most).all()
    harm = wn.customer_type_shares(*ab, "y", held_out=True, minimize=True).to_frame()
    np.testing.assert_allclose(harm, bounds[::-1], atol=1e-9)
    assert len(shares.plot(Figure().subplots()).collections) == 2


@pytest.mark.parametrize("rows_a_unit", [1, 4])
def test_the_bounds_cover_shares_that_lie_on_them(rows_a_unit):
    """Outcomes rise and fall together as far as they can, which puts every true share on a bound."""
    truth, covered = np.array([0.1, 0.25, 0.6, 0.05]), []
    for seed in range(100):
        rng, unit = np.random.default_rng(seed), np.repeat(np.arange(600), rows_a_unit)
        x, arm, luck = rng.integers(2, size=600)[unit], (rng.random(600) < 0.7)[unit], rng.random(600)[unit]
        chances = np.array([[0.3, 0.5], [0.3, 0.2]])[x]
        experiment = check_experiment(x[:, None], luck < chances[np.arange(len(x)), arm * 1], treatment=arm)
        experiment = replace(experiment, unit=unit if rows_a_unit > 1 else None)
        bounds = type_shares_of(experiment, 1, chances[:, 1] - chances[:, 0], chances * 0.8).to_frame()
        covered.append((bounds.lower <= truth) & (truth <= bounds.upper))
    assert np.mean(covered, axis=0).min() >= 0.95
