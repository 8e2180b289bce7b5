import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from partitions import in_partitions, sorted_by
from tables import mixed_experiment, step_experiment

import winnable as wn
from winnable.engine import levelwise
from winnable.partitions import experiments
from winnable.uplift.auto import estimator as auto_estimator
from winnable.uplift.forest import growing


def step_table(rows, **settings):
    X, y, arm, truth = step_experiment(rows, **settings)
    table = sorted_by(X.assign(y=y, arm=arm, truth=truth), "arm")
    return table.drop(columns="truth"), table["truth"].to_numpy()


def error(model, table, truth):
    return np.sqrt(np.mean((model.predict(table) - truth) ** 2))


@pytest.fixture
def small_samples(monkeypatch):
    monkeypatch.setattr(experiments, "SAMPLE_ROWS", 5_000)
    monkeypatch.setattr(auto_estimator, "MOST_ROWS_TO_CHOOSE", 3_000)


@pytest.fixture(autouse=True)
def _from_sums(monkeypatch):
    """As for rows that are too many to copy to every worker."""
    monkeypatch.setattr(growing, "MOST_COPIED_BYTES", 0)


@pytest.mark.parametrize("settings", [{}, {"criterion": "kl", "honest": False}])
def test_a_forest_on_copied_rows_is_one_machines_to_the_last_bit(settings, monkeypatch):
    monkeypatch.setattr(growing, "MOST_COPIED_BYTES", 2**20)
    table, model = step_table(2_000)[0], wn.UpliftForest(23, random_state=0, **settings)
    expected = model.fit(table, "y", treatment="arm").predict(table)
    np.testing.assert_array_equal(model.fit(in_partitions(table, 9), "y", treatment="arm").predict(table), expected)


def whole_forest(**settings):
    """With every feature at every node, nothing but the order of sums differs from one machine."""
    return wn.UpliftForest(20, max_features=None, random_state=0, **settings)


def test_the_forest_is_one_machines_with_sorted_arms_missing_categories_and_empty_partitions():
    table = sorted_by(mixed_experiment(4_000), "arm", "plan")
    table["weight"] = np.where(table.index < 1_000, 0.0, np.random.default_rng(0).uniform(0.5, 2, len(table)))
    table["plan"] = table["plan"].astype(object)
    roles = {"treatment": "arm", "sample_weight": "weight"}
    settings = {"control": "none", "assignment": "random"}
    alone = whole_forest(**settings).fit(table, "y", **roles)
    spread = whole_forest(**settings).fit(in_partitions(table), "y", **roles)
    assert (spread.schema_, spread.arms_, spread.outcome_) == (alone.schema_, alone.arms_, alone.outcome_)
    assert spread.role_columns_ == alone.role_columns_
    np.testing.assert_allclose(spread.predict(table), alone.predict(table), atol=1e-9)
    np.testing.assert_allclose(spread.feature_importances_, alone.feature_importances_, atol=1e-9)
    for lazy, end in zip(spread.predict_interval(in_partitions(table)), alone.predict_interval(table), strict=True):
        assert list(lazy.columns) == ["uplift_call", "uplift_mail"]
        np.testing.assert_allclose(lazy.compute(), end, atol=1e-9)


@pytest.mark.parametrize("outcome", ["amount", "classes"])
def test_other_outcomes_and_series_for_roles_give_one_machines_forest(outcome):
    table, truth = step_table(3_000)
    noise = np.random.default_rng(1).normal(size=len(table))
    amount = 1e6 + table["arm"] * truth * 5 + noise
    table["y"] = amount if outcome == "amount" else np.select([noise > 1, table["y"] == 1], ["left", "bought"], "none")
    table["chance"] = np.where(table["x2"] > 0, 0.45, 0.55)

    def fit(rows):
        model = whole_forest(positive="bought" if outcome == "classes" else None, assignment="random")
        return model.fit(rows[["x0", "x1", "x2"]], rows["y"], treatment=rows["arm"], propensity=rows["chance"])

    np.testing.assert_allclose(fit(in_partitions(table)).predict(table), fit(table).predict(table), atol=1e-7)


def test_neither_the_partitions_nor_the_size_of_a_round_change_the_forest(monkeypatch, small_samples):
    table, _ = step_table(8_000)
    model = wn.UpliftForest(4, max_features=2, random_state=0)
    expected = model.fit(in_partitions(table, 2), "y", treatment="arm").predict(table)
    monkeypatch.setattr(levelwise, "ROUND_BYTES", 200_000)
    np.testing.assert_allclose(
        model.fit(in_partitions(table, 9), "y", treatment="arm").predict(table), expected, atol=1e-9
    )


