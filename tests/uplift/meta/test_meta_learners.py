from functools import partial

import numpy as np
import pandas as pd
import pytest
from sklearn import config_context
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor
from sklearn.impute import SimpleImputer
from sklearn.linear_model import HuberRegressor, Lasso, LinearRegression, LogisticRegression, Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, PolynomialFeatures, StandardScaler
from sklearn.svm import SVC, SVR, LinearSVC
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor
from tables import ab_table, step_experiment

import winnable as wn
from winnable.uplift.meta.adapters import as_regressor

KINDS = [wn.TwoModel, wn.ClassTransformation, wn.SLearner, wn.XLearner, wn.RLearner, wn.DRLearner]
SEGMENTS = pd.DataFrame({"segment": ["A", "B"]})
each_learner = pytest.mark.parametrize("kind", KINDS)


def build(kind, estimator=None, **settings):
    return kind(estimator, **{"assignment": "random", "random_state": 0} | settings)


class CellRates(ClassifierMixin, BaseEstimator):
    """Takes no weights, and has no regressor twin."""

    def fit(self, X, y):
        self.tree_ = DecisionTreeClassifier().fit(X, y)
        return self

    def predict_proba(self, X):
        return self.tree_.predict_proba(X)

    def predict(self, X):
        raise AssertionError("labels must never be used")


class WeightedCellRates(CellRates):
    def fit(self, X, y, sample_weight=None):
        self.tree_ = DecisionTreeClassifier().fit(X, y, sample_weight)
        return self


class CellMeans(RegressorMixin, BaseEstimator):
    def fit(self, X, y):
        self.tree_ = DecisionTreeRegressor().fit(X, y)
        return self

    def predict(self, X):
        return self.tree_.predict(X)


def unequal_ab(larger_arm):
    table = ab_table(2)
    return pd.concat([table, *[table[table["arm"] == larger_arm]] * 3], ignore_index=True)


def by_name(final):
    return make_pipeline(make_column_transformer((OneHotEncoder(), ["segment"])), final)


@each_learner
@pytest.mark.parametrize(
    "estimator",
    [None, LogisticRegression(), WeightedCellRates(), CellRates(), CellMeans(), by_name(LogisticRegression())],
    ids=["default", "logistic", "no twin", "no weights", "regressor", "pipeline"],
)
def test_ab_with_equal_and_unequal_arms(kind, estimator):
    for table in (ab_table(), unequal_ab(0), unequal_ab(1)):
        model = build(kind, estimator).fit(table, "y", treatment="arm")
        assert model.predict(SEGMENTS) == pytest.approx([0.2, -0.4], abs=0.035)


@each_learner
@pytest.mark.parametrize(
    "estimator",
    [KNeighborsClassifier(), make_pipeline(StandardScaler(), KNeighborsClassifier(30))],
    ids=["neighbours", "in a pipeline"],
)
def test_neighbours_that_tie_do_not_follow_the_order_of_rows(kind, estimator):
    for table in (ab_table(), unequal_ab(1)):
        model = build(kind, estimator).fit(table.sort_values(["segment", "arm", "y"]), "y", treatment="arm")
        assert model.predict(SEGMENTS) == pytest.approx([0.2, -0.4], abs=0.01)


@pytest.mark.parametrize("kind", [kind for kind in KINDS if kind is not wn.SLearner])
def test_a_classifier_that_exaggerates_is_scaled_back(kind):
    for table in (ab_table(), unequal_ab(0)):
        model = build(kind, GaussianNB()).fit(table, "y", treatment="arm")
        assert model.predict(SEGMENTS) == pytest.approx([0.2, -0.4], abs=0.01)


@pytest.mark.parametrize("kind", [wn.TwoModel, wn.SLearner, wn.DRLearner])
def test_a_hinge_tells_apart_rates_that_are_all_below_a_half(kind):
    table = ab_table().sort_values(["segment", "arm", "y"])
    model = build(kind, CalibratedClassifierCV(SVC(), cv=3)).fit(table, "y", treatment="arm")
    assert model.predict(SEGMENTS) == pytest.approx([0.2, -0.4], abs=0.05)


