"""A user's own scikit-learn estimators inside a model file.

skops stores them without pickle. This module adds what skops leaves to its caller: a limit on size, bounds checks for
trees, and a test that the model still scores alike when its libraries have been upgraded.
"""

import io
import json
import re
import sys
import warnings
import zipfile
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any

import numpy as np
import pandas as pd
from sklearn.exceptions import InconsistentVersionWarning

from winnable.arrays import Array, Floats
from winnable.errors import InputError, ModelFileError, missing_extra, warn
from winnable.storable import require

# A description of numbers, and plain holders of numbers and of other estimators, which skops checks in their turn.
_HARMLESS = ("numpy.dtype", "sklearn.calibration._CalibratedClassifier", "sklearn.calibration._SigmoidCalibration")
# skops distrusts these because predicting follows their indices blindly.
_TREE = "sklearn.tree._tree.Tree"
_BOOSTED_TREE = "sklearn.ensemble._hist_gradient_boosting.predictor.TreePredictor"
_FAMILIES = {
    "DecisionTree": "tree",
    "ExtraTree": "tree",
    "RandomForest": "forest",
    "ExtraTrees": "forest",
    "HistGradientBoosting": "booster",
}
_SCHEMA = "schema.json"
# Made-up values over many sizes, so that the reference rows take many paths through a model and hold nobody's data.
_REFERENCE_VALUES = (0.0, 1.0, -1.0, 0.3, 3.0, 12.0, 45.0, 200.0, 2_000.0, 50_000.0)
_REFERENCE_ROWS = 37  # a prime, so that each column can go through its values in another order
# Above the rounding of single precision, which trees use, and below any difference that could matter.
_SAME_SCORE = 1e-6


def dumps(estimator: Any) -> bytes:
    skops = _skops()
    try:
        return bytes(skops.dumps(estimator))
    except (TypeError, AttributeError, RecursionError) as error:
        raise InputError(
            f"skops cannot save this {type(estimator).__name__} ({error}). Use another estimator, or the default."
        ) from error


def library_versions(estimators: Iterable[bytes]) -> dict[str, str]:
    """The installed version of each library, by its module's name, whose classes the saved estimators are."""
    nodes = (node for content in estimators for node in _nodes(content))
    modules = {str(node.get("__module__")).partition(".")[0] for node in nodes} - {"numpy", "scipy"}
    return {name: version for name in sorted(modules - sys.stdlib_module_names) if (version := _version(name))}


def reference_scores(model: Any) -> Floats | None:
    """The model's scores for made-up rows, or None if it cannot score them safely, as when it is not fitted."""
    try:
        return None if _unchecked_tree_types(model) else _score_reference_rows(model)
    except Exception:
        return None


def declared_size(archive: zipfile.ZipFile) -> int:
    """What an archive unpacks to. Python holds a member to its declared size only for these two methods."""
    methods = {member.compress_type for member in archive.infolist()}
    require(methods <= {zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED}, "it is compressed in an unknown way")
    return sum(member.file_size for member in archive.infolist())


def unpacked_size(content: bytes, limit: int) -> int:
    """The bytes that skops would unpack from a saved estimator. The count stops once it is over `limit`."""
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        if (size := declared_size(archive)) > limit:
            return size
        size, seen, n_reads = archive.getinfo(_SCHEMA).file_size, set(), Counter[str]()
        for node in _nodes(content):
            # skops reads a member once for each object that names it.
            if isinstance(name := node.get("file"), str) and (key := (node.get("__id__"), name)) not in seen:
                seen.update([key] if key[0] else [])
                n_reads[name] += 1
        for name, count in n_reads.items():
            size += count * archive.getinfo(name).file_size
            if size > limit:
                break
            # A sparse matrix is a compressed archive in its turn.
            member = io.BytesIO(archive.read(name))
            if member.read(2) == b"PK" and zipfile.is_zipfile(member):
                size += count * declared_size(zipfile.ZipFile(member))
    return size


