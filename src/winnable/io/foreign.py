"""Users' own scikit-learn estimators inside a model file, through skops."""

from collections.abc import Sequence
from typing import Any

from winnable.errors import InputError, ModelFileError

# Plain Python holders of numbers and of other estimators, which skops checks in their turn.
_HARMLESS = ("sklearn.calibration._CalibratedClassifier", "sklearn.calibration._SigmoidCalibration")


def dumps(estimator: Any) -> bytes:
    skops = _skops()
    try:
        return bytes(skops.dumps(estimator))
    except (TypeError, AttributeError) as error:
        raise InputError(
            f"skops cannot save this {type(estimator).__name__} ({error}). Use another estimator, or the default."
        ) from error


def loads(content: bytes, trusted: Sequence[str]) -> Any:
    """Build only what skops or the user trusts, and trees whose indices are then found to be in bounds."""
    # Importing scikit-learn's ensembles is slow, and only a file with a user's estimator needs them.
    from winnable.io.foreign_trees import TREE_TYPES, unchecked_tree_types

    skops, allowed = _skops(), [*trusted, *_HARMLESS, *TREE_TYPES]
    _refuse(set(skops.get_untrusted_types(data=content)) - set(allowed))
    estimator = skops.loads(content, trusted=allowed)
    _refuse(unchecked_tree_types(estimator) - set(trusted))
    return estimator


def _refuse(untrusted: set[str]) -> None:
    if untrusted:
        # Not shortened, since the user has to copy the names.
        names = ", ".join(map(repr, sorted(untrusted)[:20]))
        raise ModelFileError(
            f"The model file holds types that are not trusted: {names}. If you know where the file came from, "
            "name them in [[load(path, trusted=...)|--trust]]."
        )


def _skops() -> Any:
    try:
        import skops.io
    except ImportError as error:
        raise InputError(
            "Saving or loading a model around your own estimator needs skops. Run: pip install skops"
        ) from error
    return skops.io
