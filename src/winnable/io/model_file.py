"""The model file: a versioned zip of JSON and arrays. Only registered types are ever constructed from it."""

import dataclasses
import io
import json
import math
import os
import zipfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator

from winnable._version import __version__
from winnable.errors import InputError, ModelFileError
from winnable.io import user_estimators
from winnable.io.atomic import atomic_path
from winnable.limits import MAX_MODEL_BYTES
from winnable.storable import BY_CLASS, require, stored_type

FORMAT = "winnable-model"
FORMAT_VERSION = 2
MANIFEST = "model.json"

_ARRAY_KINDS = "biuf"


def save(model: Any, path: str | os.PathLike[str]) -> None:
    encoder = Encoder()
    manifest = {
        "format": FORMAT,
        "format_version": FORMAT_VERSION,
        "written_by": __version__,
        "model": encoder.encode(model),
    }
    if encoder.estimators:
        manifest["libraries"] = user_estimators.library_versions(encoder.estimators)
        manifest["reference_scores"] = encoder.encode(user_estimators.reference_scores(model))
    members = {MANIFEST: json.dumps(manifest, allow_nan=False).encode(), **encoder.members}
    size = sum(len(content) for name, content in members.items() if not name.endswith(".skops"))
    if size + sum(user_estimators.unpacked_size(one, MAX_MODEL_BYTES) for one in encoder.estimators) > MAX_MODEL_BYTES:
        raise InputError(f"The model is over the limit of {MAX_MODEL_BYTES:,} bytes. Fit a smaller one.")
    with atomic_path(path) as temporary, zipfile.ZipFile(temporary, "w") as archive:
        for name, content in members.items():
            # A ZipInfo carries a fixed date, so equal models give equal files.
            archive.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED, compresslevel=3)


def load(path: str | os.PathLike[str], *, trusted: Sequence[str] = ()) -> Any:
    """Open a saved model. No code from the file is run.

    Parameters
    ----------
    path : str or path
        A file that a model's `save` or a command wrote, in this release or an earlier one.
    trusted : sequence of str, optional
        The full names of types that you accept. A model around your own estimator may hold types that skops does not
        trust by default, and the error lists them.

    Returns
    -------
    estimator
        The fitted model.

    Raises
    ------
    ModelFileError
        If the file is damaged or too new, holds a type that is not trusted, or needs another version of a library.
    """
    if not Path(path).is_file():
        raise ModelFileError(f"There is no model file at {path}. Check the path.")
    try:
        with zipfile.ZipFile(path) as archive:
            return _read(_Members(archive), [trusted] if isinstance(trusted, str) else trusted)
    except (InputError, PermissionError):
        raise
    except Exception as error:
        # Damage can surface as almost any exception, from zlib up to a constructor.
        raise ModelFileError(
            f"{path} is damaged, cut off or not a winnable model ({error}). Copy it again, or fit anew."
        ) from error


def estimator_libraries(path: str | os.PathLike[str]) -> list[str] | None:
    """The modules that the user's own estimators in a newly saved file come from, or None if it holds none."""
    with zipfile.ZipFile(path) as archive:
        libraries = json.loads(archive.read(MANIFEST)).get("libraries")
    return None if libraries is None else list(libraries)


def _read(members: "_Members", trusted: Sequence[str]) -> Any:
    manifest = json.loads(members.read(MANIFEST))
    require(manifest["format"] == FORMAT, "its format is another program's")
    if manifest["format_version"] > FORMAT_VERSION:
        raise ModelFileError(
            f"{members.name} has format version {manifest['format_version']}, and this winnable reads up "
            f"to version {FORMAT_VERSION}. Upgrade winnable to open a newer file."
        )
    loader = user_estimators.Loader(trusted, manifest.get("libraries", {}))
    decoder = Decoder(members.read, lambda name: loader.load(members.read_estimator(name)))
    with loader.explaining_versions(members.name):
        model = decoder.decode(manifest["model"])
        require(hasattr(model, "predict") and hasattr(model, "save"), "it holds no model")
        loader.confirm(model, decoder.decode(manifest.get("reference_scores")))
    return model


class _Members:
    """The members of an archive, within the limit on all that they unpack to."""

    def __init__(self, archive: zipfile.ZipFile) -> None:
        self.name, self._archive, self._unread, self._size = str(archive.filename), archive, set(archive.namelist()), 0
        self._count(user_estimators.declared_size(archive))

    def read(self, name: str) -> bytes:
        # Naming one member many times would get around the limit.
        require(name in self._unread, f"{name} is missing or named twice")
        self._unread.remove(name)
        with self._archive.open(name) as member:
            return member.read(self._archive.getinfo(name).file_size)

    def read_estimator(self, name: str) -> bytes:
        """It is an archive itself, so what it unpacks to counts in place of its own size."""
        content = self.read(name)
        self._size -= len(content)
        self._count(user_estimators.unpacked_size(content, MAX_MODEL_BYTES - self._size))
        return content

    def _count(self, size: int) -> None:
        self._size += size
        if self._size > MAX_MODEL_BYTES:
            raise ModelFileError(
                f"{self.name} unpacks to {self._size:,} bytes or more, over the limit of {MAX_MODEL_BYTES:,}. "
                "winnable writes no such file: copy it again, or fit anew."
            )


