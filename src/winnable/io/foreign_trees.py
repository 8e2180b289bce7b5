"""Bounds checks for scikit-learn's trees, which skops distrusts because predicting follows their indices blindly.

There is no public view of some of these arrays. Whatever is not laid out as expected fails the check, and then
needs the user's trust, as it would without it.
"""

from collections.abc import Iterable
from typing import Any

import numpy as np
from sklearn import ensemble, tree

from winnable.arrays import Array

TREE_TYPES = ("sklearn.tree._tree.Tree", "sklearn.ensemble._hist_gradient_boosting.predictor.TreePredictor")

_TREES = (tree.DecisionTreeClassifier, tree.DecisionTreeRegressor, tree.ExtraTreeClassifier, tree.ExtraTreeRegressor)
_FORESTS = (
    ensemble.RandomForestClassifier,
    ensemble.RandomForestRegressor,
    ensemble.ExtraTreesClassifier,
    ensemble.ExtraTreesRegressor,
)
_BOOSTERS = (ensemble.HistGradientBoostingClassifier, ensemble.HistGradientBoostingRegressor)


def unchecked_tree_types(estimator: Any) -> set[str]:
    """Those of `TREE_TYPES` that occur anywhere in `estimator` without passing their owner's check."""
    unchecked, seen = set(), set()
    pending = [(estimator, False)]
    while pending:
        part, in_ensemble = pending.pop()
        if (id(part), in_ensemble) in seen:
            continue
        seen.add((id(part), in_ensemble))
        if (name := f"{type(part).__module__}.{type(part).__name__}") in TREE_TYPES:
            unchecked.add(name)
        # Other ensembles hand rows to their trees without checking the number of columns.
        checked = None if in_ensemble and type(part) in _TREES else _checked_attribute(part)
        in_ensemble = in_ensemble or name.startswith("sklearn.ensemble.")
        pending.extend((child, in_ensemble) for child in _children(part, checked))
    return unchecked


def _children(part: Any, skipped: str | None) -> Iterable[Any]:
    if isinstance(part, dict):
        return [*part, *part.values()]
    if isinstance(part, list | tuple | set | frozenset):
        return part
    if isinstance(part, np.ndarray):
        return part.flat if part.dtype == object else ()
    attributes = {} if isinstance(part, type) else getattr(part, "__dict__", {})
    return [value for name, value in attributes.items() if name != skipped]


def _checked_attribute(owner: Any) -> str | None:
    """The attribute that holds the owner's trees, if every one of them is sound."""
    try:
        if type(owner) in _TREES:
            return "tree_" if _is_sound_tree(owner, owner.n_features_in_) else None
        if type(owner) in _FORESTS and _checks_its_input(owner):
            sound = all(_is_sound_tree(member, owner.n_features_in_) for member in owner.estimators_)
            return "estimators_" if sound else None
        if type(owner) in _BOOSTERS and _checks_its_input(owner) and owner._preprocessor is None:
            nodes = [predictor.nodes for predictors in owner._predictors for predictor in predictors]
            sound = not hasattr(owner, "_in_fit") and all(_are_sound_nodes(n, owner.n_features_in_) for n in nodes)
            return "_predictors" if sound else None
    except (AttributeError, TypeError, ValueError, IndexError):
        pass
    return None


def _checks_its_input(owner: Any) -> bool:
    """It knows how many columns to insist on, and no stored attribute stands in for one of its methods."""
    shadows = any(callable(getattr(type(owner), name, None)) for name in vars(owner))
    return type(owner.n_features_in_) is int and not shadows


def _is_sound_tree(owner: Any, width: int) -> bool:
    nodes = owner.tree_
    if type(owner) not in _TREES or not _checks_its_input(owner) or nodes.node_count != nodes.capacity:
        return False
    return _stay_in_bounds(nodes.children_left != -1, nodes.children_left, nodes.children_right, nodes.feature, width)


def _are_sound_nodes(nodes: Array, width: int) -> bool:
    splits = nodes["is_leaf"] == 0
    return not nodes["is_categorical"].any() and _stay_in_bounds(
        splits, nodes["left"], nodes["right"], nodes["feature_idx"], width
    )


def _stay_in_bounds(splits: Array, left: Array, right: Array, feature: Array, width: int) -> bool:
    """Children come after their parent, which also rules out a walk that never ends."""
    parents = np.flatnonzero(splits)
    children, features = np.stack([left[parents], right[parents]]), feature[parents]
    inside = (children > parents) & (children < len(splits)) & (features >= 0) & (features < width)
    return len(splits) > 0 and bool(inside.all())