def test_a_node_draws_more_features_when_its_own_are_constant():
    table, _ = step_table(2_000)
    table[["x1", "x2", "x3"]] = 1.0
    model = wn.UpliftForest(8, max_features=1, max_depth=1, random_state=0).fit(
        in_partitions(table), "y", treatment="arm"
    )
    assert np.diff(model.model_.trees.starts).tolist() == [3] * 8


def test_a_unit_is_drawn_whole_though_its_rows_lie_in_several_partitions():
    units, _ = step_table(400)
    table = pd.concat([units.assign(shop=[f"s{index}" for index in units.index])] * 7, ignore_index=True)
    model = wn.UpliftForest(6, random_state=0).fit(in_partitions(table), "y", treatment="arm", unit="shop")
    np.testing.assert_allclose(model.model_.trees.cover % 7, 0)


@pytest.mark.parametrize(
    "model",
    [wn.UpliftForest(40, random_state=0), wn.UpliftBoosting(learning_rate=0.15, n_iter_no_change=10, random_state=0)],
    ids=["forest", "boosting"],
)
def test_with_a_small_sample_the_error_is_still_near_one_machines(model, small_samples):
    table, truth = step_table(40_000, treated_share=0.7)
    alone = error(model.fit(table, "y", treatment="arm"), table, truth)
    assert error(model.fit(in_partitions(table, 2), "y", treatment="arm"), table, truth) < 1.1 * alone


@pytest.mark.parametrize(("depth", "round_bytes"), [(3, 2**23), (None, 2**17)])
def test_the_booster_without_chance_in_it_is_one_machines(depth, round_bytes, monkeypatch):
    monkeypatch.setattr(levelwise, "ROUND_BYTES", round_bytes)
    table = sorted_by(mixed_experiment(3_000), "arm")
    model = wn.UpliftBoosting(8, max_depth=depth, subsample=1.0, early_stopping=False, control="none", random_state=0)
    expected = model.fit(table, "y", treatment="arm").predict(table)
    np.testing.assert_allclose(
        model.fit(in_partitions(table), "y", treatment="arm").predict(table), expected, atol=1e-5
    )


def test_the_booster_stops_early_on_noise():
    table, _ = step_table(4_000, effect=0.0)
    model = wn.UpliftBoosting(n_iter_no_change=5, random_state=0).fit(in_partitions(table, 2), "y", treatment="arm")
    assert model.n_estimators_[0] <= 10


def test_the_default_model_is_refined_on_all_rows_and_is_an_ordinary_model(small_samples, tmp_path):
    table, truth = step_table(30_002, treated_share=0.85)
    model = wn.AutoUplift(random_state=0).fit(in_partitions(table, 2), "y", treatment="arm")
    alone = wn.AutoUplift(random_state=0).fit(table, "y", treatment="arm")
    pd.testing.assert_frame_equal(model.candidates_, alone.candidates_)
    assert "refined on all 30,002" in model.describe()
    assert error(model, table, truth) < 1.1 * error(alone, table, truth)
    model.save(tmp_path / "model.winnable")
    np.testing.assert_array_equal(wn.load(tmp_path / "model.winnable").predict(table), model.predict(table))
    assert len(wn.uplift_contributions(model, table.head(5)).to_frame()) == 5


@pytest.mark.parametrize("model", [wn.UpliftForest(20), wn.UpliftBoosting(5)], ids=["forest", "boosting"])
def test_observational_data_are_corrected(model, small_samples):
    rng = np.random.default_rng(0)
    x = rng.normal(size=12_000)
    arm = (rng.random(len(x)) < 1 / (1 + np.exp(-x))).astype(int)
    table = sorted_by(pd.DataFrame({"x": x, "arm": arm, "y": x + arm + rng.normal(size=len(x))}), "arm")
    with pytest.raises(wn.AssignmentError, match="'x' predicts the arm"):
        model.fit(in_partitions(table), "y", treatment="arm")
    model.set_params(assignment="observational", random_state=0).fit(in_partitions(table), "y", treatment="arm")
    assert model.predict(table).mean() == pytest.approx(1.0, abs=0.1)


