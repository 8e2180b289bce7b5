"""Each kernel against its slow twin."""

from dataclasses import replace
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from engine_twins import fill, goes_right, moments, path, rows_by_node, score
from scipy.stats import kstest

from winnable.data.schema import Features
from winnable.engine.binning import Binned, Binner, find_edges
from winnable.engine.criteria import SQUARED_ERROR, UPLIFT_CRITERIA, SplitParameters
from winnable.engine.growing import Grower
from winnable.engine.histogram import empty_histograms
from winnable.engine.leaves import Responses, node_uplift, sum_by_node
from winnable.engine.sampling import as_units, sample_rows
from winnable.engine.trees import Trees, ValuedTree

VARIANCE = UPLIFT_CRITERIA["variance"]


def features_of(**columns):
    return Features.learn(pd.DataFrame(columns), list(columns))


def problem(rows, *, n_arms=2, seed=0, numbers_only=False):
    rng = np.random.default_rng(seed)
    x = rng.integers(12, size=(3, rows)).astype(float)
    x[1, rng.random(rows) < 0.2] = np.nan
    letter = rng.integers(5, size=rows)
    columns = {"a": x[0], "b": x[1], "c": x[2]} | ({} if numbers_only else {"d": np.array(list("vwxyz"))[letter]})
    arm = rng.integers(n_arms, size=rows)
    y = rng.random(rows) < 0.1 + 0.2 * (arm + 1) / n_arms * (np.isnan(x[1]) * 1 + (x[0] > 7) + letter % 2)
    weight = rng.integers(1, 4, size=rows) / 2
    return Binned.learn(features_of(**columns)), Responses.of(arm, weight, y)


def everyone(binned):
    return np.arange(binned.n_rows, dtype=np.uint32)


def grow(binned, responses, parameters, seed=0):
    return Grower(binned, parameters).grow(responses.entries(everyone(binned)), seed)


def sums_of(responses, rows, side, n_cells):
    return moments(side.astype(int), *(values[rows] for values in responses), (side.max() + 1, n_cells))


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


@pytest.mark.parametrize("n_features", [1, 2, 5, 6, 7, 20])
def test_histograms_equal_plain_sums(n_features):
    rng = np.random.default_rng(n_features)
    X_binned = rng.integers(9, size=(6_000, 20), dtype=np.uint8)
    responses = Responses.of(rng.integers(3, size=6_000), *(rng.integers(1, 9, size=(2, 6_000)) / 4))
    rows = np.flatnonzero(rng.random(6_000) < 0.8).astype(np.uint32)
    features = rng.permutation(20)[:n_features].astype(np.uint16)
    histogram = empty_histograms(n_features, 9, 3)
    fill(histogram, X_binned, responses.entries(rows), features, 3)
    assert np.array_equal(histogram, [sums_of(responses, rows, X_binned[rows, feature], 3) for feature in features])


def test_each_class_reads_like_an_outcome_of_its_own():
    rng = np.random.default_rng(0)
    X_binned = rng.integers(4, size=(500, 1), dtype=np.uint8)
    arm, label, ones = rng.integers(2, size=500), rng.integers(3, size=500), np.ones(500)
    entries = Responses.of(label * 2 + arm, ones, ones).entries(np.arange(500, dtype=np.uint32))
    histogram = empty_histograms(1, 4, 6)
    fill(histogram, X_binned, entries, np.zeros(1, dtype=np.uint16), 2)
    expected = [moments(X_binned[:, 0], arm, ones, 1.0 * (label == class_), (4, 2)) for class_ in range(3)]
    assert np.array_equal(histogram[0], np.concatenate(expected, axis=1))


def best_gain(binned, responses, rows, parameters):
    """Try every threshold with the blank on either side, and every subset of categories."""
    best = -np.inf
    for feature, values in enumerate(binned.X_binned[rows].T):
        present = np.unique(values)
        if binned.binner.is_category[feature]:
            sides = [np.isin(values, some) for size in range(len(present)) for some in combinations(present, size)]
        else:
            sides = [np.where(values == 0, blank, values > cut) for cut in [0, *present] for blank in (False, True)]
        for side in sides:
            sums = sums_of(responses, rows, side, parameters.n_arms)
            counts = sums[:, :, 0]
            if (
                len(sums) == 2
                and counts.min() >= parameters.min_rows_arm
                and counts.sum(1).min() >= parameters.min_rows_leaf
            ):
                best = max(best, score(sums, parameters)[1])
    return best