class Loader:
    """Builds the estimators of one model file, which was saved with the library `versions`."""

    def __init__(self, trusted: Sequence[str], versions: Mapping[str, str]) -> None:
        self._trusted, self._versions = list(trusted), dict(versions)

    def load(self, content: bytes) -> Any:
        """Build only what skops or the user trusts, and trees whose indices are then found to be in bounds."""
        skops, allowed = _skops(), [*self._trusted, *_HARMLESS, _TREE, _BOOSTED_TREE]
        for node in _nodes(content):
            # scikit-learn writes its version into every saved estimator.
            if isinstance(stamp := node.get("_sklearn_version"), dict):
                self._versions["sklearn"] = json.loads(stamp["content"])
        self._refuse(set(skops.get_untrusted_types(data=content)) - set(allowed))
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", InconsistentVersionWarning)  # `confirm` finds out whether it matters.
            estimator = skops.loads(content, trusted=allowed)
        self._refuse(_unchecked_tree_types(estimator) - set(self._trusted))
        return estimator

    def confirm(self, model: Any, saved_scores: Floats | None) -> None:
        """With other versions than it was saved with, a model must give the scores that it gave then."""
        if not self._changed:
            return
        if saved_scores is not None:
            scores, rounding = _score_reference_rows(model), _SAME_SCORE * np.nanmax(np.abs(saved_scores))
            require(np.allclose(scores, saved_scores, 0, rounding, equal_nan=True), "its scores have changed")
        elif hasattr(model, "schema_"):
            _score_reference_rows(model)
            warn(f"The model works, but its file holds no scores to check it by. {self._advice}")

    @contextmanager
    def explaining_versions(self, name: str) -> Iterator[None]:
        """A failure with other versions than the file was saved with names the versions that it needs."""
        try:
            yield
        except InputError:
            raise
        except Exception as error:
            absent = error.name.partition(".")[0] if isinstance(error, ModuleNotFoundError) and error.name else None
            if absent and absent not in sys.modules:
                needed = f"{absent} {self._versions.get(absent, '')}".strip()
                raise ModelFileError(f"{name} holds an estimator from {needed}. Install that first.") from error
            if self._changed:
                raise ModelFileError(f"{name} does not work here ({error}). {self._advice}") from error
            raise

    def _refuse(self, untrusted: set[str]) -> None:
        if untrusted:
            # Not shortened, since the user has to copy the names.
            names = ", ".join(map(repr, sorted(untrusted)[:20]))
            raise ModelFileError(
                f"The model file holds types that are not trusted: {names}. If you know where the file came from, "
                f"name them in [[load(path, trusted=...)|--trust]]. {self._advice if self._changed else ''}".strip()
            )

    @property
    def _changed(self) -> list[str]:
        """Only libraries that are imported by now are asked, since importing what a file names would run code."""
        return [name for name, version in self._versions.items() if _version(name) not in (None, version)]

    @property
    def _advice(self) -> str:
        named = {name: "scikit-learn" if name == "sklearn" else name for name in self._changed}
        pairs = [f"{shown} {self._versions[name]} (this is {_version(name)})" for name, shown in named.items()]
        advice = f"It was saved with {' and '.join(pairs)}."
        if "sklearn" in named and re.fullmatch(r"[\w.]+", version := str(self._versions["sklearn"])):
            return f"{advice} Fit it anew, or run: pip install scikit-learn=={version}"
        return f"{advice} Fit it anew, or install what it was saved with."


def _skops() -> Any:
    try:
        import skops.io
    except ImportError as error:
        raise missing_extra("Saving or loading a model around your own estimator", "skops") from error
    return skops.io


def _version(module: str) -> str | None:
    version = getattr(sys.modules.get(module), "__version__", None)
    return version if isinstance(version, str) else None


def _nodes(content: bytes) -> list[dict[str, Any]]:
    """Every JSON object in the description that skops keeps of an estimator."""
    nodes: list[dict[str, Any]] = []

    def keep(node: dict[str, Any]) -> dict[str, Any]:
        nodes.append(node)
        return node

    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        json.loads(archive.read(_SCHEMA), object_hook=keep)
    return nodes


def _score_reference_rows(model: Any) -> Floats:
    """The rows must be the same in every release, so they come from arithmetic and not from a random generator."""
    columns: dict[str, Any] = {}
    for position, feature in enumerate(model.schema_.features):
        steps = (np.arange(_REFERENCE_ROWS) * (position % (_REFERENCE_ROWS - 1) + 1) + position) % _REFERENCE_ROWS
        if feature.kind == "category":
            columns[feature.name] = np.resize(np.array(feature.categories or [None], object), _REFERENCE_ROWS)[steps]
        elif feature.kind == "date":
            columns[feature.name] = np.datetime64("2005-01-01", "s") + steps * np.timedelta64(250, "D")
        else:
            columns[feature.name] = np.resize(_REFERENCE_VALUES, _REFERENCE_ROWS)[steps]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return np.asarray(model.predict(pd.DataFrame(columns)), dtype=float)