def test_an_imbalance_too_slight_for_the_sample_is_found_in_the_counts_of_all_rows(small_samples):
    table, _ = step_table(100_000)
    table["x3"] += 0.05 * table["arm"]
    wn.UpliftForest(1).fit(table.sample(5_000, random_state=0), "y", treatment="arm")
    with pytest.raises(wn.AssignmentError, match="'x3'"):
        wn.UpliftForest(1).fit(in_partitions(table), "y", treatment="arm")


@pytest.mark.parametrize(
    ("change", "roles", "message"),
    [
        (lambda t: t.assign(arm=t["arm"].where(t.index % 500 > 0)), {}, r"arm \('arm'\) is blank in 4 rows"),
        (lambda t: t.assign(y=t["y"].where(t.index % 100 > 0)), {}, r"outcome \('y'\) is blank in 20 rows"),
        (lambda t: t.assign(arm=t["arm"].map({0: "a", 1: "b"})), {}, "Say which arm is the control"),
        (lambda t: t.assign(arm=(t.index < 3).astype(int)), {}, "too small"),
        (lambda t: t.assign(y=1), {}, "in every row"),
        (lambda t: t.assign(later=t["y"]), {}, "'later' all but restates"),
        (lambda t: t.assign(x1=t["x1"].where(t.index != 1_900, np.inf)), {}, "'x1' is infinite"),
        (lambda t: t.assign(p=np.where(t.index == 1_900, 50, 0.5)), {"propensity": "p"}, "propensity .* is 50"),
        (lambda t: t.assign(p=0.8 - 0.6 * t["arm"]), {"propensity": "p"}, "contradicts the arms"),
        (lambda t: t.assign(w=-1.0), {"sample_weight": "w"}, "negative"),
        (lambda t: t.assign(w=0.0), {"sample_weight": "w"}, "no rows"),
        (lambda t: t, {"sample_weight": np.ones(2_000)}, "sample_weight must be a Dask series"),
        (lambda t: t, {"unit": "shop"}, "no column 'shop'"),
    ],
)
def test_bad_input_is_refused_as_on_one_machine(change, roles, message):
    model = wn.UpliftForest(2)
    with pytest.raises(wn.InputError, match=message):
        model.fit(in_partitions(change(step_table(2_000)[0])), "y", treatment="arm", **roles)
    assert not hasattr(model, "schema_")


def test_series_that_are_divided_otherwise_are_refused():
    table, _ = step_table(600)
    rows = dd.from_pandas(table, npartitions=3)
    with pytest.raises(wn.InputError, match="differ in partitions"):
        wn.UpliftForest(2).fit(rows[["x0"]], rows["y"].repartition(npartitions=2), treatment=rows["arm"])
    with pytest.raises(wn.InputError, match="index of y differs"):
        wn.UpliftForest(2).fit(rows[["x0"]], rows["y"].reset_index(drop=True), treatment=rows["arm"])


def unreadable():
    def read(_):
        raise AssertionError("The rows were computed.")

    return dd.from_map(read, range(2), meta=step_table(10)[0].iloc[:0])


@pytest.mark.parametrize(
    "job",
    [
        lambda rows: wn.UpliftTree().fit(rows, "y", treatment="arm"),
        lambda rows: wn.UpliftSVM().fit(rows, "y", treatment="arm"),
        lambda rows: wn.XLearner().fit(rows, "y", treatment="arm"),
        lambda rows: wn.UpliftForest().fit(step_table(100)[0], rows["y"], treatment="arm"),
        lambda rows: wn.qini_curve(rows["y"], rows["x0"], treatment=rows["arm"]),
        lambda rows: wn.analyze(rows, treatment="arm", outcome="y"),
    ],
)
def test_what_cannot_run_on_dask_says_so_and_reads_no_row(job):
    with pytest.raises(wn.InputError, match="never collected"):
        job(unreadable())


def test_any_model_predicts_lazily_and_keeps_the_index():
    table, _ = step_table(1_000)
    table.index = table.index[::-1]
    model = wn.UpliftTree(random_state=0).fit(table, "y", treatment="arm")
    assert isinstance(model.predict(unreadable()), dd.Series)
    with pytest.raises(wn.InputError, match="no column 'x0'"):
        model.predict(unreadable().drop(columns="x0"))
    expected = pd.Series(model.predict(table), index=table.index, name="uplift")
    pd.testing.assert_series_equal(model.predict(in_partitions(table)).compute(), expected, check_index_type=False)