def test_a_regressor_of_the_median_is_levelled_for_amounts_and_refused_for_rates():
    rng = np.random.default_rng(0)
    X, arm = rng.normal(size=(2000, 1)), np.arange(2000) % 2
    y = rng.exponential(1 + arm)
    model = build(wn.TwoModel, HuberRegressor()).fit(X, y, treatment=arm)
    assert model.predict(X).mean() == pytest.approx(y[arm == 1].mean() - y[arm == 0].mean(), abs=0.01)
    with pytest.raises(wn.InputError, match="SVR does not fit a mean"):
        build(wn.TwoModel, SVR()).fit(ab_table(), "y", treatment="arm")


@each_learner
def test_the_defaults_shrinkage_vanishes_as_rows_are_added(kind):
    model = build(kind).fit(ab_table(10), "y", treatment="arm")
    assert model.predict(SEGMENTS) == pytest.approx([0.2, -0.4], abs=0.01)


def test_two_p_minus_one_is_the_difference_in_rates():
    rng = np.random.default_rng(0)
    cell, arm = np.arange(600) % 6, (np.arange(600) // 6 % 10 > 0).astype(int)
    y = (rng.random(600) < rng.random((6, 2))[cell, arm]).astype(int)
    rates = pd.Series(y).groupby([cell, arm]).mean().unstack()
    model = build(wn.ClassTransformation, DecisionTreeClassifier()).fit(cell[:, None], y, treatment=arm)
    assert model.predict(np.arange(6)[:, None]) == pytest.approx((rates[1] - rates[0]).to_numpy())
    unweighted = 2 * pd.Series(y == arm).groupby(cell).mean() - 1
    assert np.abs(unweighted - (rates[1] - rates[0])).max() > 0.2


def rare_outcome_mostly_treated():
    """90% treated, and exactly 3% of controls and 8% of the treated succeed, whatever their features."""
    rng, row = np.random.default_rng(0), np.arange(10_000)
    arm = (row >= 1000).astype(int)
    return rng.normal(size=(10_000, 3)), (row % 100 < 3 + 5 * arm).astype(int), arm, rng.normal(size=(5000, 3))


@pytest.mark.parametrize(
    "make",
    [
        *(partial(build, kind, estimator) for kind in KINDS for estimator in (None, LogisticRegression())),
        partial(build, wn.ClassTransformation, KNeighborsClassifier()),
        partial(build, wn.ClassTransformation, RandomForestClassifier(5)),
        partial(build, wn.ClassTransformation, RandomForestRegressor(3, max_features=1)),
        partial(build, wn.DRLearner, KNeighborsClassifier()),
        partial(build, wn.RLearner, KNeighborsClassifier()),
        *(partial(build, wn.RLearner, RandomForestClassifier(2), random_state=seed) for seed in range(3)),
        partial(build, wn.SLearner, Lasso()),
        partial(wn.UpliftSVM, assignment="random", random_state=0),
        partial(wn.UpliftSVM, assignment="random", random_state=0, center=False, kernel="rbf"),
    ],
    ids=lambda make: repr(make())[:70],
)
def test_a_constant_effect_of_five_points_with_a_small_control(make):
    X, y, arm, new = rare_outcome_mostly_treated()
    assert make().fit(X, y, treatment=arm).predict(new).mean() == pytest.approx(0.05, abs=0.01)


@each_learner
@pytest.mark.parametrize("estimator", [None, CellRates()])
def test_weights_count_as_repeats(kind, estimator):
    table = ab_table(2).assign(blind=0.0)
    weight = np.where(table["segment"] == "A", 3, 1)
    model = build(kind, estimator).fit(table[["blind"]], table["y"], treatment=table["arm"], sample_weight=weight)
    assert model.predict(table[:1]) == pytest.approx(0.05, abs=0.02)


@pytest.mark.parametrize(
    "make",
    [*(partial(build, kind, estimator) for kind in KINDS for estimator in (None, Ridge())), wn.UpliftSVM],
    ids=lambda make: repr(make())[:50],
)
def test_propensities_undo_confounding(make):
    rng, row = np.random.default_rng(0), np.arange(6000)
    # Every 20 rows share their feature, and are treated in exactly the stated proportions.
    X, keen = np.linspace(-2, 2, 300)[row // 20, None], row % 20 < 10
    propensity = np.where(keen, 0.8, 0.3)
    arm = (row % 10 + 0.5) / 10 < propensity
    y = 2 * keen + arm * (1 + X[:, 0]) + rng.normal(0, 0.3, 6000)
    model = make().set_params(random_state=0).fit(X, y, treatment=arm, propensity=propensity)
    assert y[arm].mean() - y[~arm].mean() > 1.9
    assert model.predict(X).mean() == pytest.approx(1, abs=0.05)
    assert np.corrcoef(model.predict(X), X[:, 0])[0, 1] > 0.95


def money_experiment(rows=4000):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(
        {
            "income": rng.normal(50_000, 10_000, rows),
            "region": rng.choice(["north", "south"], rows, p=[0.7, 0.3]),
            "joined": pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(400, size=rows), unit="D"),
            "age": np.where(rng.random(rows) < 0.2, np.nan, rng.normal(40, 5, rows)),
        }
    )
    arm = rng.choice(["none", "call", "mail"], rows)
    days = (X["joined"] - pd.Timestamp("2024-01-01")).dt.days
    call, mail = X["income"] / 10_000 - 3 * (X["region"] == "south"), days / 100 + 2 * X["age"].isna()
    y = (arm == "call") * call + (arm == "mail") * mail + rng.normal(0, 0.1, rows)
    return X, y, arm, np.column_stack([call, mail])


@each_learner
@pytest.mark.parametrize("estimator", [LinearRegression(), make_pipeline(StandardScaler(), Ridge())])
def test_coefficients_come_by_name_in_the_columns_units(kind, estimator):
    X, y, arm, _ = money_experiment()
    found = build(kind, estimator, control="none").fit(X, y, treatment=arm).coefficients()
    if kind in (wn.TwoModel, wn.SLearner):
        found = found.sub(found["none"], axis=0)
    assert found.loc[["income", "region=south"], "call"].tolist() == pytest.approx([1e-4, -3], rel=0.15)
    assert found.loc[["joined", "age is blank"], "mail"].tolist() == pytest.approx([0.01, 2], rel=0.15)


@each_learner
def test_the_default_takes_text_dates_blanks_and_several_treatments(kind):
    X, y, arm, truth = money_experiment(3000)
    model = build(kind, control="none").fit(X[:2400], y[:2400], treatment=arm[:2400])
    assert (np.abs(model.predict(X[2400:]) - truth[2400:]).mean(axis=0) < 0.35 * truth.std(axis=0)).all()
    if kind is not wn.SLearner:
        assert model.formula().predict(model.schema_.encode(X)) == pytest.approx(model.predict(X))


def test_two_model_is_two_plain_fits():
    X, y, arm, _ = step_experiment(500)
    X = X * 3 + 1
    model = build(wn.TwoModel, LogisticRegression()).fit(X, y, treatment=arm)
    for code in (0, 1):
        plain = LogisticRegression().fit(X[arm == code], y[arm == code])
        assert model.predict_outcomes(X)[code].to_numpy() == pytest.approx(plain.predict_proba(X)[:, 1])
        assert model.coefficients()[code].tolist() == pytest.approx([*plain.intercept_, *plain.coef_[0]])


@pytest.mark.parametrize(
    "estimator", [None, DecisionTreeRegressor(max_depth=1), make_pipeline(PolynomialFeatures(), Ridge())]
)
def test_a_model_that_is_not_linear_has_no_coefficients(estimator):
    X, y, arm, _ = step_experiment(500)
    with pytest.raises(wn.InputError, match="not linear"):
        build(wn.TwoModel, estimator).fit(X, y, treatment=arm).coefficients()


@each_learner
def test_a_pipeline_that_encodes_gets_the_original_columns(kind):
    X, y, arm, truth = money_experiment()
    encoder = make_column_transformer(
        (OneHotEncoder(), ["region"]),
        (StandardScaler(), ["income"]),
        (SimpleImputer(add_indicator=True), ["age"]),
        (FunctionTransformer(lambda dates: (dates["joined"] - pd.Timestamp("2024")).dt.days.to_frame()), ["joined"]),
    )
    with config_context(enable_metadata_routing=True):
        model = build(kind, make_pipeline(encoder, Ridge()), control="none").fit(X, y, treatment=arm)
    assert np.abs(model.predict(X) - truth).mean() < 0.3
    with pytest.warns(wn.WinnableWarning, match="never seen"):
        novel = model.predict(X[:1].assign(region="west", income=np.nan))
    assert novel == pytest.approx(model.predict(X[:1].assign(region="north", income=X["income"].mean())))


def test_s_learner_refuses_an_estimator_that_could_drop_the_arm():
    search = GridSearchCV(by_name(LogisticRegression()), {"logisticregression__C": [1]})
    with pytest.raises(wn.InputError, match="may drop"):
        build(wn.SLearner, search).fit(ab_table(), "y", treatment="arm")


@each_learner
def test_inner_estimators_are_seeded_and_left_untouched(kind):
    X, y, arm, _ = step_experiment(200)
    forest = RandomForestClassifier(2, max_depth=3)
    first, again, other = (
        build(kind, make_pipeline(StandardScaler(), forest), random_state=seed).fit(X, y, treatment=arm).predict(X)
        for seed in (0, 0, 1)
    )
    assert first.tolist() == again.tolist() != other.tolist()
    assert forest.random_state is None
    assert not hasattr(forest, "estimators_")


@each_learner
@pytest.mark.parametrize("estimator", [None, LogisticRegression(), CellRates()])
@pytest.mark.parametrize("control_successes", [0, 1])
def test_an_arm_or_fold_with_one_class(kind, estimator, control_successes):
    X, arm = np.zeros((80, 1)), np.arange(80) // 40
    y = np.r_[np.arange(40) < control_successes, np.arange(40) < 20]
    model = build(kind, estimator).fit(X, y, treatment=arm)
    assert model.predict(X) == pytest.approx(0.5 - control_successes / 40, abs=0.03)
    if estimator is None and kind is not wn.SLearner:
        assert model.formula().predict(model.schema_.encode(X))[:, 0] == pytest.approx(model.predict(X))


def test_the_effect_can_have_its_own_estimator():
    X, y, arm, _ = step_experiment(2000)
    model = build(wn.DRLearner, effect_estimator=Ridge()).fit(X, y, treatment=arm)
    assert model.coefficients()[1].tolist() == pytest.approx([0.15, 0.12, 0, 0, 0], abs=0.05)


def test_a_deep_forest_is_smoothed_before_it_regresses_uplift():
    X, y, arm, new = rare_outcome_mostly_treated()
    borrowed, as_given = (
        build(wn.RLearner, **{setting: RandomForestClassifier(2)}).fit(X, y, treatment=arm).predict(new)
        for setting in ("estimator", "effect_estimator")
    )
    assert np.abs(borrowed - 0.05).mean() < 0.06
    assert np.abs(as_given - 0.05).mean() > 0.2


def test_a_classifiers_twin_keeps_the_settings_that_carry_over():
    twin = as_regressor(RandomForestClassifier(7, criterion="entropy", min_samples_leaf=9))
    assert twin.get_params() == RandomForestRegressor(7, min_samples_leaf=9).get_params()


def test_class_weights_are_dropped_because_they_distort_probabilities():
    model = build(wn.TwoModel, DecisionTreeClassifier(class_weight="balanced"))
    with pytest.warns(wn.WinnableWarning, match="class_weight"):
        model.fit(ab_table(), "y", treatment="arm")
    assert model.predict(SEGMENTS) == pytest.approx([0.2, -0.4])


@each_learner
def test_a_classifier_without_probabilities_is_refused_with_a_remedy_that_works(kind):
    with pytest.raises(wn.InputError, match=r"LinearSVC has no predict_proba.*CalibratedClassifierCV"):
        build(kind, make_pipeline(StandardScaler(), LinearSVC())).fit(ab_table(), "y", treatment="arm")
    model = build(kind, CalibratedClassifierCV(LinearSVC(), cv=3)).fit(ab_table(3), "y", treatment="arm")
    assert model.predict(SEGMENTS) == pytest.approx([0.2, -0.4], abs=0.05)


@pytest.mark.parametrize(
    ("estimator", "message"),
    [(LogisticRegression(), "is a classifier, but the outcome"), (Ridge, "an instance"), ("ridge", "an instance")],
)
def test_an_unfit_estimator_is_named(estimator, message):
    X, y, arm, _ = money_experiment(100)
    with pytest.raises(wn.InputError, match=message):
        build(wn.TwoModel, estimator, control="none").fit(X, y, treatment=arm)
