"""Bins against NumPy's search."""

import numpy as np
import pandas as pd
import pytest
from engine_twins import features_of

from winnable.engine.binning import Binned, Binner, find_edges


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_numbers_are_binned_as_searchsorted_would(dtype):
    values = np.random.default_rng(0).lognormal(size=5_000).astype(dtype)
    values[::9] = np.nan
    binner = Binner.learn(features_of(x=values))
    probes = np.concatenate([values, binner.edges_of(0), [-1e300, 1e300]])
    expected = np.where(np.isnan(probes), 0, 1 + np.searchsorted(binner.edges_of(0), probes))
    assert np.array_equal(binner.transform(features_of(x=probes))[:, 0], expected)
    assert np.bincount(expected[:5_000])[1:].max() <= 20


def test_a_common_value_has_its_own_bin_and_leaves_the_rest_to_others():
    values = np.concatenate([np.zeros(99_000), np.random.default_rng(0).normal(size=1_000)])
    bins = np.searchsorted(find_edges(values, 255), values)
    assert np.sum(bins == bins[0]) == 99_000
    assert 100 < len(np.unique(bins)) <= 255


def test_neighbouring_floats_fall_in_different_bins():
    values = np.array([1.0, np.nextafter(1.0, 2), 1.7e308, -1.7e308])
    assert len(np.unique(Binned.learn(features_of(x=values)).X_binned)) == 4


def test_categories_past_the_commonest_share_a_bin_with_the_unseen():
    labels = np.repeat([f"c{index:03}" for index in range(300)], np.arange(302, 2, -1))
    features = features_of(x=labels)
    new = features.schema.encode(pd.DataFrame({"x": [None, "new", "c299", "c000", "c253", "c254"]}))
    assert Binner.learn(features).transform(new)[:, 0].tolist() == [0, 1, 1, 2, 255, 1]
