"""Which of a file's first rows names the columns."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from statistics import median_high

import pyarrow as pa

from winnable.errors import InputError, counted, quoted
from winnable.io.cells import trimmed
from winnable.limits import MAX_COLUMNS

HEAD_ROWS = 200
# The name that pandas gives to the row labels that it and R write without one.
ROW_LABELS = "Unnamed: 0"
_NUMBER = re.compile(r"[-+]?[\d.,]*\d")
_NAME_THE_ROW = "If the names are on another line, give its number with [[header_row=|--header-row]]."


@dataclass(frozen=True)
class Line:
    number: int
    cells: Sequence[str]

    @property
    def filled(self) -> list[int]:
        return [position for position, cell in enumerate(self.cells) if cell.strip()]

    @property
    def numbers(self) -> list[str]:
        return [cell.strip() for cell in self.cells if _NUMBER.fullmatch(cell.strip())]


@dataclass(frozen=True)
class Header:
    """`names` has one entry a cell, and is empty text for a column that has no name and must stay empty."""

    line: int
    names: list[str]
    notes: list[str]


def find_header(head: Sequence[Line], file: str, given: int | None) -> Header:
    refuse_too_wide(max((len(line.cells) for line in head), default=0), file)
    lines = [line for line in head if line.filled]
    if not lines:
        raise InputError(f"{file} is empty. Give a file with a row of column names and rows of data.")
    if given is None:
        start = _first_full_row(lines)
        if _looks_like_data(lines, start):
            raise InputError(
                f"Line {lines[start].number} of {file} looks like data, not column names: "
                f"{quoted(lines[start].cells, most=4)}. Put a name for each column above it, or give the number of "
                "the line that has the names with [[header_row=|--header-row]]."
            )
    elif (start := next((index for index, line in enumerate(lines) if line.number == given), -1)) < 0:
        raise InputError(f"Line {given} of {file} is empty, so it cannot be the [[header_row|--header-row]].")
    names = trimmed(pa.array(lines[start].cells, pa.string())).to_pylist()
    notes = [f"Skipped {counted(start, 'line')} above the column names in {file}."] if start else []
    row_labels = [line.cells[0].strip() for line in lines[start + 1 :]]
    if not names[0] and any(row_labels) and all(row_labels) and len(set(row_labels)) == len(row_labels):
        names[0] = ROW_LABELS
        notes.append(f"The first column of {file} has no name, and is called {ROW_LABELS!r}.")
    refuse_repeated_names([name for name in names if name], file)
    return Header(lines[start].number, names, notes)


def _first_full_row(lines: Sequence[Line]) -> int:
    """Titles fill few cells. Only a row that is plainly names lets a fuller row above it be passed over."""
    usual = median_high(len(line.filled) for line in lines[len(lines) // 2 :])
    start = next(index for index, line in enumerate(lines) if len(line.filled) > usual / 2)
    data = next((index for index, line in enumerate(lines) if line.numbers and len(line.filled) >= usual), 0)
    if data > start + 1:
        *above, names = lines[:data]
        fullest = all(len(line.filled) < len(names.filled) for line in above)
        if fullest and not names.numbers and len(names.filled) <= len(lines[data].cells):
            return data - 1
    return start


def _looks_like_data(lines: Sequence[Line], start: int) -> bool:
    line, numbers = lines[start], lines[start].numbers
    if not all(map(str.isdecimal, numbers)):
        return True
    if len(numbers) > 2 and all(int(after) - int(before) == 1 for before, after in pairwise(numbers)):
        return False  # years, or the 0, 1, 2 of an array
    if start == 0:
        return len(numbers) > len(line.filled) / 2
    # What was taken for a title may be the names, so the doubt must be smaller.
    others = [other.cells for other in lines[start + 1 :] if other.cells != line.cells]
    return bool(numbers) or any(a == b != "" for cells in others for a, b in zip(line.cells, cells, strict=False))


def refuse_too_wide(n_columns: int, file: str) -> None:
    if n_columns > MAX_COLUMNS:
        raise InputError(f"{file} has {n_columns:,} columns, over the limit of {MAX_COLUMNS:,}. Save fewer.")


def refuse_repeated_names(names: Sequence[str], file: str) -> None:
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(f"More than one column of {file} is called {quoted(repeated)}. Give each its own name.")


def unnamed_column(position: int, value: object, place: str, file: str) -> InputError:
    return InputError(
        f"Column {position + 1} of {file} has no name, but holds {quoted([value])} on {place}. Name the column or "
        f"delete it. {_NAME_THE_ROW}"
    )
