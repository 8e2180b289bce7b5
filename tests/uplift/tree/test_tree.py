import re

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from sklearn.base import clone
from tables import ab_table, step_experiment

import winnable as wn

ON_EVERY_ROW = {"honest": False, "prune": None}


@pytest.fixture(scope="module")
def regions():
    """Four regions with effects of their own, under two treatments."""
    rng = np.random.default_rng(0)
    effect = {"north": 0.4, "$outh$": -0.3, "east": 0.0, "west": 0.2}
    table = pd.DataFrame({"region": rng.choice(list(effect), 12_000), "age": rng.integers(18, 80, 12_000)})
    table["arm"] = rng.choice(["none", "call", "mail"], 12_000)
    table["y"] = rng.random(12_000) < 0.4 + table.region.map(effect) * (table.arm == "call")
    return table


@pytest.fixture(scope="module")
def multiway(regions):
    return wn.UpliftTree(multiway=True, control="none", random_state=0).fit(regions, "y", treatment="arm")


def test_a_multiway_split_is_one_node(multiway, regions):
    nodes = multiway.nodes()
    assert nodes.parent.tolist() == [-1, 0, 0, 0, 0]
    assert nodes.depth.tolist() == [0, 1, 1, 1, 1]
    assert nodes.rows[1:].sum() == nodes.rows[0] == nodes.loc[0, ["rows_none", "rows_call", "rows_mail"]].sum()
    by_condition = nodes.set_index("condition")[["uplift_call", "uplift_mail"]]
    np.testing.assert_array_equal(multiway.predict(regions), by_condition.loc["region is '" + regions.region + "'"])
    assert multiway.feature_importances_.tolist() == [1, 0]


def test_rules_and_plot_show_every_leaf(multiway):
    leaves = multiway.nodes().query("is_leaf")
    ax = multiway.plot(Figure().subplots())
    ax.figure.draw_without_rendering()
    for shown in (multiway.rules(), "\n".join(text.get_text() for text in ax.texts)):
        for leaf in leaves.itertuples():
            assert leaf.condition in shown
            assert f"{leaf.rows_none:,} control, {leaf.rows_call:,} call" in shown
    assert not any(text.get_parse_math() for text in ax.texts)


def test_a_large_tree_is_drawn_as_deep_as_is_legible():
    X, y, arm, _ = step_experiment(6000)
    model = wn.UpliftTree("variance", max_depth=None, min_samples_leaf=10, **ON_EVERY_ROW).fit(X, y, treatment=arm)
    assert any("splits further" in text.get_text() for text in model.plot(Figure().subplots()).texts)
    with pytest.raises(wn.InputError, match="too many to draw"):
        model.plot(max_depth=100)


def test_each_rule_picks_out_its_nodes_rows():
    X, y, arm, _ = step_experiment(2000)
    X = (X * 10).round().mask(np.random.default_rng(0).random(X.shape) < 0.1)
    nodes = wn.UpliftTree(min_samples_leaf=40, **ON_EVERY_ROW).fit(X, y, treatment=arm).nodes()
    assert len(nodes) > 15
    for node in nodes[1:].itertuples():
        query = re.sub(r"(x\d)([^x]*?) or blank", r"\1\2 or \1.isna()", node.rule)
        rows = X.eval(query.replace(" is blank", ".isna()").replace(" is not blank", ".notna()")).to_numpy()
        assert rows.sum() == node.rows
        assert node.uplift == pytest.approx(y[rows & (arm == 1)].mean() - y[rows & (arm == 0)].mean())


def test_dates_read_as_dates():
    table = ab_table()
    table["segment"] = pd.to_datetime(table.segment.map({"A": "2024-03-01", "B": "2024-03-02"}))
    nodes = wn.UpliftTree(**ON_EVERY_ROW).fit(table, "y", treatment="arm").nodes()
    assert nodes.condition.tolist() == ["everyone", "segment <= 2024-03-01", "segment > 2024-03-01"]


def test_figures_from_the_rows_that_chose_are_not_evidence():
    model = wn.UpliftTree(**ON_EVERY_ROW).fit(ab_table(), "y", treatment="arm")
    assert not model.nodes().is_evidence.any()
    assert model.nodes().lower.isna().all()
    assert "Not evidence" in model.rules()


