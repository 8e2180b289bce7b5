"""scikit-learn's own estimator checks, which know nothing of arms, and so are given alternating ones."""

import numpy as np
import pytest
from sklearn.linear_model import Ridge
from sklearn.utils import estimator_checks

import winnable as wn

_OWN_WORDS = "the input is refused, but in winnable's words, and the check wants scikit-learn's"
_REPEATS_MOVE = "repeating rows changes which are in each arm, each fold and each sample"
EXPECTED_FAILURES = {
    "check_complex_data": _OWN_WORDS,
    "check_estimators_empty_data_messages": _OWN_WORDS,
    "check_fit2d_1sample": _OWN_WORDS,
    "check_n_features_in_after_fitting": _OWN_WORDS,
    "check_requires_y_none": _OWN_WORDS,
    "check_sample_weight_equivalence_on_dense_data": _REPEATS_MOVE,
    "check_sample_weight_equivalence_on_sparse_data": _REPEATS_MOVE,
}


class AlternatingArms:
    def fit(self, X, y, sample_weight=None):
        return super().fit(X, _with_success(y), treatment=_arms(X), sample_weight=sample_weight)

    def score(self, X, y, sample_weight=None):
        return super().score(X, _with_success(y), treatment=_arms(X), sample_weight=sample_weight)


def _arms(X):
    return np.arange(X.shape[0] if hasattr(X, "shape") else len(np.asarray(X))) % 2


def _with_success(y):
    """Some checks code the outcome as 1 and 2, of which winnable will not guess the success."""
    return np.asarray(y) == 2 if y is not None and set(np.asarray(y).flat) == {1, 2} else y


def with_arms(kind, **settings):
    wrapped = type(kind.__name__, (AlternatingArms, kind), {"__module__": __name__})
    globals()[kind.__name__] = wrapped  # Where pickle looks for it.
    return wrapped(assignment="random", n_jobs=1, random_state=0, **settings)


ESTIMATORS = [
    with_arms(wn.AutoUplift),
    with_arms(wn.UpliftTree),
    with_arms(wn.UpliftForest, n_estimators=4),
    with_arms(wn.UpliftBoosting, n_estimators=3),
    with_arms(wn.UpliftSVM, C2=2.0),
    *(
        with_arms(kind, estimator=Ridge())
        for kind in (wn.TwoModel, wn.ClassTransformation, wn.SLearner, wn.XLearner, wn.RLearner, wn.DRLearner)
    ),
]


@pytest.fixture(autouse=True)
def _allow_leaks(monkeypatch):
    # The checks compute their outcomes from a feature, which is just what `fit` stops on.
    monkeypatch.setattr("winnable.evaluation.design.assignment.find_leaks", lambda experiment, vouched: [])


@pytest.mark.filterwarnings("ignore::winnable.WinnableWarning")
@pytest.mark.parametrize("model", ESTIMATORS, ids=lambda model: type(model).__name__)
def test_an_uplift_estimator_fails_only_the_checks_that_it_must(model):
    results = estimator_checks.check_estimator(
        model, expected_failed_checks=EXPECTED_FAILURES, on_fail=None, on_skip=None
    )
    assert {one["check_name"]: one["exception"] for one in results if one["status"] == "failed"} == {}
    assert sum(one["status"] == "passed" for one in results) >= 35
    for error in (one["exception"] for one in results if one["expected_to_fail_reason"] == _OWN_WORDS):
        assert error is None or isinstance(error.__cause__ or error.__context__, wn.InputError)


@pytest.mark.parametrize("kind", [wn.WalletModel, wn.LatentTargetModel, wn.AttainableSpend])
@pytest.mark.parametrize(
    "check",
    [
        estimator_checks.check_estimator_cloneable,
        estimator_checks.check_estimator_repr,
        estimator_checks.check_valid_tag_types,
        estimator_checks.check_no_attributes_set_in_init,
        estimator_checks.check_do_not_raise_errors_in_init_or_set_params,
        estimator_checks.check_parameters_default_constructible,
        estimator_checks.check_get_params_invariance,
        estimator_checks.check_set_params,
    ],
)
def test_a_wallet_estimator_passes_the_checks_that_need_no_fit(kind, check):
    # The other checks fit on arrays, and these estimators need named columns.
    check(kind.__name__, kind())
