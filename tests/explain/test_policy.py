"""Policy trees and their value."""

import itertools

import numpy as np
import pandas as pd
import pytest
from tables import step_experiment

import winnable as wn
from winnable.data.experiment import check_experiment
from winnable.data.schema import Features
from winnable.explain.policy import PolicyRules, policy_tree_of


def actions(policy):
    return policy.to_frame().set_index("rule").action.to_dict()


def test_the_policy_treats_the_segment_that_gains(ab):
    policy = wn.policy_tree(*ab, "y", held_out=True)
    assert actions(policy) == {"segment is 'A'": 1, "segment is 'B'": 0}
    assert policy.value.value == pytest.approx(0.4, abs=0.005)
    assert policy.value.over_nobody.value == pytest.approx(0.1, abs=0.005)
    np.testing.assert_array_equal(policy.predict(ab[1]), ab[1].segment == "A")
    assert "segment is 'A': arm = 1 (50% of rows)" in repr(policy)


def test_a_harm_is_minimized(ab):
    assert actions(wn.policy_tree(*ab, "y", minimize=True)) == {"segment is 'A'": 0, "segment is 'B'": 1}


def test_costs_and_values_decide(ab):
    model, table = ab
    assert actions(wn.policy_tree(model, table, "y", value=10, cost=3)) == {"everyone": 0}
    cheap = wn.policy_tree(model, table, "y", value=10, cost=1, held_out=True)
    assert cheap.value.over_nobody.value == pytest.approx(0.5, abs=0.05)
    by_row = wn.policy_tree(model, table.assign(worth=20.0 * (table.noise > 0)), "y", value="worth", cost=1)
    agrees = by_row.predict(table) == ((table.segment == "A") & (table.noise > 0))
    assert agrees.mean() > 0.98
    with pytest.raises(wn.InputError, match="needs value="):
        wn.policy_tree(model, table, "y", cost=1)


def test_depth_two_is_the_best_tree_that_there_is():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.integers(3, size=(600, 3)), columns=list("abc"))
    gain = rng.normal(size=(3, 3, 3, 2))[X.a, X.b, X.c] + 3 * np.where((X.a > 0) == (X.b > 1), 1, -1)[:, None]
    features, reward = Features.learn(X, list(X)), np.column_stack([np.zeros(600), gain])
    policy = PolicyRules.learn(features, gain, np.ones(600), 2, 0.001)
    cuts = [X[name].to_numpy() <= edge for name, edge in itertools.product(X, (0, 1))]

    def best(rows, depth):
        if not depth:
            return reward[rows].sum(axis=0).max()
        return max(best(rows & cut, depth - 1) + best(rows & ~cut, depth - 1) for cut in cuts)

    assert reward[np.arange(600), policy.arm_codes[policy.rule_of(features)]].sum() == pytest.approx(best(X.a >= 0, 2))


def test_the_value_is_not_flattered_by_a_model_that_has_learned_the_rows_by_heart():
    z = []
    for seed in range(8):
        X, y, arm, _ = step_experiment(600, effect=0, columns=2, seed=seed)
        model = wn.UpliftTree(honest=False, prune=None, min_samples_leaf=20).fit(X, y, treatment=arm)
        gain = wn.policy_tree(model, X, y, treatment=arm, max_depth=4).value.over_nobody
        z.append(gain.value / gain.standard_error)
    assert abs(np.mean(z)) < 0.9


def test_the_values_interval_covers():
    covered = []
    for seed in range(200):
        X, y, arm, truth = step_experiment(500, columns=2, treated_share=0.7, seed=seed)
        experiment = check_experiment(X, y, treatment=arm)
        policy = policy_tree_of(experiment, truth[:, None] - 0.1, max_depth=1)
        covered.append(policy.value.over_nobody.lower <= 0.15 <= policy.value.over_nobody.upper)
    assert 0.92 <= np.mean(covered) <= 0.985
