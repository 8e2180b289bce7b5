"""Whom does our action change (uplift), and how much is there to win (wallet)."""

from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from winnable._version import __version__ as __version__

if TYPE_CHECKING:
    from winnable.api import *  # noqa: F403
else:
    # A type checker that saw this would accept any name, however misspelt.
    def __getattr__(name: str) -> Any:
        # The numerical stack takes seconds to import, which `winnable --help` must not pay.
        # `from winnable import progress` asks here first, and must go on to import that module alone.
        if name == "__all__" or not (name.startswith("_") or find_spec(f"winnable.{name}")):
            api = import_module("winnable.api")
            if name == "__all__" or name in api.__all__:
                return getattr(api, name)
        raise AttributeError(f"module 'winnable' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted([*import_module("winnable.api").__all__, "__version__"])