@pytest.mark.parametrize("n_arms", [2, 3])
@pytest.mark.parametrize("criterion", UPLIFT_CRITERIA)
def test_every_node_takes_the_best_allowed_split(criterion, n_arms):
    binned, responses = problem(400, n_arms=n_arms, numbers_only=True)
    parameters = SplitParameters(
        UPLIFT_CRITERIA[criterion], n_arms, min_rows_leaf=25, min_rows_arm=5, smoothing=1, gain_ratio=True
    )
    tree = grow(binned, responses, parameters)
    assert len(tree.left) > 5
    for node, rows in enumerate(rows_by_node(tree, binned.X_binned)):
        best = best_gain(binned, responses, rows, parameters)
        assert best <= 1e-9 if tree.is_leaf[node] else tree.score[node] == pytest.approx(best, abs=1e-9)
        assert tree.sums[node] == pytest.approx(sums_of(responses, rows, rows * 0, n_arms)[0])


@pytest.mark.parametrize("seed", range(3))
def test_sorted_categories_give_the_best_of_all_subsets_for_squared_error(seed):
    binned, responses = problem(600, n_arms=1, seed=seed)
    parameters = SplitParameters(SQUARED_ERROR, max_depth=3, penalize_categories=False)
    tree = grow(binned, responses, parameters)
    assert 3 in tree.feature
    for node, rows in enumerate(rows_by_node(tree, binned.X_binned)):
        if not tree.is_leaf[node]:
            assert tree.gain[node] == pytest.approx(best_gain(binned, responses, rows, parameters))


@pytest.mark.parametrize("changes", [{}, {"max_features": 2}, {"multiway": True}, {"min_child_share": 0.3}])
def test_deep_trees_keep_track_of_their_rows(changes):
    binned, responses = problem(3_000)
    tree = grow(binned, responses, SplitParameters(VARIANCE, 2, min_rows_leaf=8, min_rows_arm=2)._replace(**changes))
    rows = rows_by_node(tree, binned.X_binned)
    expected = np.array([sums_of(responses, members, members * 0, 2)[0] for members in rows])
    assert tree.sums == pytest.approx(expected)
    assert sum_by_node(tree, binned.X_binned, everyone(binned), responses, (1, 2))[:, 0] == pytest.approx(expected)
    assert min(map(len, rows)) >= 8
    assert tree.is_link.any() == ("multiway" in changes)
    if "min_child_share" in changes:
        inner = np.flatnonzero(~tree.is_leaf)
        assert all(0.3 <= len(rows[tree.left[node]]) / len(rows[node]) <= 0.7 for node in inner)


