"""The closed list of winnable's own types that a model file may hold."""

from typing import TypeVar

Class = TypeVar("Class", bound=type)

STORABLE: dict[str, type] = {}


def storable(cls: Class) -> Class:
    """Allow a dataclass or an estimator in model files. Its name and fields become part of the format.

    A dataclass is rebuilt through its constructor, so `__post_init__` is where it refuses damaged contents.
    An estimator is rebuilt from its parameters and its attributes that end in an underscore, and then its
    `_check_fitted_state` is called.
    """
    if STORABLE.get(cls.__name__, cls).__module__ != cls.__module__:
        raise TypeError(f"A model file knows a type by its name alone, and {cls.__name__} is taken.")
    STORABLE[cls.__name__] = cls
    return cls


def require(condition: object, what: str) -> None:
    """An invariant of a stored object, which only a damaged or edited file can break."""
    if not condition:
        raise ValueError(what)
