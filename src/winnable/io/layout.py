"""Which rows of a file are not data: titles and the names above it, units, totals, and notes below it."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise, product
from statistics import median_high

import numpy as np
import pyarrow as pa

from winnable.arrays import Floats, Integers
from winnable.errors import InputError, counted, quoted
from winnable.io.cells import as_text, is_single_value, trimmed
from winnable.io.numbers import Numerals, plain_numbers
from winnable.io.part import Part
from winnable.limits import MAX_COLUMNS

HEAD_ROWS = 200
# The name that pandas gives to the row labels that it and R write without one.
ROW_LABELS = "Unnamed: 0"
_NUMBER = re.compile(r"[-+]?[\d.,]*\d")
_PROSE = (re.compile(r"[^\W\d]: "), re.compile(r"^\W|^\d\) "), re.compile(r"(?:\S+\s+){4}"))
# A last row with such a name that does not add up, such as an average, is refused.
_TOTAL = re.compile(r"(?i)(?:grand |sub)?(?:totals?|sum|summe|gesamt|totaal|totale|average):?")
_UNIT = re.compile(r"(?i)(?!(?:n/?a|nan|null|none|[.?])$)\D+[23]?\W*")
# A long column is added up only if a value at one of its ends dwarfs the rows near them.
_END_ROWS = 1024
# Amounts are compared as whole numbers of ten-thousandths, so that sums are exact.
_TICKS = 10_000
# A coincidence that matches a sum to this many digits is rarer than one in ten thousand.
_TOTAL_DIGITS = 4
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
        return [cell.strip() for cell in self.cells if is_number(cell)]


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
    checked_names([name for name in names if name], file)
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


def is_number(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(cell.strip()))


def find_footer(tail: Sequence[Line], header: Header, file: str) -> tuple[int | None, list[str]]:
    """The number of the first line of notes below the data, and a sentence that says so.

    A note is one cell of words. A customer with nothing but a name looks the same, so the note must also stand apart:
    below an empty row, or written as nothing above it in its column is.
    """
    lines = [line for line in tail if line.filled and line.number > header.line]
    end = 1 + max((index for index, line in enumerate(lines) if len(line.filled) > 1), default=len(lines))
    data = lines[:end]
    for before, line in pairwise(lines[end - 1 :]):
        position = line.filled[0]
        text, above = line.cells[position].strip(), [cell for row in data for cell in row.cells[position:][:1]]
        is_apart = line.number > before.number + 1 and all(len(row.filled) > 1 for row in data)
        is_prose = any(style.search(text) and not any(map(style.search, map(str.strip, above))) for style in _PROSE)
        is_like_above = re.sub(r"\d+", "0", text) in {re.sub(r"\d+", "0", cell.strip()) for cell in above}
        if re.search(r"[^\d\s.,]{3}", text) and (is_apart or is_prose) and not is_like_above:
            return line.number, [f"Skipped the notes from line {line.number} of {file} on: {quoted([text])}."]
    return None, []


def rows_to_skip(part: Part, names: list[str]) -> list[int]:
    """The positions of any row of units, and of rows that are sums of the others in some of these columns."""
    if not names or part.n_rows < 2:
        return []
    first = next(part.scan(names))[:_END_ROWS]
    ends, columns = [first, *part.scan(names, max(len(first), part.n_rows - _END_ROWS))], []
    for name in names:
        amounts = _amounts([table[name] for table in ends])
        sizes, inner = np.nan_to_num(np.abs(amounts)), slice(1, -3)
        if len(amounts) == part.n_rows:
            columns.append(amounts)
        elif max(sizes[0], *sizes[-3:]) > max(sizes[inner].max(initial=0), abs(np.nansum(amounts[inner])) / 3):
            columns.append(np.concatenate([_amounts([table[name]]) for table in part.scan([name])]))
    if totals := _sums_among(columns):
        which = "which is the total" if len(totals) == 1 else f"and {len(totals) - 1:,} more, which are totals"
        part.notes.append(f"Skipped {part.place(totals[0])} of {part.name}, {which} of the other rows.")
    for name in names[:3] if part.n_rows - 1 not in totals else ():
        last = trimmed(as_text(ends[-1][name][-1:]))[0].as_py()
        if _TOTAL.fullmatch(last) and (row := part.find(name, last)) == part.n_rows - 1:
            raise InputError(
                f"Column {name!r} has {last!r} on {part.place(row)} of {part.name}, which looks like a row of totals. "
                "Remove the row or, if it is data, name the column in [[categories=|--categories]]."
            )
    if _is_units(next(part.scan(part.names))[:_END_ROWS]):
        part.notes.append(f"Skipped {part.place(0)} of {part.name}, which holds units and no data.")
        return [0, *totals]
    return totals


def _is_units(rows: pa.Table) -> bool:
    """Whether the first row has a word or a dash above two or more columns of numbers, and nothing anywhere else."""
    n_units = 0
    for column in rows.columns:
        if is_single_value(column.type) and (unit := trimmed(as_text(column[:1]))[0].as_py()):
            if not _UNIT.fullmatch(unit) or np.isnan(_amounts([column[1:]])).sum() >= (len(column) - 1) / 2:
                return False
            n_units += 1
    return n_units > 1


def _amounts(pieces: list[pa.ChunkedArray]) -> Floats:
    """Numbers under the decimal mark that fits most of them, with NaN for anything else."""
    text = pa.concat_arrays([as_text(piece) for piece in pieces])
    if (numbers := plain_numbers(text)) is None:
        numerals = Numerals.split(trimmed(text))
        numbers = numerals.values(max(".,", key=lambda mark: numerals.fits[mark].sum()))
    return np.asarray(numbers.to_numpy(zero_copy_only=False))


def _sums_among(columns: Sequence[Floats]) -> list[int]:
    """The rows on which the columns agree: totals below their rows or above, with subtotals or without."""
    digits = defaultdict[tuple[int, ...], float](float)
    for column in (column for column in columns if np.nansum(np.abs(column)) < 2**62 / _TICKS):
        ticks, found = np.round(np.nan_to_num(column) * _TICKS).astype(np.int64), {}
        for step, subtotals in product((1, -1), (True, False)):
            rows, agreement = _running_totals(ticks[::step], subtotals)
            found[tuple(sorted(np.arange(len(ticks))[::step][rows].tolist()))] = agreement
        for totals, agreement in found.items():
            digits[totals] += agreement
    return max([[], *(list(rows) for rows in digits if digits[rows] >= _TOTAL_DIGITS)], key=len)


def _running_totals(values: Integers, subtotals: bool) -> tuple[list[int], float]:
    """Rows that each add up those since the one before, to the very end, and the digits of agreement in all."""
    values, rows, digits, start = np.trim_zeros(values, "b"), list[int](), dict[int, float](), 0
    unit, sums = int(np.gcd.reduce(values, initial=0)), np.r_[0, np.cumsum(values)]
    # Figures that were rounded for display miss their total by a little.
    slack = np.minimum(min(unit, _TICKS) * np.sqrt(len(values)), np.abs(values) / 1000)
    while start < len(values):
        is_grand = bool(rows) and start == len(values) - 1
        misses = np.abs(values[start:] - (values[rows].sum() if is_grand else sums[start:-1] - sums[start]))
        if not len(found := np.flatnonzero((misses <= slack[start:]) & (values[start:] != 0))):
            return [], 0.0
        row = start + int(found[0 if subtotals else -1])
        total, added = abs(float(values[row])), np.abs(values[rows] if is_grand else values[start:row])
        # A repeat of one value proves nothing, nor does a pattern that repeats. A sum that dwarfs its parts does:
        # any one row is the largest only once in so many rows, and a multiple of the next largest more rarely still.
        matched = min(total, added.sum() - added.max()) / max(unit, 2 * misses[row - start])
        odds = matched * (total / added.max()) ** 2 * (np.count_nonzero(added) + 1 if total > added.max() else 1)
        digits[values[row]] = np.log10(odds) if odds > 10 else 0.0
        rows, start = [*rows, row], row + 1
    return (rows, sum(digits.values())) if len(rows) < len(values) / 2 else ([], 0.0)


def refuse_too_wide(n_columns: int, file: str) -> None:
    if n_columns > MAX_COLUMNS:
        raise InputError(f"{file} has {n_columns:,} columns, over the limit of {MAX_COLUMNS:,}. Save fewer.")


def checked_names(names: list[str], file: str) -> list[str]:
    refuse_too_wide(len(names), file)
    if not names:
        raise InputError(f"{file} is empty. Give a file with columns and rows of data.")
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(f"More than one column of {file} is called {quoted(repeated)}. Give each its own name.")
    return names


def unnamed_column(position: int, value: object, place: str, file: str) -> InputError:
    return InputError(
        f"Column {position + 1} of {file} has no name, but holds {quoted([value])} on {place}. Name the column or "
        f"delete it. {_NAME_THE_ROW}"
    )
