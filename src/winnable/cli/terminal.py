"""All that a command shows: results on standard output; notes, errors and progress on standard error."""

import gc
import re
import shlex
import shutil
import sys
import textwrap
import threading
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import PurePath
from typing import Any, TextIO

from winnable import progress
from winnable.errors import WinnableWarning, without_passwords

# Control characters move the cursor or recolour the screen, and direction marks reorder what is read.
_UNSAFE = re.compile("[\x00-\x09\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_WIDEST = 110
# PowerShell acts on these even inside double quotes: $5 is a variable.
_SPECIAL_TO_POWERSHELL = re.compile('[$`"“”„]')
_PLAIN_ON_WINDOWS = re.compile(r"--[a-z-]+|\w[\w./:\\-]*")
_COMPILING = "Compiling for this machine: about 10 s, on the first run only."


def say(text: str = "") -> None:
    _write(text, sys.stdout)


def note(text: str) -> None:
    _write(text, sys.stderr)


def error(text: str) -> None:
    note(f"Error: {without_passwords(text)}")


def deliver(result: str, paths: Sequence[object]) -> None:
    """The end of a command: what it found, wrapped to the terminal, and the files that it wrote."""
    width = min(shutil.get_terminal_size().columns, _WIDEST) if sys.stdout.isatty() else sys.maxsize
    for line in result.splitlines():
        indent = " " * (len(line) - len(line.lstrip(" ")))
        say(textwrap.fill(line, width, subsequent_indent=indent, break_on_hyphens=False))
    if paths:
        say(f"\nWrote {', '.join(map(str, paths))}")


def suggest(*words: object) -> None:
    """Print a command to copy. Every command that winnable offers goes through here. Give each file as a `Path`."""
    # A file called -x.csv would pass for an option.
    texts = [f"./{word}" if isinstance(word, PurePath) and str(word)[0] == "-" else str(word) for word in words]
    if sys.platform != "win32":
        say(f"  winnable {shlex.join(texts)}")
        return
    say(f"  winnable {' '.join(map(_for_command_prompt, texts))}")
    if any(map(_SPECIAL_TO_POWERSHELL.search, texts)):
        say(f"or, in PowerShell:\n  winnable {' '.join(map(_for_powershell, texts))}")


def _for_command_prompt(text: str) -> str:
    """In double quotes, which PowerShell understands too."""
    if _PLAIN_ON_WINDOWS.fullmatch(text):
        return text
    # Backslashes are doubled before a quote. So is a quote itself, since to Command Prompt \" would end the quoting.
    return '"' + re.sub(r'(\\+)(?="|\Z)', r"\1\1", text).replace('"', '""') + '"'


def _for_powershell(text: str) -> str:
    return text if _PLAIN_ON_WINDOWS.fullmatch(text) else "'" + re.sub("(['‘’‚‛])", r"\1\1", text) + "'"


def aligned(rows: Sequence[Sequence[str]]) -> str:
    """A table whose first column holds names, and the rest figures."""
    first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    return "\n".join("  ".join(["", name.ljust(first), *map(str.rjust, cells, widths)]) for name, *cells in rows)


def plain(text: str) -> str:
    return _UNSAFE.sub(lambda found: found[0].encode("unicode_escape").decode(), text)


def _write(text: str, stream: TextIO) -> None:
    encoding = stream.encoding or "utf-8"
    print(plain(text).encode(encoding, "backslashreplace").decode(encoding), file=stream, flush=True)


@contextmanager
def attended() -> Iterator[None]:
    """Show warnings, progress and the compiling of kernels while a command runs."""
    with _plain_warnings(), _compile_notice(), _progress_bars():
        yield


@contextmanager
def loading() -> Iterator[None]:
    """Modules and models last to the end, so looking for garbage among them is a tenth of a small job wasted."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


@contextmanager
def _plain_warnings() -> Iterator[None]:
    shown: set[str] = set()

    def show(message: Warning | str, *_: Any, **__: Any) -> None:
        text = f"Note: {message.for_command_line}" if isinstance(message, WinnableWarning) else f"Warning: {message}"
        if text not in shown:
            shown.add(text)
            note(text)

    with warnings.catch_warnings():
        warnings.simplefilter("always", WinnableWarning)
        warnings.showwarning = show
        yield


@contextmanager
def _compile_notice() -> Iterator[None]:
    from numba.core import event

    first = threading.Lock()
    was_collecting: list[bool] = []

    class Notice(event.Listener):
        def on_start(self, _event: Any) -> None:
            if first.acquire(blocking=False):
                note(_COMPILING)
            # Looking for garbage would take a tenth of the compiler's time. Numba compiles in one thread at a time.
            was_collecting.append(gc.isenabled())
            gc.disable()

        def on_end(self, _event: Any) -> None:
            if was_collecting.pop():
                # Most of what the compiler made is there to stay, and would be searched again and again.
                gc.freeze()
                gc.enable()

    with event.install_listener("numba:compile", Notice()):
        yield


@contextmanager
def _progress_bars() -> Iterator[None]:
    if not sys.stderr.isatty():
        yield
        return
    from rich import progress as rich
    from rich.console import Console

    columns = (
        rich.SpinnerColumn(),
        rich.TextColumn("{task.description}", markup=False),
        rich.BarColumn(),
        rich.TaskProgressColumn(),
        rich.TimeElapsedColumn(),
    )
    bars = rich.Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False)
    lock = threading.Lock()

    @contextmanager
    def show(description: str, total: int | None) -> Iterator[progress.Advance]:
        # The display lives only while there is a task, so that results never land among the bars.
        with lock:
            task = bars.add_task(plain(description), total=total)
            bars.start()
        try:
            yield lambda steps: bars.advance(task, steps)
        finally:
            with lock:
                bars.remove_task(task)
                if not bars.tasks:
                    bars.stop()

    try:
        with progress.reporting_to(show):
            yield
    finally:
        bars.stop()
