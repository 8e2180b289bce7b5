import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.model_selection import GridSearchCV, KFold
from tables import ab_table, step_experiment

import winnable as wn
from winnable.uplift.base import UpliftEstimator


class ColumnAsUplift(UpliftEstimator):
    def __init__(self, column=0, control=None, positive=None, assignment="random", vouch=(), random_state=0):
        self.column, self.control, self.positive = column, control, positive
        self.assignment, self.vouch, self.random_state = assignment, vouch, random_state

    def _fit(self, experiment, seed):
        pass

    def _predict(self, features):
        return np.tanh(np.column_stack(features.columns[self.column :][: len(self.treatments_)]))

    def _check_learned(self):
        pass


def three_arms():
    X, y, arm, _ = step_experiment(900)
    return X, y, np.where(arm, np.where(np.arange(900) % 2, "mail", "call"), "none")


def test_several_treatments():
    X, y, arms = three_arms()
    options, scores = {"treatment": arms, "control": "none"}, X[["x0", "x1"]].to_numpy()
    areas = []
    for column, (label, other) in enumerate([("call", "mail"), ("mail", "call")]):
        rows = arms != other
        alone = wn.uplift_curve(y[rows], scores[rows, column], treatment=arms[rows], control="none")
        assert wn.uplift_curve(y, scores, arm=label, **options).upper == pytest.approx(alone.upper)
        areas.append(alone.area_above_random)
    named = pd.DataFrame({"uplift_mail": X["x1"], "uplift_call": X["x0"]})
    for given in (scores, named, pl.from_pandas(named)):
        assert wn.auuc_score(y, given, **options) == pytest.approx(np.mean(areas))
    for function in (wn.uplift_curve, wn.auuc_score):
        with pytest.raises(wn.InputError, match=r"'call', 'mail'.*arm="):
            function(y, X["x0"], **options)


def test_labels_and_other_kinds_of_vector():
    table = ab_table()
    y, score = pl.Series(np.where(table["y"], "won", "lost")), (table["segment"] == "A").tolist()
    assert wn.auuc_score(y, score, treatment=table["arm"], positive="won") == pytest.approx(0.075)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"score": np.r_[np.nan, np.ones(399)]}, "score.*blank in 1 row"),
        ({"score": np.r_[np.inf, np.ones(399)]}, "infinite in 1 row"),
        ({"score": ["high"] * 400}, "should hold numbers"),
        ({"score": "uplift"}, "Pass its values"),
        ({"score": np.ones(399)}, "differ in length"),
        ({"score": np.ones((400, 3))}, "3 columns"),
        ({"score": pd.Series(1, index=range(399, -1, -1))}, "index of score differs"),
        ({"baseline": pd.Series(1, index=range(1, 401))}, "index of baseline differs"),
        ({"baseline": np.ones((400, 3))}, "baseline has 3 columns"),
        ({"arm": 0}, "no treatment"),
        ({"level": 95}, "level is 95"),
        ({"fold": np.full(400, 0.5)}, "Number the folds"),
        ({"fold": np.arange(400) % 2, "unit": np.arange(400) // 2}, "divides 200 units"),
        ({"fold": ab_table()["arm"]}, "No fold holds both"),
    ],
)
def test_bad_input(change, message):
    table = ab_table()
    with pytest.raises(wn.InputError, match=message):
        wn.uplift_curve(**{"y": table["y"], "score": np.ones(400), "treatment": table["arm"], **change})


def test_a_mistyped_option_is_refused():
    with pytest.raises(TypeError, match="'weights'"):
        wn.average_effect([0, 1], treatment=[0, 1], weights=[1, 1])


@pytest.mark.parametrize(("group", "message"), [(["a", None] * 600, "blank in 600"), (range(1200), "over the limit")])
def test_bad_groups(group, message):
    with pytest.raises(wn.InputError, match=message):
        wn.group_effects([0, 1] * 600, list(group), treatment=[0, 0, 1, 1] * 300)


def test_a_score_that_predicts_the_arm_is_pointed_out():
    X, y, arm, _ = step_experiment(1000)
    with pytest.warns(wn.WinnableWarning, match="not alike.*propensity="):
        wn.uplift_curve(y, X["x0"] + arm, treatment=arm)


def test_a_model_is_scored_by_values_or_by_names():
    X, y, arms = three_arms()
    weight = np.arange(900) % 3
    table = X.assign(arm=arms, weight=weight)
    model = ColumnAsUplift(control="none").fit(table, y, treatment="arm", sample_weight="weight")
    expected = wn.auuc_score(y, model.predict(X), treatment=arms, control="none", sample_weight=weight)
    assert model.score(table, y) == pytest.approx(expected)
    assert model.score(X, y, treatment=arms, sample_weight=weight) == pytest.approx(expected)
    with pytest.raises(wn.InputError, match="nobody in arm 'mail'"):
        model.score(table[arms != "mail"], y[arms != "mail"])


def test_a_model_reads_the_outcome_as_it_did_in_fitting():
    X, y, arm, _ = step_experiment(400)
    model = ColumnAsUplift().fit(X, y + np.arange(400) % 3, treatment=arm)
    assert model.score(X, y + 1, treatment=arm) == pytest.approx(wn.auuc_score(y, X["x0"], treatment=arm))


def test_a_search_gives_the_scores_of_a_loop():
    X, y, arm, _ = step_experiment(900)
    search = GridSearchCV(ColumnAsUplift(), {"column": [2, 0]}, cv=3).fit(X.assign(arm=arm), y, treatment="arm")
    areas = [wn.auuc_score(y[rows], X["x0"][rows], treatment=arm[rows]) for _, rows in KFold(3).split(X)]
    assert search.best_params_ == {"column": 0}
    assert search.best_score_ == pytest.approx(np.mean(areas))


def test_an_observational_model_is_not_rewarded_for_confounding():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"x0": rng.uniform(-1, 1, 4000)})
    arm = rng.random(4000) < 0.5 + 0.4 * X["x0"]
    y = 3 * X["x0"] ** 2 + 0.1 * rng.normal(size=4000)
    trusting = ColumnAsUplift().fit(X, y, treatment=arm)
    confounded = trusting.score(X, y, treatment=arm)
    assert abs(trusting.set_params(assignment="observational").score(X, y, treatment=arm)) < abs(confounded) / 4
