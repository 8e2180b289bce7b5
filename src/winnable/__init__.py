"""Whom does our action change (uplift), and how much is there to win (wallet)."""

import ast
from functools import cache
from importlib import import_module
from importlib.resources import files
from typing import TYPE_CHECKING, Any

from winnable._version import __version__ as __version__

if TYPE_CHECKING:
    from winnable.api import *  # noqa: F403
else:
    # A type checker that saw this would accept any name, however misspelt.
    def __getattr__(name: str) -> Any:
        # Importing everything takes seconds, which a command that needs one model, or none, must not pay.
        if name == "__all__":
            return import_module("winnable.api").__all__
        if name == "mlflow":
            return import_module("winnable.mlflow")
        if name not in _homes():
            raise AttributeError(f"module 'winnable' has no attribute {name!r}")
        return globals().setdefault(name, getattr(import_module(_homes()[name]), name))


def __dir__() -> list[str]:
    return sorted([*_homes(), "__version__"])


@cache
def _homes() -> dict[str, str]:
    """The module of each public name, read from the imports in api.py without running them."""
    statements = ast.parse(files("winnable").joinpath("api.py").read_bytes()).body
    imports = (statement for statement in statements if isinstance(statement, ast.ImportFrom))
    return {alias.name: str(statement.module) for statement in imports for alias in statement.names}
