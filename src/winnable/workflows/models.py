"""The models that can be asked for by name. This file is light, because the command line's help lists them."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from winnable.errors import InputError, quoted

if TYPE_CHECKING:
    from winnable.uplift.base import UpliftEstimator

# Each name's public class.
MODELS = {
    "auto": "AutoUplift",
    "forest": "UpliftForest",
    "tree": "UpliftTree",
    "boosting": "UpliftBoosting",
    "svm": "UpliftSVM",
    "two-model": "TwoModel",
    "class-transformation": "ClassTransformation",
    "s-learner": "SLearner",
    "x-learner": "XLearner",
    "r-learner": "RLearner",
    "dr-learner": "DRLearner",
}


def make_model(model: Any, **settings: Any) -> "UpliftEstimator":
    """A new estimator, from a name or after the pattern of one. Settings that it has no use for are passed over."""
    from sklearn.base import clone

    from winnable.uplift.base import UpliftEstimator

    if isinstance(model, UpliftEstimator):
        estimator = clone(model)
    elif isinstance(model, str) and model.lower() in MODELS:
        estimator = getattr(import_module("winnable"), MODELS[model.lower()])()
    else:
        raise InputError(
            f"[[model|--model]] is {model!r}. Use one of {quoted(MODELS, most=20)}[[, or an uplift estimator|]]."
        )
    known = estimator.get_params(deep=False)
    return estimator.set_params(**{name: value for name, value in settings.items() if name in known})
