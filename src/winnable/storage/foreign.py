"""Users' own scikit-learn estimators inside a model file, through skops."""

from collections.abc import Sequence
from typing import Any

from winnable.errors import InputError, ModelFileError, quoted


def dumps(estimator: Any) -> bytes:
    return bytes(_skops().dumps(estimator))


def loads(content: bytes, trusted: Sequence[str]) -> Any:
    skops = _skops()
    untrusted = [name for name in skops.get_untrusted_types(data=content) if name not in trusted]
    if untrusted:
        raise ModelFileError(
            f"The model file holds types that are not trusted: {quoted(untrusted, most=20)}. If you know "
            "where the file came from, name them in [[load(path, trusted=...)|--trust]]."
        )
    return skops.loads(content, trusted=list(trusted))


def _skops() -> Any:
    try:
        import skops.io
    except ImportError as error:
        raise InputError(
            "Saving or loading a model around your own estimator needs skops. Run: pip install skops"
        ) from error
    return skops.io
