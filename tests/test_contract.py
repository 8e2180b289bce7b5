"""What every uplift estimator promises."""

import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import sklearn
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from tables import ab_table, mixed_experiment, step_experiment

import winnable as wn

META_LEARNERS = ["TwoModel", "ClassTransformation", "SLearner", "XLearner", "RLearner", "DRLearner"]
ESTIMATORS = ["AutoUplift", "UpliftTree", "UpliftForest", "UpliftBoosting", "UpliftSVM", *META_LEARNERS]
SEGMENTS = pd.DataFrame({"segment": ["A", "B"]})

every_estimator = pytest.mark.parametrize("name", ESTIMATORS)


def make(name, **settings):
    model = getattr(wn, name)(random_state=0)
    quick = {"n_estimators": 40} if name == "UpliftForest" else {}
    return model.set_params(**quick | {key: value for key, value in settings.items() if key in model.get_params()})


@pytest.fixture(scope="module")
def table():
    return mixed_experiment(900)


@pytest.fixture(scope="module", params=ESTIMATORS)
def fitted(request, table):
    return make(request.param, control="none", n_jobs=1).fit(table, "y", treatment="arm")


def refit(model, table, **settings):
    return clone(model).set_params(**settings).fit(table, "y", treatment="arm")


def test_predictions_have_a_column_a_treatment(fitted, table):
    assert list(fitted.treatments_) == ["call", "mail"]
    assert fitted.predict(table).shape == (len(table), 2)
    assert fitted.predict(table.head(0)).shape == (0, 2)
    assert list(fitted.feature_names_in_) == ["age", "plan", "joined", "member"]


def test_columns_are_matched_by_name_and_one_row_scores_as_in_a_batch(fitted, table):
    expected = fitted.predict(table)
    features = table.drop(columns=["arm", "y"])
    assert np.array_equal(fitted.predict(features.iloc[:, ::-1].assign(extra="text")), expected)
    assert fitted.predict(features.iloc[[7]])[0] == pytest.approx(expected[7], abs=1e-12)
    with pytest.raises(ValueError, match="no column 'age'"):
        fitted.predict(features.drop(columns="age"))


@pytest.mark.parametrize("convert", [pl.from_pandas, pa.table])
def test_polars_and_arrow_score_as_pandas_does(fitted, table, convert):
    assert np.array_equal(fitted.predict(convert(table)), fitted.predict(table))


def test_new_categories_and_blanks_are_scored_and_counted(fitted, table):
    new = table.head(5).assign(plan=["new", "new", "basic", "basic", "basic"], member=[None, True, True, True, True])
    with pytest.warns(wn.WinnableWarning, match="2 rows with a new category in 'plan'; 1 row with a blank in 'member'"):
        assert np.isfinite(fitted.predict(new)).all()


def test_far_outside_the_range_a_chance_stays_a_chance(fitted, table):
    assert np.abs(fitted.predict(table.assign(age=(table["age"] - 45) * 1e6))).max() <= 1


def test_threads_the_names_of_arms_and_the_order_of_categories_change_nothing(fitted, table):
    other = table.assign(
        arm=table["arm"].map({"none": "z", "call": "A", "mail": "B"}),
        plan=pd.Categorical(table["plan"], categories=["unused", "plus", "basic", "gold"]),
    )
    threads = {"n_jobs": 3} if "n_jobs" in fitted.get_params() else {}
    assert np.array_equal(refit(fitted, other, control="z", **threads).predict(table), fitted.predict(table))


def test_rows_of_weight_zero_change_nothing(fitted, table):
    junk = table.head(50).assign(plan="junk", age=1e9, y=1)
    weight = np.repeat([0.0, 1.0], [50, len(table)])
    model = clone(fitted).fit(pd.concat([junk, table]), "y", treatment="arm", sample_weight=weight)
    ones = clone(fitted).fit(table, "y", treatment="arm", sample_weight=weight[50:])
    assert np.array_equal(model.predict(table), ones.predict(table))


def test_it_pickles_and_a_saved_copy_is_whole(fitted, table, tmp_path):
    fitted.save(tmp_path / "model.winnable")
    for copy in (pickle.loads(pickle.dumps(fitted)), wn.load(tmp_path / "model.winnable")):
        assert vars(copy).keys() == vars(fitted).keys()
        assert copy.get_params() == fitted.get_params()
        assert np.array_equal(copy.predict(table), fitted.predict(table))
        assert copy.score(table, table["y"]) == fitted.score(table, table["y"])