@pytest.mark.parametrize("criterion", UPLIFT_CRITERIA)
@pytest.mark.parametrize("smoothing", [0, 1])
def test_twenty_of_twenty_against_none_is_split_off_and_no_more(criterion, smoothing):
    x, arm = np.repeat([0, 1], 40), np.arange(80) % 2
    binned = Binned.learn(features_of(noise=np.arange(80) // 2 % 2, x=x))
    parameters = SplitParameters(UPLIFT_CRITERIA[criterion], 2, smoothing=smoothing, gain_ratio=True)
    tree = grow(binned, Responses.of(arm, np.ones(80), arm * x), parameters)
    assert (len(tree.left), tree.feature[0]) == (3, 1)


def test_the_coarse_search_finds_a_clear_step_exactly():
    x = np.arange(2_000.0) % 200
    arm = np.arange(2_000) // 200 % 2
    binned, responses = Binned.learn(features_of(x=x)), Responses.of(arm, np.ones(2_000), arm * (x > 136))
    tree = grow(binned, responses, SplitParameters(VARIANCE, 2, max_depth=1, exhaustive=False))
    assert np.array_equal(goes_right(tree, 0)[binned.X_binned[:, 0]], x > 136)


def test_many_noisy_categories_do_not_crowd_out_a_real_split():
    wins = []
    for seed in range(20):
        rng = np.random.default_rng(seed)
        x, arm = rng.integers(2, size=(2, 4_000))
        binned = Binned.learn(features_of(x=x, noise=rng.integers(100, size=4_000).astype(str)))
        responses = Responses.of(arm, np.ones(4_000), rng.normal(size=4_000) + 0.35 * arm * x)
        parameters = SplitParameters(VARIANCE, 2, max_depth=1)
        wins.append(
            [
                grow(binned, responses, parameters._replace(penalize_categories=penalize)).feature[0] == 0
                for penalize in (1, 0)
            ]
        )
    assert np.sum(wins, axis=0)[0] >= 17 > 5 >= np.sum(wins, axis=0)[1]


def test_values_that_a_node_never_saw_join_the_larger_side():
    group = np.repeat(list("abc"), [100, 40, 40])
    for column in (group, (group != "a") * 1.0, (group == "a") * 1.0):
        binned = Binned.learn(features_of(x=column))
        tree = grow(
            binned, Responses.of(np.zeros(180), np.ones(180), group == "a"), SplitParameters(SQUARED_ERROR, max_depth=1)
        )
        assert goes_right(tree, 0)[0] == goes_right(tree, 0)[binned.X_binned[0, 0]]


@pytest.fixture
def trees():
    binned, responses = problem(700)
    grown = [
        grow(binned, responses, SplitParameters(VARIANCE, 2, max_depth=depth, max_features=2), depth)
        for depth in (6, 0, 3)
    ]
    valued = [ValuedTree.of(tree, tree.sums[:, :, 2].copy(), tree.sums[:, 0, 0].copy()) for tree in grown]
    return binned, Trees.gather(valued, 2)


def test_prediction_equals_walking_each_row_down(trees):
    binned, trees = trees
    expected = sum(trees[t].value[[path(trees[t], row)[-1] for row in binned.X_binned]] for t in range(len(trees)))
    assert trees.predict_binned(binned.X_binned) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("field", "position", "value"),
    [("left", 0, 10**6), ("left", 0, 2**32 - 1), ("left", 1, 0), ("left", 0, 2), ("starts", 1, 0), ("value", 0, np.nan),
     ("goes_right", -1, 1)],
)  # fmt: skip
def test_tangled_trees_are_refused(trees, field, position, value):
    damaged = getattr(trees[1], field).copy()
    damaged[position] = value
    with pytest.raises(ValueError, match=r"tree|child"):
        replace(trees[1], **{field: damaged})


def test_a_node_without_an_arm_takes_its_parents_uplift():
    sums = np.zeros((3, 1, 2, 4))
    sums[1, 0], sums[2, 0, 1] = [[4, 4, 1, 1], [4, 4, 3, 3]], [4, 4, 0, 0]
    sums[0] = sums[1] + sums[2]
    left = np.array([1, 1, 2])
    assert node_uplift(sums, left, np.zeros(1)).ravel().tolist() == [0.125, 0.5, 0.125]
    assert node_uplift(sums * 0, left, np.array([0.7])).ravel().tolist() == [0.7] * 3


def test_samples_are_independent_and_keep_units_whole():
    rows, no_units = np.arange(4_000, dtype=np.uint32), as_units(None)
    samples = [sample_rows(rows, no_units, seed, 0, 0.5) for seed in range(201)]
    overlaps = np.array([len(np.intersect1d(samples[seed], samples[seed + 1])) for seed in range(200)])
    assert kstest((overlaps - 1_000) / np.sqrt(4_000 * 0.25 * 0.75), "norm").pvalue > 0.01
    assert np.array_equal(np.setdiff1d(rows, samples[0]), sample_rows(rows, no_units, 0, 0.5, 1))
    assert set(np.bincount(sample_rows(rows, as_units(rows // 8), 0, 0, 0.5) // 8)) == {0, 8}
