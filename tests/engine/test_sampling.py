"""Samples of rows and units."""

import numpy as np
import pytest
from scipy.stats import kstest

from winnable.engine.sampling import as_units, sample_rows, sample_two_sets


def test_samples_are_independent_and_keep_units_whole():
    rows, no_units = np.arange(4_000, dtype=np.uint32), as_units(None)
    samples = [sample_rows(rows, no_units, seed, 0, 0.5) for seed in range(201)]
    overlaps = np.array([len(np.intersect1d(samples[seed], samples[seed + 1])) for seed in range(200)])
    assert kstest((overlaps - 1_000) / np.sqrt(4_000 * 0.25 * 0.75), "norm").pvalue > 0.01
    assert np.array_equal(np.setdiff1d(rows, samples[0]), sample_rows(rows, no_units, 0, 0.5, 1))
    assert set(np.bincount(sample_rows(rows, as_units(rows // 8), 0, 0, 0.5) // 8)) == {0, 8}


def test_two_sets_are_the_two_samples_drawn_apart():
    rows = np.arange(0, 3_000, 2, dtype=np.uint32)
    for unit in (as_units(None), as_units(np.arange(3_000) // 7)):
        first, second = sample_two_sets(rows, unit, 5, 0.1, 0.4, 1.0)
        assert np.array_equal(first, sample_rows(rows, unit, 5, 0.1, 0.4))
        assert np.array_equal(second, sample_rows(rows, unit, 5, 0.4, 1.0))
        assert len(first) / len(rows) == pytest.approx(0.3, abs=0.08)
