import io
import json
import sys
import zipfile

import numpy as np
import pytest
import sklearn
from scipy import sparse
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.ensemble import GradientBoostingRegressor, HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.svm import LinearSVC
from sklearn.tree import DecisionTreeClassifier
from tables import ab_table

import winnable as wn
from winnable.io import model_file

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
        HistGradientBoostingClassifier(max_iter=3, early_stopping=True),
        make_pipeline(SimpleImputer(), LogisticRegression()),  # It holds a numpy.dtype.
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
    with pytest.raises(wn.InputError, match=r'pip install "winnable\[skops\]"'):
        reloaded(fitted(LogisticRegression()), tmp_path)


@pytest.mark.parametrize("change", [{"_in_fit": True}, {"_preprocessor": OneHotEncoder()}])
def test_a_booster_that_would_not_check_its_columns_is_refused(tmp_path, change):
    model = fitted(HistGradientBoostingClassifier(max_iter=2))
    vars(model.models_[0].members[0]).update(change)
    with pytest.raises(wn.ModelFileError, match="TreePredictor"):
        reloaded(model, tmp_path)


def repacked(content, edit):
    """An archive in which `edit` has changed each member, also those of the estimators inside it."""
    packed = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(content)) as old, zipfile.ZipFile(packed, "w", zipfile.ZIP_DEFLATED) as new:
        for name in old.namelist():
            new.writestr(
                name, repacked(old.read(name), edit) if name.endswith(".skops") else edit(name, old.read(name))
            )
    return packed.getvalue()


def saved(model, folder, edit=lambda name, content: content):
    model.save(path := folder / "model.winnable")
    path.write_bytes(repacked(path.read_bytes(), edit))
    return path


@pytest.mark.parametrize("ballast", [np.ones(200_000), sparse.csr_matrix(np.ones((400, 400)))], ids=["dense", "sparse"])
def test_the_limit_on_size_holds_inside_an_estimator(tmp_path, monkeypatch, ballast):
    model = fitted(LogisticRegression())
    for arm in model.models_:
        arm.members[0].ballast_ = ballast
    path = saved(model, tmp_path)
    assert path.stat().st_size < 50_000
    monkeypatch.setattr(model_file, "MAX_MODEL_BYTES", 4_500_000)
    assert predicts_alike(wn.load(path, trusted="scipy.sparse._csr.csr_matrix"), model)
    monkeypatch.setattr(model_file, "MAX_MODEL_BYTES", 3_000_000)  # Each arm's estimator is within this alone.
    with pytest.raises(wn.ModelFileError, match="over the limit of 3,000,000"):
        wn.load(path, trusted="scipy.sparse._csr.csr_matrix")
    with pytest.raises(wn.InputError, match="Fit a smaller one"):
        model.save(path)


def test_an_array_counts_once_for_each_object_that_names_it(tmp_path, monkeypatch):
    def name_it_often(name, content):
        if name != "schema.json" or b"ballast_" not in content:
            return content
        attributes = (schema := json.loads(content))["content"]["content"]
        (array,) = attributes["ballast_"]["content"]
        attributes["ballast_"]["content"] = [array | {"__id__": number} for number in range(1, 50)]
        return json.dumps(schema)

    model = fitted(LogisticRegression())
    model.models_[0].members[0].ballast_ = [np.ones(10_000)]
    monkeypatch.setattr(model_file, "MAX_MODEL_BYTES", 1_000_000)
    with pytest.raises(wn.ModelFileError, match="over the limit"):
        wn.load(saved(model, tmp_path, name_it_often))


def from_another_version(name, content):
    return content.replace(sklearn.__version__.encode(), b"1.0.9") if name.endswith(".json") else content


@pytest.mark.filterwarnings("error")
def test_a_model_that_scores_alike_after_an_upgrade_loads_quietly(tmp_path):
    model = fitted(RandomForestClassifier(2))
    assert predicts_alike(wn.load(saved(model, tmp_path, from_another_version)), model)


@pytest.mark.parametrize(
    "upgrade",
    [lambda self, X: self.an_attribute_of_the_new_version, lambda self, X: np.asarray(X) @ (2 * self.coef_[0])],
    ids=["fails", "differs"],
)
def test_a_model_that_an_upgrade_breaks_names_the_version_that_it_needs(tmp_path, monkeypatch, upgrade):
    path = saved(fitted(LogisticRegression()), tmp_path, from_another_version)
    monkeypatch.setattr(LogisticRegression, "decision_function", upgrade)
    with pytest.raises(wn.ModelFileError, match=r"pip install scikit-learn==1\.0\.9"):
        wn.load(path)


def test_a_file_without_reference_scores_says_that_it_was_not_checked(tmp_path):
    def as_released(name, content):
        return from_another_version(name, content).replace(b'"libraries"', b'"a"').replace(b'"reference_', b'"')

    with pytest.warns(wn.WinnableWarning, match=r"no scores to check it by.* scikit-learn 1\.0\.9"):
        wn.load(saved(fitted(LogisticRegression()), tmp_path, as_released))


def test_a_library_that_is_not_installed_is_named(tmp_path):
    path = saved(
        fitted(HomeMade()), tmp_path, lambda name, content: content.replace(__name__.encode(), b"absent.models")
    )
    with pytest.raises(wn.ModelFileError, match="an estimator from absent"):
        wn.load(path, trusted=["absent.models.HomeMade"])
