"""How every kernel is compiled."""

import hashlib
import inspect
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

from numba import njit

from winnable._version import __version__

Function = TypeVar("Function", bound=Callable[..., Any])

# NumPy's error model leaves out the check before each division, which would stop loops from vectorizing.
_OPTIONS: dict[str, Any] = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}
_INNER_OPTIONS: dict[str, Any] = {**_OPTIONS, "no_cpython_wrapper": True}


def kernel(function: Function) -> Function:
    """Compiled on first use, and kept on disk for later runs."""
    # Numba names a cache file after the function. It would load one that holds another file's old kernels, and it
    # fails on one that mentions a class since renamed.
    function.__qualname__ += f"_{_edition(Path(inspect.getfile(function)))}"
    try:
        return cast(Function, njit(cache=True, **_OPTIONS)(function))
    except RuntimeError:
        # Numba found no folder that it may write to, as with a read-only install and no home.
        return cast(Function, njit(**_OPTIONS)(function))


@cache
def _edition(own_file: Path) -> str:
    """Changes with the release, with the engine and with the kernel's own file."""
    sources = sorted({own_file, *Path(__file__).parent.glob("*.py")})
    return hashlib.sha256(b"".join([__version__.encode(), *map(Path.read_bytes, sources)])).hexdigest()[:10]


def inner_kernel(function: Function) -> Function:
    """Called only from other kernels, which hold its code in their own cache. That halves its compile time."""
    return cast(Function, njit(**_INNER_OPTIONS)(function))
