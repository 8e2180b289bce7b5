"""Warnings are shown to the user and also kept, because a report outlives the terminal."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from winnable.errors import WinnableWarning


@contextmanager
def keeping_notes() -> Iterator[list[str]]:
    """Yield a list that gains the text of each different `WinnableWarning` of the block.

    They are issued when the block ends, so that the user's filters decide what is shown but not what is kept.
    """
    notes: list[str] = []
    held: list[WinnableWarning] = []
    pass_on = warnings.showwarning

    def keep(message: Warning | str, *details: Any, **more: Any) -> None:
        if not isinstance(message, WinnableWarning):
            pass_on(message, *details, **more)
        elif message.for_command_line not in notes:
            notes.append(message.for_command_line)
            held.append(message)

    try:
        with warnings.catch_warnings():
            warnings.simplefilter("always", WinnableWarning)
            warnings.showwarning = keep
            yield notes
    finally:
        for message in held:
            warnings.warn(message, stacklevel=4)
