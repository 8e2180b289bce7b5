"""Splits against a search of every possible one."""

from itertools import combinations

import numpy as np
import pytest
from engine_twins import everyone, features_of, goes_right, grow, problem, rows_by_node, score, sums_of

from winnable.engine.binning import Binned
from winnable.engine.criteria import SQUARED_ERROR, UPLIFT_CRITERIA, SplitParameters
from winnable.engine.leaves import Responses, sum_by_node

VARIANCE = UPLIFT_CRITERIA["variance"]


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
