"""A folder of results, whose files appear together or not at all."""

import json
import math
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from winnable.errors import InputError
from winnable.io.atomic import atomic_paths

MODEL, REPORT, SUMMARY = "model.winnable", "report.html", "summary.json"


def check_folder(folder: str | os.PathLike[str]) -> None:
    """Refuse, before the work starts, a folder that could not be written. Nothing is created."""
    target = Path(folder).absolute()
    nearest = next(path for path in (target, *target.parents) if path.exists())
    if not nearest.is_dir():
        raise InputError(f"Cannot write into {folder}: {nearest} is a file. Name a folder[[| with --out]].")
    if not os.access(nearest, os.W_OK | os.X_OK):
        raise InputError(f"Cannot write into {folder}: no permission. Choose another place[[| with --out]].")
    for name in (MODEL, REPORT, SUMMARY):
        if (target / name).is_dir():
            raise InputError(f"Cannot write {target / name}: it is a folder. Choose another place[[| with --out]].")


def write_folder(folder: str | os.PathLike[str], files: Mapping[str, str | Callable[[Path], Any]]) -> list[Path]:
    """`files` gives each name its text, or a function that writes to a path with the same extension."""
    check_folder(folder)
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
