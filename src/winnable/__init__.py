"""Whom does our action change (uplift), and how much is there to win (wallet)."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from winnable._version import __version__ as __version__

if TYPE_CHECKING:
    from winnable.api import *  # noqa: F403


def __getattr__(name: str) -> Any:
    # The numerical stack takes seconds to import, which `winnable --help` must not pay.
    if name == "__all__" or not name.startswith("_"):
        api = import_module("winnable.api")
        if name == "__all__" or name in api.__all__:
            return getattr(api, name)
    raise AttributeError(f"module 'winnable' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted([*import_module("winnable.api").__all__, "__version__"])
