"""How every kernel is compiled and cached."""

import hashlib
import inspect
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from numba import njit
from numba.core.caching import FunctionCache

from winnable._version import __version__

Function = TypeVar("Function", bound=Callable[..., Any])

# NumPy's error model leaves out the check before each division, which would stop loops from vectorizing.
_OPTIONS: dict[str, Any] = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}
_INNER_OPTIONS: dict[str, Any] = {**_OPTIONS, "no_cpython_wrapper": True}
# The quicker compiler extends classes that Numba may change. A release that it was not tested on compiles by itself.
_NEWEST_TESTED_NUMBA = (0, 68)
if numba.version_info.short <= _NEWEST_TESTED_NUMBA:
    from winnable.engine.compiler import Compiler, InnerCompiler

    _OPTIONS["pipeline_class"], _INNER_OPTIONS["pipeline_class"] = Compiler, InnerCompiler


def kernel(function: Function) -> Function:
    """Compiled on first use, and kept on disk for later runs."""
    return _cached(function, _OPTIONS)


def in_place_kernel(function: Function) -> Function:
    """A kernel that makes no array, nor do those that it calls. Without reference counts it compiles much sooner."""
    return _cached(function, {**_OPTIONS, "_nrt": False})


def _cached(function: Function, options: dict[str, Any]) -> Function:
    # Numba names a cache file after the function. It would load one that holds another file's old kernels, and it
    # fails on one that mentions a class since renamed.
    function.__qualname__ += f"_{_edition(Path(inspect.getfile(function)))}"
    dispatcher = njit(**options)(function)
    # Numba raises this if it finds no folder that it may write to, as with a read-only install and no home.
    with suppress(RuntimeError):
        # This is what cache=True does, with Numba's own class. There is no public way to choose another.
        dispatcher._cache = _KernelCache(function)
    return cast(Function, dispatcher)


class _KernelCache(FunctionCache):
    """A cache whose faults cost only the time to compile. A power cut or a full disk leaves files empty or cut off."""

    def load_overload(self, signature: Any, context: Any) -> Any:
        try:
            return super().load_overload(signature, context)
        except Exception:
            # Unpickling damaged bytes can raise almost anything. An empty index lets the new code be saved.
            try:
                self.flush()
            except OSError:
                self.disable()
            return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        with suppress(OSError):
            super().save_overload(signature, compiled)


@cache
def _edition(own_file: Path) -> str:
    """Changes with the release, with the engine and with the kernel's own file."""
    sources = sorted({own_file, *Path(__file__).parent.glob("*.py")})
    return hashlib.sha256(b"".join([__version__.encode(), *map(Path.read_bytes, sources)])).hexdigest()[:10]


def inner_kernel(function: Function) -> Function:
    """Called only from other kernels, which hold its code in their own cache. It gets no machine code of its own."""
    return cast(Function, njit(**_INNER_OPTIONS)(function))


def inlined(function: Function) -> Function:
    """Copied into the kernel that calls it. Unlike an inner kernel, it can take a kernel as an argument."""
    return cast(Function, njit(inline="always", **_INNER_OPTIONS)(function))


def compiled_address(function: Any, signature: tuple[Any, ...]) -> int:
    """Where a kernel's machine code for these argument types lies in this process, for `call_at`."""
    function.compile(signature)
    compiled = function.overloads[signature]
    return int(compiled.library.get_pointer_to_function(compiled.fndesc.llvm_func_name))
