"""Objects to JSON plus arrays, and back. Only registered types are ever constructed."""

import dataclasses
import io
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator

from winnable.errors import InputError
from winnable.io import foreign
from winnable.storable import BY_CLASS, require, stored_type

_ARRAY_KINDS = "biuf"


class Encoder:
    """Turns an object into JSON values, and collects in `members` the binary parts that they name."""

    def __init__(self) -> None:
        self.members: dict[str, bytes] = {}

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
            return {"skops": self._add_member("estimators", "skops", foreign.dumps(value))}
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
    def __init__(self, read_member: Callable[[str], bytes], trusted: Sequence[str]) -> None:
        self._read_member = read_member
        self._trusted = trusted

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
                return foreign.loads(self._read_member(member), self._trusted)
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