def _unchecked_tree_types(estimator: Any) -> set[str]:
    """The types of tree that occur anywhere in `estimator` without passing their owner's check.

    Whatever is not laid out as expected fails the check, and then needs the user's trust, as it would without it.
    """
    unchecked, seen = set(), set()
    pending = [(estimator, False)]
    while pending:
        part, in_ensemble = pending.pop()
        if (id(part), in_ensemble) in seen:
            continue
        seen.add((id(part), in_ensemble))
        if (name := _type_name(part)) in (_TREE, _BOOSTED_TREE):
            unchecked.add(name)
        # Other ensembles hand rows to their trees without checking the number of columns.
        checked = None if in_ensemble and _family(part) == "tree" else _checked_trees(part)
        in_ensemble = in_ensemble or name.startswith("sklearn.ensemble.")
        pending.extend((child, in_ensemble) for child in _children(part) if child is not checked)
    return unchecked


def _type_name(part: Any) -> str:
    return f"{type(part).__module__}.{type(part).__name__}"


def _family(part: Any) -> str | None:
    found = re.fullmatch(r"sklearn\.(?:tree|ensemble)\.[\w.]+\.(\w+)(?:Classifier|Regressor)", _type_name(part))
    return _FAMILIES.get(found[1]) if found else None


def _children(part: Any) -> Iterable[Any]:
    if isinstance(part, dict):
        return [*part, *part.values()]
    if isinstance(part, list | tuple | set | frozenset):
        return part
    if isinstance(part, np.ndarray):
        return part.flat if part.dtype == object else ()
    return () if isinstance(part, type) else getattr(part, "__dict__", {}).values()


def _checked_trees(owner: Any) -> Any:
    """What holds the owner's trees, if every one of them is sound."""
    try:
        if (family := _family(owner)) is None or not _checks_its_input(owner):
            return None
        width = owner.n_features_in_
        if family == "tree":
            return owner.tree_ if _is_sound_tree(owner, width) else None
        if family == "forest":
            return owner.estimators_ if all(_is_sound_tree(member, width) for member in owner.estimators_) else None
        return _checked_stages(owner, width)
    except (AttributeError, TypeError, ValueError, IndexError):
        return None


def _checks_its_input(owner: Any) -> bool:
    """It knows how many columns to insist on, and no stored attribute stands in for one of its methods."""
    shadows = any(callable(getattr(type(owner), name, None)) for name in vars(owner))
    return type(owner.n_features_in_) is int and not shadows


def _is_sound_tree(owner: Any, width: int) -> bool:
    nodes = owner.tree_
    if _family(owner) != "tree" or not _checks_its_input(owner) or nodes.node_count != nodes.capacity:
        return False
    return _stay_in_bounds(nodes.children_left != -1, nodes.children_left, nodes.children_right, nodes.feature, width)


def _checked_stages(booster: Any, width: int) -> Any:
    """Histogram boosting has no public view of its trees, so it is compared with a plain one that is fitted here.

    It may have no attribute that the plain one lacks, and no transformer where that has none, since either can turn
    off its check of the number of columns. Its trees are then found by their type.
    """
    own, plain = vars(booster), _plain_booster(booster.__class__)
    if set(own) - set(plain) - {"feature_names_in_"}:
        return None
    if any(hasattr(own.get(name), "transform") for name, value in plain.items() if value is None):
        return None
    (stages,) = (value for value in own.values() if type(value) is list and value and type(value[0]) is list)
    trees = [tree for stage in stages for tree in stage]
    return (
        stages if all(_type_name(tree) == _BOOSTED_TREE and _are_sound(tree.nodes, width) for tree in trees) else None
    )


@cache
def _plain_booster(kind: type) -> dict[str, Any]:
    return dict(vars(kind(max_iter=1).fit([[0.0], [1.0]], [0, 1])))


def _are_sound(nodes: Array, width: int) -> bool:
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