def test_score_is_the_mean_auuc(fitted):
    new = mixed_experiment(900, seed=1)
    uplift = fitted.predict(new)
    areas = [
        wn.auuc_score(new["y"][rows], uplift[rows, index], treatment=new["arm"][rows], control="none")
        for index, label in enumerate(fitted.treatments_)
        for rows in [new["arm"].isin([label, "none"]).to_numpy()]
    ]
    assert fitted.score(new, new["y"]) == pytest.approx(np.mean(areas))


def test_a_saved_model_scores_the_same_in_a_new_process(table, tmp_path):
    model = make("UpliftForest", control="none").fit(table, "y", treatment="arm")
    model.save(tmp_path / "model.winnable")
    table.to_parquet(tmp_path / "rows.parquet")
    program = (
        "import numpy, pandas, winnable;"
        "numpy.save('scores', winnable.load('model.winnable').predict(pandas.read_parquet('rows.parquet')))"
    )
    subprocess.run([sys.executable, "-c", program], cwd=tmp_path, check=True)
    assert np.array_equal(np.load(tmp_path / "scores.npy"), model.predict(table))


@every_estimator
@pytest.mark.parametrize("larger", [0, 1])
def test_both_effects_are_recovered_with_unequal_arms_and_a_blank_segment(name, larger):
    table = ab_table(3)
    table = pd.concat([table, *[table[table["arm"] == larger]] * 3], ignore_index=True).replace(
        {"segment": {"B": None}}
    )
    uplift = make(name).fit(table, "y", treatment="arm").predict(pd.DataFrame({"segment": ["A", None]}))
    assert uplift == pytest.approx([0.2, -0.4], abs=0.06)


@every_estimator
def test_weights_act_as_repeats(name):
    table = ab_table(5).assign(constant=1)
    weight = np.where(table["segment"] == "A", 3, 1)
    model = make(name).fit(table[["constant"]], table["y"], treatment=table["arm"], sample_weight=weight)
    assert model.predict(table[["constant"]].head(1)) == pytest.approx([0.05], abs=0.025)


@every_estimator
def test_a_constant_effect_on_a_rare_outcome_with_nine_in_ten_treated(name):
    rng = np.random.default_rng(0)
    X, arm = rng.normal(size=(20_000, 3)), rng.random(20_000) < 0.9
    y = rng.random(20_000) < 0.03 + 0.05 * arm
    assert make(name).fit(X, y, treatment=arm).predict(X).mean() == pytest.approx(0.05, abs=0.01)


@every_estimator
@pytest.mark.parametrize("given", [True, False])
def test_confounding_stops_the_fit_until_it_is_corrected_for(name, given):
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"loyal": rng.integers(2, size=4_000), "noise": rng.normal(size=4_000)})
    chance = 0.2 + 0.6 * X["loyal"].to_numpy()
    arm = rng.random(4_000) < chance
    y = 2 * X["loyal"] + 0.5 * arm + rng.normal(size=4_000)
    with pytest.raises(wn.AssignmentError, match="loyal"):
        make(name).fit(X, y, treatment=arm)
    model = make(name, assignment="check" if given else "observational")
    model.fit(X, y, treatment=arm, propensity=chance if given else None)
    assert model.predict(X).mean() == pytest.approx(0.5, abs=0.15)


@every_estimator
def test_a_region_without_controls_is_counted_and_scored(name):
    X, y, arm, _ = step_experiment(2_000)
    arm[X["x2"] > 1] = 1
    with pytest.warns(wn.WinnableWarning, match="no overlap"):
        model = make(name, assignment="observational").fit(X, y, treatment=arm)
    assert model.rows_without_overlap_ == pytest.approx(np.sum(X["x2"] > 1), rel=0.25)
    assert np.isfinite(model.predict(X)).all()


@every_estimator
def test_forty_rows_with_one_success_give_a_finite_model(name):
    X = np.random.default_rng(0).normal(size=(40, 1))
    uplift = make(name).fit(X, np.arange(40) == 3, treatment=np.arange(40) % 2).predict(X)
    assert np.abs(uplift).mean() < 0.25


