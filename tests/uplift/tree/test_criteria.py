"""The worked gains, and the claims of Jaroszewicz's talk, through the public estimator."""

import json

import numpy as np
import pandas as pd
import pytest
from scipy.stats import entropy
from sklearn.tree import DecisionTreeClassifier

import winnable as wn

CRITERIA = {"kl": "kl", "euclidean": "euclid", "chi2": "chi2"}


@pytest.fixture(scope="module")
def worked(shared):
    return json.loads((shared / "worked" / "tree_criteria.json").read_text())


def rows_of(**counts_by_arm):
    """A table from each arm's counts[branch][class]."""
    rows = [
        (f"b{branch}", arm, f"c{class_}")
        for arm, counts in counts_by_arm.items()
        for (branch, class_), count in np.ndenumerate(counts)
        for _ in range(count)
    ]
    return pd.DataFrame(rows, columns=["x", "arm", "y"])


def stump(table, criterion="kl", **settings):
    fixed = {"honest": False, "prune": None, "max_depth": 1, "min_samples_leaf": 1, "min_samples_arm": 1}
    roles = {"control": "control", "positive": "c1", "assignment": "random", "vouch": ["x"]}
    model = wn.UpliftTree(criterion, **{"multiway": True, **fixed, **roles, **settings})
    return model.fit(table, "y", treatment="arm")


def root(table, criterion="kl", **settings):
    return stump(table, criterion, **settings).nodes().iloc[0]


@pytest.mark.parametrize("criterion", CRITERIA)
@pytest.mark.parametrize("name", ["A_binary", "B_3way_3class", "C_simpson", "D_empty_control", "E_laplace_negative"])
def test_worked_gains_and_ratios(worked, name, criterion):
    case = worked["tables"][name]
    table = rows_of(treated=case["treatment"], control=case["control"])
    for smoothing in (0, 1):
        expected = case[f"{CRITERIA[criterion]}_alpha{smoothing}"]
        for gain_ratio in (False, True):
            found = root(table, criterion, smoothing=smoothing, gain_ratio=gain_ratio, classical=name[0] == "D")
            assert found.is_leaf == (expected["gain"] <= 0)
            assert (found.gain, found.ratio) == pytest.approx((expected["gain"], expected["ratio"]), abs=1e-12)


@pytest.mark.parametrize("name", ["A_binary", "B_3way_3class", "C_simpson"])
def test_worked_ddp_and_branch_uplifts(worked, name):
    case = worked["tables"][name]
    nodes = stump(rows_of(treated=case["treatment"], control=case["control"]), "ddp").nodes()
    assert nodes.gain[0] == pytest.approx(case["ddp"])
    assert nodes[1:].sort_values("condition").uplift.tolist() == pytest.approx(case["branch_uplift_class1"])


@pytest.mark.parametrize("criterion", CRITERIA)
def test_worked_gain_of_two_treatments(worked, criterion):
    case = worked["multi"]
    table = rows_of(t1=case["T1"], t2=case["T2"], control=case["C"])
    assert root(table, criterion).gain == pytest.approx(case[f"{CRITERIA[criterion]}_gain_a0.5"])


def test_the_ratio_is_in_bits(worked):
    case = worked["log_base_flip"]
    tables = [rows_of(treated=treated, control=control) for treated, control in (case["split1"], case["split2"])]
    assert [root(table).ratio for table in tables] == pytest.approx(case["ratio_bits"])


def test_significance_is_the_squared_t_of_the_interaction():
    from statsmodels.formula.api import ols

    table = rows_of(treated=[[4, 8], [6, 2]], control=[[6, 3], [3, 3]])
    fit = ols("success ~ x * arm", table.assign(success=(table.y == "c1") * 1.0)).fit()
    assert root(table, "significance").gain == pytest.approx(fit.tvalues.iloc[-1] ** 2)


