"""The score that scikit-learn's searches maximize."""

from typing import Any


def mean_auuc(model: Any, X: Any, y: Any, roles: dict[str, Any]) -> float:
    raise NotImplementedError
