"""Policy trees, profiles, and the shares of the four types."""

import itertools
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from mixed_tables import TREATMENTS, awkward_experiment
from tables import ab_table, step_experiment

import winnable as wn
from winnable.data.experiment import check_experiment
from winnable.data.schema import Features
from winnable.explain.customer_types import type_shares_of
from winnable.explain.policy import PolicyRules, policy_tree_of


@pytest.fixture(scope="module")
def ab():
    table = ab_table(10).assign(noise=np.random.default_rng(0).normal(size=4000))
    return wn.UpliftTree(honest=False, random_state=0).fit(table, "y", treatment="arm"), table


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


def test_profiles_name_the_segments_and_measure_them(ab):
    profiles = wn.uplift_profiles(*ab, "y", held_out=True)
    assert profiles.to_frame().to_numpy().tolist() == [
        ["persuaded", "segment is 'A'", pytest.approx(1), pytest.approx(0.5)],
        ["put off", "segment is 'B'", pytest.approx(1), pytest.approx(0.5)],
    ]
    assert profiles.put_off.observed.value == pytest.approx(-0.4, abs=0.01)
    assert len(profiles.plot(Figure().subplots()).get_yticklabels()) == 2
    unchecked = wn.uplift_profiles(*ab, minimize=True)
    assert unchecked.persuaded.predicted == pytest.approx(-0.4)
    assert "not checked against outcomes" in repr(unchecked)


def test_nobody_is_put_off_where_the_model_says_so():
    table = ab_table(b_control_successes=0)
    assert wn.uplift_profiles(wn.UpliftTree(honest=False).fit(table, "y", treatment="arm"), table).put_off is None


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


def test_what_cannot_be_done_is_refused(ab):
    table = ab[1].assign(y=ab[1].y * 2.5)
    with pytest.raises(wn.InputError, match="yes or no"):
        wn.customer_type_shares(wn.UpliftTree().fit(table, "y", treatment="arm"), table, "y")
    with pytest.raises(wn.InputError, match="not one of winnable's uplift models"):
        wn.uplift_importance(object(), table)
    with pytest.raises(wn.InputError, match="Pass y"):
        wn.uplift_profiles(*ab, held_out=True)
    with pytest.raises(TypeError, match="heldout"):
        wn.policy_tree(*ab, "y", heldout=True)


def test_awkward_tables_several_treatments_classes_and_weights():
    table, y = awkward_experiment(1500, treatments=2)
    table["outcome"] = np.where(y, "buy", np.where(table.index % 2, "wait", "leave"))
    table["weight"] = table.index % 3
    model = wn.UpliftForest(20, control="none", positive="buy", random_state=0)
    model.fit(table, "outcome", treatment="arm", sample_weight="weight")
    policy = wn.policy_tree(model, table, "outcome", value=table["Count"] + 10, cost=dict.fromkeys(TREATMENTS, 0.5))
    assert set(policy.predict(table)) <= {"none", *TREATMENTS}
    assert policy.shares.sum() == pytest.approx(1) and policy.shares.min() >= 0.02
    assert wn.uplift_profiles(model, table, "outcome", arm=TREATMENTS[1]).persuaded.observed.value > 0
    with pytest.raises(wn.InputError, match="Name one of the treatments"):
        wn.customer_type_shares(model, table, "outcome")