class Encoder:
    """Turns an object into JSON values, and collects in `members` the binary parts that they name."""

    def __init__(self) -> None:
        self.members: dict[str, bytes] = {}
        self.estimators: list[bytes] = []

    def encode(self, value: Any) -> Any:
        if isinstance(value, np.generic):
            value = value.item()
        match value:
            case float() if not math.isfinite(value):
                return {"float": str(value)}
            case None | bool() | int() | float() | str():
                return value
            case list():
                return [self.encode(item) for item in value]
            case tuple():
                return {"tuple": self.encode(list(value))}
            case dict():
                return {"dict": [[self.encode(key), self.encode(item)] for key, item in value.items()]}
            case np.ndarray():
                return self._array(value)
            case pd.Index():
                return {"index": self.encode([value.tolist(), list(value.names)])}
            case pd.Series():
                return {"series": self.encode([value.to_numpy(), value.index, value.name])}
            case pd.DataFrame():
                columns = {name: column.to_numpy() for name, column in value.items()}
                return {"frame": self.encode([columns, value.index])}
            case np.random.RandomState() | np.random.Generator():
                # A generator has moved on since the fit, so it could not repeat the model anyway.
                return None
        return self._object(value)

    def _array(self, array: np.ndarray) -> dict[str, Any]:
        if array.dtype.kind not in _ARRAY_KINDS:
            return {"labels": self.encode(array.tolist())}
        buffer = io.BytesIO()
        np.save(buffer, array, allow_pickle=False)
        return {"array": self._add_member("arrays", "npy", buffer.getvalue())}

    def _object(self, value: Any) -> dict[str, Any]:
        stored = BY_CLASS.get(type(value))
        if stored is None:
            if not hasattr(value, "get_params"):
                name = type(value).__name__
                raise InputError(f"A {name} cannot be saved in a model file. Use plain values as settings.")
            self.estimators.append(user_estimators.dumps(value))
            return {"skops": self._add_member("estimators", "skops", self.estimators[-1])}
        if isinstance(value, BaseEstimator):
            fitted = {key: item for key, item in vars(value).items() if _is_fitted_name(key)}
            parameters = self._fields(value.get_params(deep=False))
            return {
                "estimator": stored.name,
                "parameters": parameters,
                "fitted": self._fields(stored.to_stored(fitted)),
            }
        fields = {field.name: getattr(value, field.name) for field in dataclasses.fields(stored.cls) if field.init}
        return {"record": stored.name, "fields": self._fields(stored.to_stored(fields))}

    def _fields(self, fields: dict[str, Any]) -> dict[str, Any]:
        return {key: self.encode(item) for key, item in fields.items()}

    def _add_member(self, folder: str, extension: str, content: bytes) -> str:
        name = f"{folder}/{len(self.members)}.{extension}"
        self.members[name] = content
        return name


class Decoder:
    """Turns JSON values back into an object. The two functions take the name of a member."""

    def __init__(self, read_member: Callable[[str], bytes], load_estimator: Callable[[str], Any]) -> None:
        self._read_member, self._load_estimator = read_member, load_estimator

    def decode(self, node: Any) -> Any:
        match node:
            case list():
                return [self.decode(item) for item in node]
            case {"float": str(text)}:
                return float(text)
            case {"tuple": list(items)}:
                return tuple(self.decode(items))
            case {"dict": list(pairs)}:
                return dict(self.decode(pairs))
            case {"labels": list(items)}:
                return np.array(self.decode(items), dtype=object)
            case {"array": str(member)}:
                array = np.lib.format.read_array(io.BytesIO(self._read_member(member)), allow_pickle=False)
                require(array.dtype.kind in _ARRAY_KINDS, f"{member} is not an array of numbers")
                return array
            case {"index": list(parts)}:
                values, names = self.decode(parts)
                return pd.Index(values).set_names(names)
            case {"series": list(parts)}:
                values, index, name = self.decode(parts)
                return pd.Series(values, index=index, name=name)
            case {"frame": list(parts)}:
                columns, index = self.decode(parts)
                return pd.DataFrame(columns, index=index)
            case {"skops": str(member)}:
                return self._load_estimator(member)
            case {"record": str(name), "fields": dict(fields)}:
                stored = stored_type(name)
                return stored.cls(**self._fields(stored.from_stored(fields)))
            case {"estimator": str(name), "parameters": dict(parameters), "fitted": dict(fitted)}:
                return self._estimator(name, parameters, fitted)
            case dict():
                raise ValueError("it holds an entry of an unknown kind")
        return node

    def _estimator(self, name: str, parameters: dict[str, Any], fitted: dict[str, Any]) -> Any:
        stored = stored_type(name)
        estimator = stored.cls(**self._fields(parameters))
        require(all(map(_is_fitted_name, fitted)), f"{name} has an attribute that no fit sets")
        vars(estimator).update(self._fields(stored.from_stored(fitted)))
        if fitted:
            estimator._check_fitted_state()
        return estimator

    def _fields(self, fields: dict[str, Any]) -> dict[str, Any]:
        return {key: self.decode(item) for key, item in fields.items()}


def _is_fitted_name(name: str) -> bool:
    return name.endswith("_") and not name.startswith("_")
