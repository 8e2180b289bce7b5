"""The closed list of winnable's own types that a model file may hold."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

import winnable

Class = TypeVar("Class", bound=type)


@dataclass(frozen=True)
class StoredType:
    """A class, and what a model file calls it and its fields."""

    cls: type
    name: str
    stored_as: Mapping[str, str]

    def to_stored(self, fields: Mapping[str, Any]) -> dict[str, Any]:
        return {self.stored_as.get(field, field): value for field, value in fields.items()}

    def from_stored(self, fields: Mapping[str, Any]) -> dict[str, Any]:
        in_code = {stored: field for field, stored in self.stored_as.items()}
        return {in_code.get(stored, stored): value for stored, value in fields.items()}


BY_NAME: dict[str, StoredType] = {}
BY_CLASS: dict[type, StoredType] = {}


def storable(name: str, stored_as: Mapping[str, str] | None = None) -> Callable[[Class], Class]:
    """Allow a dataclass or an estimator in model files, under `name`.

    That name and the names of the fields are part of the format. The class may be renamed freely, and so may a
    field or a fitted attribute, if `stored_as` maps its name in the code to its name in the file.

    A dataclass is rebuilt through its constructor, so `__post_init__` is where it refuses damaged contents.
    An estimator is rebuilt from its parameters and its attributes that end in an underscore, and then its
    `_check_fitted_state` is called.
    """

    def register(cls: Class) -> Class:
        # Reloading a module defines its classes again.
        if name in BY_NAME and _path(BY_NAME[name].cls) != _path(cls):
            raise TypeError(f"A model file knows a type by its name alone, and {name} is taken.")
        BY_NAME[name] = BY_CLASS[cls] = StoredType(cls, name, stored_as or {})
        return cls

    return register


def stored_type(name: str) -> StoredType:
    """A type is registered when its module is imported, and a model's own module brings nearly all that it holds."""
    for public_name in (name, "__all__"):
        if name not in BY_NAME:
            getattr(winnable, public_name, None)
    require(name in BY_NAME, f"it holds an unknown type, {name!r}")
    return BY_NAME[name]


def _path(cls: type) -> tuple[str, str]:
    return cls.__module__, cls.__qualname__


def require(condition: object, what: str) -> None:
    """An invariant of a stored object, which only a damaged or edited file can break."""
    if not condition:
        raise ValueError(what)
