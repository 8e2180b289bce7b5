"""Warnings are shown to the user and also kept, because a report outlives the terminal."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from winnable.errors import WinnableWarning


@contextmanager
def keeping_notes() -> Iterator[list[str]]:
    """Yield a list that gains the text of each different `WinnableWarning` of the block."""
    notes: list[str] = []
    pass_on = warnings.showwarning

    def keep(message: Warning | str, *details: Any, **more: Any) -> None:
        if isinstance(message, WinnableWarning):
            if message.for_command_line in notes:
                return
            notes.append(message.for_command_line)
        pass_on(message, *details, **more)

    with warnings.catch_warnings():
        warnings.simplefilter("always", WinnableWarning)
        warnings.showwarning = keep
        yield notes
