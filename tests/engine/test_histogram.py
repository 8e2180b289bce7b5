"""Histograms against plain sums."""

import numpy as np
import pytest
from engine_twins import fill, moments, sums_of

from winnable.engine.histogram import FIRST_BIN, empty_histograms, sample_of
from winnable.engine.leaves import Responses


@pytest.mark.parametrize("n_features", [1, 2, 3, 4, 5, 6, 20])
def test_histograms_equal_plain_sums(n_features):
    rng = np.random.default_rng(n_features)
    X_binned = rng.integers(9, size=(6_000, 20), dtype=np.uint8)
    responses = Responses.of(rng.integers(3, size=6_000), *(rng.integers(1, 9, size=(2, 6_000)) / 4))
    rows = np.flatnonzero(rng.random(6_000) < 0.8).astype(np.uint32)
    features = rng.permutation(20)[:n_features].astype(np.uint16)
    histogram = empty_histograms(n_features, 9, 3)
    fill(histogram, X_binned, responses.entries(rows), features, 3)
    assert np.array_equal(histogram, [sums_of(responses, rows, X_binned[rows, feature], 3) for feature in features])


@pytest.mark.parametrize("n_columns", [1, 20, 21, 70])
def test_a_sample_holds_the_bins_of_the_chosen_features(n_columns):
    rng = np.random.default_rng(0)
    X_binned, rows = rng.integers(256, size=(90, n_columns), dtype=np.uint8), rng.permutation(90).astype(np.uint32)
    entries = Responses.of(rng.integers(2, size=90), *rng.random((2, 90))).entries(rows)
    for features in (np.arange(n_columns), rng.permutation(n_columns), np.arange(0, n_columns, 2)):
        sample = sample_of(entries, X_binned, features).reshape(90, -1)
        assert np.array_equal(sample[:, FIRST_BIN : FIRST_BIN + len(features)], X_binned[rows][:, features])
        assert np.array_equal(sample.view(np.float32)[:, 2], entries["target"])


def test_each_class_reads_like_an_outcome_of_its_own():
    rng = np.random.default_rng(0)
    X_binned = rng.integers(4, size=(500, 1), dtype=np.uint8)
    arm, label, ones = rng.integers(2, size=500), rng.integers(3, size=500), np.ones(500)
    entries = Responses.of(label * 2 + arm, ones, ones).entries(np.arange(500, dtype=np.uint32))
    histogram = empty_histograms(1, 4, 6)
    fill(histogram, X_binned, entries, np.zeros(1, dtype=np.uint16), 2)
    expected = [moments(X_binned[:, 0], arm, ones, 1.0 * (label == class_), (4, 2)) for class_ in range(3)]
    assert np.array_equal(histogram[0], np.concatenate(expected, axis=1))


def test_bins_that_are_stored_by_column_give_the_same_histogram():
    rng = np.random.default_rng(0)
    X_binned, features = rng.integers(9, size=(100, 7), dtype=np.uint8), np.array([5, 0, 3], dtype=np.uint16)
    responses, rows = Responses.of(rng.integers(2, size=100), *np.ones((2, 100))), np.arange(100, dtype=np.uint32)
    histogram = empty_histograms(3, 9, 2)
    fill(histogram, np.asfortranarray(X_binned), responses.entries(rows), features, 2)
    assert np.array_equal(histogram, [sums_of(responses, rows, X_binned[:, feature], 2) for feature in features])
