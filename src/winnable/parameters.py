"""Checks on the settings that users pass, and the seed that stands for `random_state`."""

import difflib
import functools
import inspect
import math
from collections.abc import Callable, Collection
from numbers import Integral, Real
from typing import Any, ParamSpec, TypeVar

import numpy as np

from winnable.errors import InputError, quoted

RandomState = int | np.random.RandomState | np.random.Generator | None
_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")


def check_choice(name: str, value: Any, choices: Collection[Any]) -> None:
    value = value.item() if isinstance(value, np.generic) else value
    if not any(value is choice or (isinstance(value, str) and value == choice) for choice in choices):
        raise InputError(f"{name} is {value!r}. Use one of {quoted(choices, most=20)}.")


def check_flag(name: str, value: Any) -> None:
    check_choice(name, value, (True, False))


def check_integer(name: str, value: Any, low: int, high: float = math.inf) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or not low <= int(value) <= high:
        span = f"of at least {low:,}" if high == math.inf else f"from {low:,} to {high:,}"
        raise InputError(f"{name} is {value!r}. Use a whole number {span}.")
    return int(value)


def integer_or_auto(name: str, value: Any, automatic: float) -> int:
    """A count of at least 1, for which "auto" stands for `automatic`, rounded down."""
    return max(int(automatic), 1) if isinstance(value, str) and value == "auto" else check_integer(name, value, 1)


def check_number(
    name: str, value: Any, low: float = -math.inf, high: float = math.inf, *, closed: str = "both"
) -> float:
    """`closed` names the ends that are allowed: "both", "left", "right" or "neither"."""
    takes_low, takes_high = closed in ("both", "left"), closed in ("both", "right")
    number = float(value) if isinstance(value, Real) and not isinstance(value, bool) else math.nan
    if math.isfinite(number) and (
        low < number < high or (takes_low and number == low) or (takes_high and number == high)
    ):
        return number
    bounds = []
    if low > -math.inf:
        bounds.append(f" of at least {low:g}" if takes_low else f" above {low:g}")
    if high < math.inf:
        bounds.append(f" of at most {high:g}" if takes_high else f" below {high:g}")
    raise InputError(f"{name} is {value!r}. Use a number{' and'.join(bounds)}.")


def check_share(name: str, value: Any) -> float:
    """A share or a chance, for which neither 0 nor 1 would make sense."""
    return check_number(name, value, 0, 1, closed="neither")


def check_level(level: Any) -> float:
    return check_share("level", level)


class _UnknownKeyword(InputError, TypeError):
    """Python's own error for this is a TypeError."""


def suggesting_keywords(function: Callable[_Arguments, _Result]) -> Callable[_Arguments, _Result]:
    """Make a function with many keywords answer a misspelt one with the nearest that it has."""
    known = list(inspect.signature(function).parameters)

    @functools.wraps(function)
    def checked(*arguments: _Arguments.args, **keywords: _Arguments.kwargs) -> _Result:
        if unknown := [name for name in keywords if name not in known]:
            nearest = difflib.get_close_matches(unknown[0], known, n=1)
            remedy = f"Did you mean {nearest[0]}=?" if nearest else f"It takes {quoted(known, most=len(known))}."
            raise _UnknownKeyword(f"{function.__name__} has no keyword {unknown[0]!r}. {remedy}")
        return function(*arguments, **keywords)

    return checked


def resolve_seed(random_state: RandomState) -> int:
    """One integer from which all the randomness of a fit is drawn."""
    if random_state is None or isinstance(random_state, np.random.Generator):
        return int(np.random.default_rng(random_state).integers(2**31))
    if isinstance(random_state, np.random.RandomState):
        return int(random_state.randint(2**31 - 1))
    return check_integer("[[random_state|--seed]]", random_state, 0, 2**32 - 1)


def child_seeds(seed: int, count: int) -> list[int]:
    """Independent seeds for the parts of a fit, so that no part depends on the order in which they run."""
    return [int(value) for value in np.random.default_rng(seed).integers(2**31, size=count)]