@pytest.mark.parametrize("rows_a_unit", [1, 5])
def test_intervals_cover_in_leaves_that_were_chosen_on_noise(rows_a_unit):
    covered = []
    for seed in range(60):
        rng = np.random.default_rng(seed)
        unit = np.repeat(np.arange(600), rows_a_unit)
        X, arm = rng.normal(size=(600, 4))[unit], (rng.random(600) < 0.65)[unit]
        y = rng.normal(size=600)[unit] + 0.3 * rng.normal(size=len(unit)) + 0.5 * arm
        model = wn.UpliftTree(prune=None, min_samples_leaf=25 * rows_a_unit, assignment="random", random_state=seed)
        leaves = model.fit(X, y, treatment=arm, unit=unit if rows_a_unit > 1 else None).nodes()
        leaves = leaves[leaves.is_leaf & leaves.is_evidence]
        covered += ((leaves.lower <= 0.5) & (leaves.upper >= 0.5)).tolist()
    assert len(covered) > 400
    assert 0.93 <= np.mean(covered) <= 0.985


def test_a_leaf_that_lacks_an_arm_takes_its_parents_uplift():
    X, y, arm, _ = step_experiment(600)
    model = wn.UpliftTree("variance", prune=None, min_samples_leaf=2, max_depth=None, random_state=0)
    nodes = model.fit(X, y, treatment=arm).nodes()
    lacking = nodes[(nodes.rows_0 == 0) | (nodes.rows_1 == 0)]
    assert len(lacking)
    assert not lacking.is_evidence.any()
    assert lacking.uplift.tolist() == nodes.uplift[lacking.parent].tolist()


@pytest.mark.parametrize("b_label", ["B", None])
def test_both_effects_are_exact_on_every_row(b_label):
    table = ab_table()
    truth, weight = np.where(table.segment == "A", 0.2, -0.4), np.where(table.segment == "A", 3, 1)
    table["segment"] = table.segment.where(table.segment == "A", b_label)
    model = wn.UpliftTree(honest=False, random_state=0).fit(table, "y", treatment="arm", sample_weight=weight)
    np.testing.assert_allclose(model.predict(table), truth)
    assert model.nodes().uplift[0] == pytest.approx(0.05)


def test_a_rare_outcome_with_a_small_control():
    rng = np.random.default_rng(0)
    X, arm = rng.normal(size=(40_000, 4)), rng.random(40_000) < 0.9
    model = wn.UpliftTree(random_state=0).fit(X, rng.random(40_000) < 0.03 + 0.05 * arm, treatment=arm)
    assert model.predict(X).mean() == pytest.approx(0.05, abs=0.01)


@pytest.mark.parametrize("scale", [1e-9, 1e9])
def test_amounts_of_any_size(scale):
    table = ab_table(3)
    table["y"] = (table.y + 100.0) * scale
    nodes = wn.UpliftTree(random_state=0).fit(table, "y", treatment="arm").nodes()
    assert sorted(nodes.uplift[1:] / scale) == pytest.approx([-0.4, 0.2], abs=0.07)
    assert (nodes.lower < nodes.uplift).all() and (nodes.uplift < nodes.upper).all()


def test_several_classes_with_no_success_label():
    table = ab_table(4)
    table["y"] = np.where(table.y == 1, "buy", np.where(table.index % 2, "wait", "leave"))
    model = wn.UpliftTree(random_state=0).fit(table, "y", treatment="arm")
    uplift = model.predict_class_uplift(pd.DataFrame({"segment": ["A", "B"]}))
    np.testing.assert_allclose(uplift, [[0.2, -0.1, -0.1], [-0.4, 0.2, 0.2]], atol=0.09)
    assert sorted(model.nodes().uplift_wait[1:]) == pytest.approx(uplift[:, 2])


def test_swapping_the_arms_flips_the_sign():
    X, y, arm, _ = step_experiment(4000)
    one, other = (wn.UpliftTree(control=label, random_state=0).fit(X, y, treatment=arm) for label in (0, 1))
    assert len(one.nodes()) > 1
    np.testing.assert_allclose(one.predict(X), -other.predict(X))


@pytest.mark.parametrize(
    "change",
    [
        {"criterion": "chi2"},
        {"gain_ratio": True},
        {"smoothing": 20},
        {"multiway": True},
        {"prune": "sign"},
        {"max_depth": 1},
        {"min_samples_leaf": 900},
        {"min_samples_arm": 300},
        {"honest": False},
        {"random_state": 1},
    ],
    ids=str,
)
def test_each_setting_changes_the_model(regions, change):
    base = wn.UpliftTree(prune=None, max_depth=4, control="none", random_state=0)
    changed = clone(clone(base).set_params(**change))
    before, after = (model.fit(regions, "y", treatment="arm").predict(regions) for model in (base, changed))
    assert not np.allclose(before, after)


