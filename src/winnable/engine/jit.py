"""How every kernel is compiled."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

from numba import njit

Function = TypeVar("Function", bound=Callable[..., Any])

# NumPy's error model leaves out the check before each division, which would stop loops from vectorizing.
_OPTIONS = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}


def kernel(function: Function) -> Function:
    """Compiled on first use, and kept on disk for later runs."""
    try:
        return cast(Function, njit(cache=True, **_OPTIONS)(function))
    except RuntimeError:
        # Numba found no folder that it may write to, as with a read-only install and no home.
        return cast(Function, njit(**_OPTIONS)(function))


def inner_kernel(function: Function) -> Function:
    """Called only from other kernels, which hold its code in their own cache. That halves its compile time."""
    return cast(Function, njit(no_cpython_wrapper=True, **_OPTIONS)(function))
