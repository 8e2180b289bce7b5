"""Which of a file's first rows names the columns."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from statistics import median_high

import pyarrow as pa

from winnable.data.files.cells import trimmed
from winnable.errors import InputError, counted, quoted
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
        _refuse_data_as_names(lines[start], file)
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
    for index, (line, below) in enumerate(pairwise(lines[start:]), start):
        if len(line.filled) >= usual:
            return index if below.numbers and not line.numbers else start
    return start


def _refuse_data_as_names(line: Line, file: str) -> None:
    numbers = line.numbers
    counting = all(map(str.isdecimal, numbers)) and all(int(b) - int(a) == 1 for a, b in pairwise(numbers))
    if numbers and (len(numbers) > len(line.filled) / 2 or not all(map(str.isdecimal, numbers))):
        if counting and len(numbers) > 2:
            return
        raise InputError(
            f"Line {line.number} of {file} looks like data, not column names: {quoted(line.cells, most=4)}. Add a "
            f"row of names above it or, if these are the names, set [[header_row|--header-row]] to {line.number}."
        )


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
