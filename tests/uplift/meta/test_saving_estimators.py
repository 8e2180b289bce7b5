import sys

import pytest
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.ensemble import GradientBoostingRegressor, HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.svm import LinearSVC
from sklearn.tree import DecisionTreeClassifier
from tables import ab_table

import winnable as wn

TREE = "sklearn.tree._tree.Tree"


class HomeMade(LogisticRegression):
    pass


def fitted(estimator, kind=wn.TwoModel):
    return kind(estimator, assignment="random", random_state=0).fit(ab_table(), "y", treatment="arm")


def reloaded(model, folder, **options):
    model.save(folder / "model.winnable")
    return wn.load(folder / "model.winnable", **options)


def predicts_alike(first, second):
    return first.predict(ab_table()).tolist() == second.predict(ab_table()).tolist()


@pytest.mark.parametrize("kind", [wn.SLearner, wn.DRLearner])
@pytest.mark.parametrize(
    "estimator",
    [
        LogisticRegression(),
        RandomForestClassifier(2),
        HistGradientBoostingClassifier(max_iter=3),
        CalibratedClassifierCV(LinearSVC(), cv=2),
        make_pipeline(make_column_transformer((OneHotEncoder(), ["segment"])), DecisionTreeClassifier()),
    ],
    ids=lambda estimator: type(estimator).__name__,
)
def test_common_estimators_load_without_being_named(tmp_path, kind, estimator):
    model = fitted(estimator, kind)
    assert predicts_alike(reloaded(model, tmp_path), model)


def test_an_unknown_type_is_refused_until_it_is_trusted(tmp_path):
    model, name = fitted(HomeMade()), f"{__name__}.HomeMade"
    with pytest.raises(wn.ModelFileError, match=f"not trusted: '{name}'"):
        reloaded(model, tmp_path)
    assert predicts_alike(reloaded(model, tmp_path, trusted=[name]), model)


def test_trees_in_an_ensemble_that_cannot_be_checked_need_trust(tmp_path):
    model = fitted(GradientBoostingRegressor(n_estimators=2))
    with pytest.raises(wn.ModelFileError, match=TREE):
        reloaded(model, tmp_path)
    assert predicts_alike(reloaded(model, tmp_path, trusted=[TREE]), model)


@pytest.mark.parametrize(("field", "value"), [("children_left", 99), ("children_right", 0), ("feature", 2)])
def test_a_damaged_forest_is_refused(tmp_path, field, value):
    model = fitted(RandomForestClassifier(2))
    getattr(model.models_[0].members[0].estimators_[1].tree_, field)[0] = value
    with pytest.raises(wn.ModelFileError, match=TREE):
        reloaded(model, tmp_path)


def test_a_damaged_booster_is_refused(tmp_path):
    model = fitted(HistGradientBoostingClassifier(max_iter=2))
    model.models_[0].members[0]._predictors[0][0].nodes["left"][0] = 99
    with pytest.raises(wn.ModelFileError, match="TreePredictor"):
        reloaded(model, tmp_path)


def test_only_a_users_estimator_needs_skops(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "skops.io", None)
    model = fitted(None, wn.XLearner)
    assert predicts_alike(reloaded(model, tmp_path), model)
    with pytest.raises(wn.InputError, match="pip install skops"):
        reloaded(fitted(LogisticRegression()), tmp_path)