@pytest.mark.parametrize("setting", ["criterion", "prune", "honest", "multiway", "classical", "min_samples_arm"])
def test_a_bad_setting_is_named(setting):
    with pytest.raises(wn.InputError, match=setting):
        wn.UpliftTree(**{setting: "what"}).fit(ab_table(), "y", treatment="arm")


def test_a_multiway_split_on_thousands_of_categories():
    rng = np.random.default_rng(0)
    code = np.where(rng.random(20_000) < 0.5, rng.integers(2, size=20_000), rng.integers(2, 4000, size=20_000))
    table = pd.DataFrame({"shop": code.astype(str), "arm": rng.integers(2, size=20_000)})
    truth = np.select([code == 0, code == 1], [0.3, -0.3], 0.0)
    with pytest.warns(wn.WinnableWarning, match="count as one"):
        model = wn.UpliftTree(multiway=True, random_state=0)
        model.fit(table, rng.random(20_000) < 0.5 + truth * table.arm, treatment="arm")
    assert {"shop is '0'", "shop is '1'"} < set(model.nodes().condition)
    assert model.nodes().is_leaf.sum() == 4
    np.testing.assert_allclose(model.predict(table), truth, atol=0.05)


def test_an_empty_control_has_to_be_asked_for():
    treated = ab_table(4).query("arm == 1")
    with pytest.raises(wn.InputError, match="control"):
        wn.UpliftTree().fit(treated, "y", treatment="arm")
    with pytest.raises(wn.InputError, match="single group"):
        wn.UpliftTree(classical=True).fit(ab_table(), "y", treatment="arm")
    model = wn.UpliftTree(classical=True, random_state=0).fit(treated, "y", treatment="arm")
    new = pd.DataFrame({"segment": ["A", "B"]})
    np.testing.assert_allclose(model.predict_proba(new), [[0.7, 0.3], [0.9, 0.1]], atol=0.04)
    np.testing.assert_array_equal(model.predict(new), model.predict_proba(new)[:, 1])
    assert "Chance of y" in model.rules()
    with pytest.raises(wn.InputError, match="predict_proba"):
        model.predict_class_uplift(new)
    with pytest.raises(wn.InputError, match="no uplift"):
        wn.to_sql(model, "customers")


def test_a_classical_trees_interval_is_wilsons():
    from statsmodels.stats.proportion import proportion_confint

    nodes = wn.UpliftTree(classical=True, random_state=0).fit(ab_table(2).drop(columns="arm"), "y").nodes()
    expected = proportion_confint(nodes.chance * nodes.rows, nodes.rows, method="wilson")
    np.testing.assert_allclose(nodes[["lower", "upper"]].T, expected)


def test_a_saved_tree_reads_the_same(multiway, tmp_path):
    multiway.save(tmp_path / "tree.winnable")
    pd.testing.assert_frame_equal(wn.load(tmp_path / "tree.winnable").nodes(), multiway.nodes())


@pytest.mark.parametrize("settings", [{}, {"prune": "sign", "min_samples_leaf": 1}, {"multiway": True, "smoothing": 0}])
@pytest.mark.parametrize("rows", [10, 24])
def test_the_smallest_experiments_give_finite_answers(rows, settings):
    for seed in range(5):
        rng = np.random.default_rng(seed)
        table = pd.DataFrame({"x": rng.normal(size=rows), "kind": rng.choice(list("abc"), rows), "empty": np.nan})
        model = wn.UpliftTree(assignment="random", vouch=list(table), random_state=seed, **settings)
        model.fit(
            table, rng.permutation(rows) < 3, treatment=np.arange(rows) % 2, unit=np.arange(rows) if seed else None
        )
        assert np.isfinite(model.predict(table)).all()
        assert np.isfinite(model.nodes()[["gain", "ratio"]]).all(axis=None)


def test_propensities_undo_a_confounded_assignment():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(20_000, 1))
    propensity = np.where(x[:, 0] > 0, 0.8, 0.3)
    arm = rng.random(20_000) < propensity
    y = 3.0 * (x[:, 0] > 0) + arm + rng.normal(size=20_000)
    model = wn.UpliftTree(random_state=0).fit(x, y, treatment=arm, propensity=propensity)
    assert np.abs(model.predict(x) - 1).mean() < 0.1