def test_kl_gain_is_zero_where_the_arms_agree_in_every_branch():
    assert root(rows_of(treated=[[8, 2], [3, 7]], control=[[16, 4], [6, 14]]), smoothing=0).gain == pytest.approx(0)


def test_kl_gain_is_zero_for_a_split_that_is_independent_of_the_outcome():
    assert root(rows_of(treated=[[2, 8], [6, 24]], control=[[7, 3], [7, 3]]), smoothing=0).gain == pytest.approx(0)


def test_kl_gain_is_never_negative_for_a_split_that_is_independent_of_the_arm():
    rng = np.random.default_rng(0)
    for _ in range(25):
        sizes = rng.integers(4, 15, size=3)
        treated, control = rng.integers(1, sizes), rng.integers(1, 2 * sizes)
        table = rows_of(treated=np.c_[treated, sizes - treated], control=np.c_[control, 2 * sizes - control])
        assert root(table, smoothing=0).gain >= -1e-12


def test_simpsons_paradox_makes_the_gain_negative_and_the_split_is_not_made():
    found = root(rows_of(treated=[[2, 16], [1, 1]], control=[[1, 2], [15, 2]]), smoothing=0)
    assert found.is_leaf
    assert found.gain < -1


def test_with_no_control_the_kl_gain_is_the_entropy_gain():
    counts = np.array([[9, 2, 4], [1, 7, 3], [2, 2, 11]])
    expected = entropy(counts.sum(axis=0), base=2) - counts.sum(axis=1) / counts.sum() @ entropy(counts.T, base=2)
    assert root(rows_of(treated=counts), smoothing=0, classical=True).gain == pytest.approx(expected)


@pytest.mark.parametrize(("ours", "theirs"), [("kl", "entropy"), ("euclidean", "gini")])
def test_with_no_control_it_is_scikit_learns_tree(ours, theirs):
    rng = np.random.default_rng(0)
    X = rng.integers(20, size=(1500, 3)).astype(float)
    y = np.array(["a", "b", "c"])[(X[:, 0] + X[:, 1] + rng.normal(0, 6, 1500) > 20) * (1 + (X[:, 2] > 7))]
    size = {"max_depth": 3, "min_samples_leaf": 30}
    tree = wn.UpliftTree(ours, classical=True, smoothing=0, honest=False, prune=None, **size).fit(X, y)
    np.testing.assert_allclose(
        tree.predict_proba(X), DecisionTreeClassifier(criterion=theirs, **size).fit(X, y).predict_proba(X)
    )


def test_the_ratio_penalizes_many_branches():
    table = rows_of(treated=[[31, 9], [29, 11], [9, 31], [11, 29]] * 2, control=[[20, 20]] * 8)
    table["halves"] = table.x.isin(["b0", "b1", "b4", "b5"]).map({True: "low", False: "high"})
    assert root(table, smoothing=0).feature == "x"
    assert root(table, smoothing=0, gain_ratio=True).feature == "halves"


def test_the_ratio_penalizes_a_split_that_depends_on_the_arm():
    even = root(rows_of(treated=[[30, 10], [10, 30]], control=[[20, 20], [20, 20]]), smoothing=0)
    uneven = root(rows_of(treated=[[54, 18], [2, 6]], control=[[4, 4], [36, 36]]), smoothing=0)
    assert uneven.gain / uneven.ratio > 2 * even.gain / even.ratio


@pytest.mark.parametrize("criterion", [*CRITERIA, "ddp", "significance", "variance"])
@pytest.mark.parametrize("smoothing", [0, 1])
def test_pure_nodes_have_finite_gains_and_the_obvious_split_wins(criterion, smoothing):
    table = rows_of(treated=[[0, 20], [20, 0]], control=[[20, 0], [20, 0]]).assign(other=np.arange(80) % 2)
    nodes = stump(table, criterion, smoothing=smoothing, max_depth=3).nodes()
    assert nodes.feature[0] == "x"
    assert np.isfinite(nodes[["gain", "ratio", "uplift"]]).all(axis=None)