@every_estimator
def test_an_unfitted_model_says_so_and_a_failed_refit_leaves_the_old_one(name):
    model = make(name)
    with pytest.raises(NotFittedError):
        model.predict(SEGMENTS)
    before = model.fit(ab_table(), "y", treatment="arm").predict(SEGMENTS)
    with pytest.raises(ValueError, match="Nobody was treated"):
        model.fit(ab_table().assign(arm=0), "y", treatment="arm")
    assert np.array_equal(model.predict(SEGMENTS), before)


def test_a_refit_forgets_how_the_earlier_fit_tested():
    model = wn.analyze(ab_table(), treatment="arm", outcome="y", model="tree").model
    assert hasattr(model, "track_record_")
    assert not hasattr(model.fit(ab_table(seed=1), "y", treatment="arm"), "track_record_")


CHANGES = {
    "UpliftForest": (
        {"criterion": "kl"},
        {"n_estimators": 30, "criterion": "chi2", "max_depth": 1, "min_samples_leaf": 5, "min_samples_arm": 40,
         "max_features": 1, "max_samples": 0.8, "honest": False, "center": False, "calibrate": False,
         "gain_ratio": True, "smoothing": 30.0},
    ),
    **{name: ({}, {"estimator": LogisticRegression()}) for name in META_LEARNERS[:2]},
    **{name: ({}, {"estimator": Ridge()}) for name in META_LEARNERS[2:]},
}  # fmt: skip


@every_estimator
def test_each_argument_changes_the_model_and_survives_a_clone(name):
    X, y, arm, _ = step_experiment(1_000)
    base, changes = CHANGES.get(name, ({}, {}))
    model = make(name, **base)
    before = clone(model).fit(X, y, treatment=arm).predict(X)
    for parameter, value in (changes | {"control": 1, "positive": 0, "assignment": "observational"}).items():
        changed = clone(clone(model).set_params(**{parameter: value}))
        assert repr(changed.get_params()[parameter]) == repr(value)
        if parameter == "assignment":
            changed.fit(X.assign(x3=X["x3"] + arm), y, treatment=arm)
        else:
            changed.fit(X, y, treatment=arm)
        assert not np.allclose(changed.predict(X), before), parameter


@every_estimator
def test_a_column_that_restates_the_outcome_needs_vouching_for(name):
    table = ab_table().assign(revenue=lambda rows: rows["y"] * 80)
    with pytest.raises(wn.LeakError, match="revenue"):
        make(name, assignment="random").fit(table, "y", treatment="arm")
    assert make(name, assignment="random", vouch=["revenue"]).fit(table, "y", treatment="arm").n_features_in_ == 2


def test_a_search_works_with_a_named_treatment():
    table, folds = ab_table(2), KFold(3)
    X, y = table.drop(columns="y"), table["y"]
    search = GridSearchCV(make("UpliftForest"), {"max_depth": [0, 2]}, cv=folds).fit(X, y, treatment="arm")
    assert search.best_params_ == {"max_depth": 2}
    assert search.predict(SEGMENTS) == pytest.approx([0.2, -0.4], abs=0.06)


@pytest.mark.parametrize("name", ["UpliftForest", "TwoModel"])
def test_an_encoder_and_a_model_in_a_search_score_as_a_hand_written_loop(name):
    table, folds = ab_table(2), KFold(3)
    X, y, arm = table[["segment"]], table["y"], table["arm"].to_numpy()
    pipeline = make_pipeline(OneHotEncoder(), make(name))
    with sklearn.config_context(enable_metadata_routing=True):
        search = GridSearchCV(pipeline, {f"{name.lower()}__random_state": [0]}, cv=folds).fit(X, y, treatment=arm)
    coded = OneHotEncoder(sparse_output=False).fit_transform(X)
    for index, (train, test) in enumerate(folds.split(X)):
        uplift = make(name).fit(coded[train], y[train], treatment=arm[train]).predict(coded[test])
        expected = wn.auuc_score(y[test], uplift, treatment=arm[test])
        assert search.cv_results_[f"split{index}_test_score"][0] == pytest.approx(expected)


def test_score_asks_again_for_propensities_that_were_given_as_values():
    table = ab_table()
    model = make("UpliftTree").fit(table, "y", treatment="arm", propensity=np.full(400, 0.5))
    with pytest.raises(ValueError, match="Pass propensity="):
        model.score(table, table["y"])
