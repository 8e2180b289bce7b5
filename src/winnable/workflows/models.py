"""The models that can be asked for by name. This file is light, because the command line's help lists them."""

from typing import TYPE_CHECKING, Any

import winnable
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
        estimator = getattr(winnable, MODELS[model.lower()])()
    else:
        raise InputError(
            f"[[model|--model]] is {model!r}. Use one of {quoted(MODELS, most=20)}[[, or an uplift estimator|]]."
        )
    known = estimator.get_params(deep=False)
    return estimator.set_params(**{name: value for name, value in settings.items() if name in known})


def agreed_settings(model: Any, **given: Any) -> dict[str, Any]:
    """The settings that both `analyze` and an estimator have, from whichever of the two states each."""
    own = model.get_params(deep=False) if hasattr(model, "get_params") else {}
    agreed = {}
    for name, value in given.items():
        here, there = _stated(value), _stated(None if own.get(name) == "check" else own.get(name))
        if here and there and here != there:
            raise InputError(
                f"{name} is {value!r} in analyze, but {own[name]!r} in the {type(model).__name__}. Give it only once."
            )
        agreed[name] = own[name] if there else value
    return agreed | {"assignment": agreed["assignment"] or "check"}


def _stated(value: Any) -> set[str]:
    values = [] if value is None else value if isinstance(value, list | tuple | set) else [value]
    return set(map(str, values))
