"""A folder of results. Its files appear together or not at all, and only the command that wrote them replaces them."""

import json
import math
import os
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from winnable.errors import InputError, quoted
from winnable.io.atomic import atomic_paths, check_replaceable

MODEL, REPORT, SUMMARY = "model.winnable", "report.html", "summary.json"
# The first command whose keys are all in a summary wrote it. Every release has written these keys.
_SUMMARY_KEYS = {
    "demo": {"demo", "arms"},
    "fit": {"arms", "control", "model"},
    "evaluate": {"arms", "control"},
    "wallet": {"features", "spend", "notes"},
}


def check_folder(folder: str | os.PathLike[str], command: str, others: Iterable[str | Path] = ()) -> None:
    """Refuse, before the work starts, a folder that `command` cannot write, or where it would replace what is not its.

    `others` are the files that it writes besides the model, the report and the summary. Nothing is created.
    """
    target, elsewhere = Path(folder).absolute(), "Choose another folder[[| with --out]]"
    names = [REPORT, SUMMARY, *others] if command == "evaluate" else [MODEL, REPORT, SUMMARY, *others]
    for path in (target / name for name in names):
        nearest = next(parent for parent in path.parents if parent.exists())
        if not nearest.is_dir():
            raise InputError(f"Cannot write into {folder}: {nearest} is a file. Name a folder[[| with --out]].")
        if not os.access(nearest, os.W_OK | os.X_OK):
            raise InputError(f"Cannot write into {folder}: no permission. {elsewhere}.")
        check_replaceable(path)
    if taken := [str(name) for name in names if (target / name).exists()]:
        owner = _command_of((target / SUMMARY).read_bytes()) if SUMMARY in taken else None
        if owner != command:
            whose = f"the results of {owner}" if owner else f"files that are not from an earlier {command}"
            raise InputError(
                f"{folder} holds {whose}, and {command} would replace {quoted(taken)}. {elsewhere}, or remove them."
            )


def _command_of(summary: str | bytes) -> str | None:
    """Which command wrote a summary, as its keys show."""
    try:
        keys = set(json.loads(summary))
    except (ValueError, TypeError):
        return None
    return next((command for command, marks in _SUMMARY_KEYS.items() if marks <= keys), None)


def write_folder(folder: str | os.PathLike[str], files: Mapping[str, str | Callable[[Path], Any]]) -> list[Path]:
    """`files` gives each name its text, or a function that writes to a path with the same extension."""
    if isinstance(summary := files.get(SUMMARY), str):
        command = _command_of(summary)
        assert command, "a summary must show which command wrote it"
        check_folder(folder, command, sorted(set(files) - {MODEL, REPORT, SUMMARY}))
    paths = [Path(folder) / name for name in files]
    with atomic_paths(*paths) as temporaries:
        for temporary, content in zip(temporaries, files.values(), strict=True):
            if isinstance(content, str):
                temporary.write_text(content, encoding="utf-8", errors="backslashreplace")
            else:
                content(temporary)
    return paths


def to_json(summary: Mapping[str, Any]) -> str:
    """Strict JSON, in which a figure that could not be had is null."""
    return json.dumps(plain_values(summary), indent=2, allow_nan=False) + "\n"


def plain_values(value: Any) -> Any:
    if isinstance(value, np.generic | np.ndarray):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {str(key): plain_values(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain_values(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
