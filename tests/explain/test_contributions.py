import itertools
import math

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from mixed_tables import NUMBER, TEXT, TREATMENTS, awkward_experiment
from scipy.special import expit
from sklearn.tree import DecisionTreeClassifier
from tables import ab_table, step_experiment

import winnable as wn
from winnable.data.design import Design
from winnable.data.schema import Features
from winnable.explain.contributions import Explainer
from winnable.formula import Formula, LinearModel, Step

SETTINGS = {"control": "none", "random_state": 0}


def expected_value(tree, bins, known, node=0):
    """The tree's output when only the `known` features are, the others following the cover."""
    left = tree.left[node]
    if left == node:
        return tree.value[node]
    if (feature := tree.feature[node]) in known:
        is_right = np.unpackbits(tree.goes_right[node], bitorder="little")[bins[feature]]
        return expected_value(tree, bins, known, left + is_right)
    sides = [expected_value(tree, bins, known, child) for child in (left, left + 1)]
    return np.average(sides, axis=0, weights=tree.cover[left : left + 2])


def brute_force_shapley(trees, bins):
    features = range(len(bins))
    subsets = [frozenset(s) for size in range(len(bins) + 1) for s in itertools.combinations(features, size)]
    worth = {known: sum(expected_value(trees[t], bins, known) for t in range(len(trees))) for known in subsets}
    return worth[frozenset()], np.transpose(
        [
            sum(
                (worth[s | {i}] - worth[s]) / (len(bins) * math.comb(len(bins) - 1, len(s)))
                for s in subsets
                if i not in s
            )
            for i in features
        ]
    )


@pytest.mark.parametrize(
    "model",
    [
        wn.UpliftTree(prune=None, max_depth=9, min_samples_leaf=15, **SETTINGS),
        wn.UpliftTree(prune=None, max_depth=3, multiway=True, **SETTINGS),
        wn.UpliftForest(3, max_depth=4, min_samples_leaf=20, **SETTINGS),
    ],
    ids=["deep", "multiway", "forest"],
)
def test_contributions_are_the_shapley_values(model):
    table, y = awkward_experiment(1500, treatments=2)
    table = table[[NUMBER, TEXT, "single", "Count", "day", "arm"]]
    found = wn.uplift_contributions(model.fit(table, y, treatment="arm"), table)
    X_binned = model.model_.binner.transform(model.schema_.encode(table))
    for row in (0, 255, 256, 700, 1499):
        baseline, shapley = brute_force_shapley(model.model_.trees, X_binned[row])
        np.testing.assert_allclose(found.baseline, baseline, atol=1e-12)
        np.testing.assert_allclose(found.values[row], shapley, atol=1e-12)


@pytest.mark.parametrize("kind", [wn.AutoUplift, wn.UpliftBoosting, wn.UpliftForest, wn.UpliftTree, wn.UpliftSVM])
@pytest.mark.parametrize("scale", [None, 250.0])
def test_contributions_add_up_to_the_uplift(kind, scale):
    table, y = awkward_experiment(900, treatments=2)
    model = kind(**SETTINGS).fit(table, y if scale is None else scale * y * (1 + table["Count"]), treatment="arm")
    new = table[:300].assign(single=table["single"][:300] * 50).set_axis(range(300, 0, -1))
    found = wn.uplift_contributions(model, new)
    for position, arm in enumerate(model.treatments_):
        total = found.to_frame(arm).sum(axis="columns")
        np.testing.assert_allclose(total, model.predict(new)[:, position], atol=1e-8, rtol=0)
        assert total.index.equals(new.index)


def test_a_link_rescales_the_exact_contributions_of_a_linear_source():
    frame = pd.DataFrame({"x": [0.0, 1.0, 5.0, np.nan], "kind": ["a", "b", "a", "a"]})
    features = Features.learn(frame, ["x", "kind"])
    linear = LinearModel(Design.learn(features, standardize=False), np.array([[2.0], [0], [0], [4]]), np.array([-6.0]))
    exact = np.array([[-4, -1], [-2, 3], [6, -1], [0, -1]])
    plain, linked = (
        Explainer(Formula.of(linear)),
        Explainer(Formula((linear,), (Step((0,), (1.0,), link="logistic"),), (1,))),
    )
    np.testing.assert_allclose(plain.contributions(features)[:, 0], exact)
    assert (plain.baseline, linked.baseline) == pytest.approx((-1, expit(-1)))
    shift = exact.sum(axis=1, keepdims=True)
    np.testing.assert_allclose(linked.contributions(features)[:, 0], exact * (expit(shift - 1) - expit(-1)) / shift)


def test_all_importance_is_on_the_one_informative_column():
    table = ab_table(3).assign(**{f"noise{seed}": np.random.default_rng(seed).normal(size=1200) for seed in range(5)})
    model = wn.UpliftTree(random_state=0).fit(table, "y", treatment="arm")
    assert wn.uplift_importance(model, table)[1].to_dict() == {"segment": 1, **{f"noise{i}": 0 for i in range(5)}}


def test_a_root_alone_has_only_a_baseline():
    model = wn.UpliftTree(max_depth=0, honest=False).fit(ab_table(), "y", treatment="arm")
    found = wn.uplift_contributions(model, ab_table()[:1])
    assert found.to_frame().iloc[0].to_dict() == pytest.approx({"baseline": -0.1, "segment": 0})
    assert found.importance().to_numpy().tolist() == [[0]]


def test_threads_change_nothing_and_the_bars_are_the_contributions():
    X, y, arm, _ = step_experiment(5000)
    model = wn.UpliftForest(10, random_state=0).fit(X, y, treatment=arm)
    one, two = (wn.uplift_contributions(model, X, n_jobs=n_jobs) for n_jobs in (1, 2))
    np.testing.assert_array_equal(one.values, two.values)
    assert sorted(bar.get_width() for bar in one.plot(Figure().subplots(), row=3).patches) == sorted(one.values[3, 0])
    assert one.plot(Figure().subplots()).get_yticklabels()[0].get_text() == "x0"


def test_a_model_with_no_formula_says_why_but_has_uplift_along_a_feature():
    table = ab_table(2)
    model = wn.TwoModel(DecisionTreeClassifier()).fit(table, "y", treatment="arm")
    with pytest.raises(wn.InputError, match="cannot be explained"):
        wn.uplift_contributions(model, table)
    along = wn.uplift_along(model, table, "segment").to_frame()
    assert dict(zip(along.value, along.uplift, strict=True)) == pytest.approx({"A": 0.2, "B": -0.4})
    with pytest.raises(wn.InputError, match="Did you mean 'segment'"):
        wn.uplift_along(model, table, "Segment")


@pytest.mark.parametrize("feature", [NUMBER, TEXT, "day", "select"])
def test_uplift_along_a_feature_is_the_mean_prediction_with_it_set(feature):
    table, y = awkward_experiment(800, treatments=2)
    model = wn.UpliftForest(10, **SETTINGS).fit(table, y, treatment="arm")
    along = wn.uplift_along(model, table, feature, points=4)
    for row in along.to_frame().query("treatment == @TREATMENTS[1]").itertuples():
        position = model.arms_.treatments.index(TREATMENTS[1])
        assert row.uplift == pytest.approx(model.predict(table.assign(**{feature: row.value}))[:, position].mean())
    assert along.values.hasnans == table[feature].hasnans
    along.plot(Figure().subplots()).figure.draw_without_rendering()
