"""One column becomes numbers, days or labels, by the rule for a value in `data.values`."""

import datetime
import math
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

import numpy as np
import pandas as pd
from pandas.api import types

from winnable.arrays import Floats, Integers, Label
from winnable.data.values import (
    LabelLookup,
    NumberRule,
    is_missing,
    label_text,
    plain_label,
    read_day,
    spelling_key,
    tidy,
)
from winnable.errors import InputError, counted, quoted

Kind = Literal["number", "category", "date"]

_NUMBER_TYPES = {"integer", "floating", "mixed-integer-float", "decimal", "boolean", "empty"}
_DURATION_TYPES = {"timedelta", "timedelta64"}
_DATE_TYPES = {"date", "datetime", "datetime64", "period"}
_EPOCH = pd.Timestamp("1970-01-01", tz="UTC").as_unit("s")
_DAY = np.timedelta64(1, "D")
_ANY_NUMBERS = NumberRule()
_AROUND_A_NUMBER = re.compile(r"(\D*?)((?:^[-+])?(?:[1-9]\d{0,2}(?:,\d{3})+(?!\d)|\d*[.,]?\d+))(\D*)", re.ASCII)

# The key in a frame's `attrs` under which the file reader lists the columns that were written with percent signs.
PERCENT_COLUMNS = "percent_columns"
PERCENT_OR_POINTS = (
    "The model was fitted on plain numbers too large to be fractions, so 45% could mean 45 or 0.45. "
    "Write them as they were in fitting."
)
LOST_PERCENT_SIGN = "The model was fitted on percentages, and read 45% as 0.45. Write 45% or 0.45, and not 45."


@dataclass(slots=True)
class Cells:
    """A column of Python values. For a few rows it is far quicker to make and to read than a pandas series."""

    name: str
    values: Sequence[Any]

    def __len__(self) -> int:
        return len(self.values)


Column: TypeAlias = pd.Series | Cells


def kind_of(column: pd.Series) -> Kind:
    """Booleans and durations count as numbers."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        return "category"
    held = types.infer_dtype(column, skipna=True)
    if held in _NUMBER_TYPES or held in _DURATION_TYPES:
        return "number"
    if held in _DATE_TYPES:
        return "date"
    if held in ("string", "bytes", "time", "interval", "categorical"):
        return "category"
    examples = {type(value): value for value in column.dropna().head(10_000)}
    raise InputError(
        f"Column {column.name!r} holds values that are not all numbers, all dates or all text, such as "
        f"{quoted(examples.values())}. Convert it to one type, with None for a blank."
    )


def is_in_percent(column: Column) -> bool:
    """Whether the file reader made these fractions from percentages."""
    return isinstance(column, pd.Series) and column.name in column.attrs.get(PERCENT_COLUMNS, ())


def to_numbers(column: Column, rule: NumberRule = _ANY_NUMBERS) -> Floats:
    """Floats, with NaN for a blank. float32 and float64 columns are not copied."""
    return measure_numbers(column, rule)[0]


def measure_numbers(column: Column, rule: NumberRule = _ANY_NUMBERS) -> tuple[Floats, float, bool]:
    """What `to_numbers` gives, the greatest size among them, and whether any is blank."""
    if isinstance(column, Cells):
        read = _read_cells(column, rule.read, _complain_of_numbers)
        sizes = [abs(number) for number in read if number == number]
        numbers, largest, has_missing = np.array(read), max(sizes, default=0.0), len(sizes) < len(read)
    else:
        numbers = _series_numbers(column, rule)
        # One read of the column settles all three, which counts for a wide array that is stored by row.
        magnitudes = np.abs(numbers)
        has_missing = math.isnan(largest := float(magnitudes.max(initial=0)))
        largest = float(np.fmax.reduce(magnitudes, initial=0)) if has_missing else largest
    if largest == math.inf:
        infinite = counted(int(np.isinf(numbers).sum()))
        raise InputError(f"Column {column.name!r} is infinite in {infinite}. Replace inf with a number or a blank.")
    if is_in_percent(column):
        if not rule.takes_percent:
            raise InputError(f"Column {column.name!r} holds percentages. {PERCENT_OR_POINTS}")
    elif largest > rule.limit:
        _refuse_lost_percent_signs(column, numbers, rule.limit)
    return numbers, largest, has_missing


def _series_numbers(column: pd.Series, rule: NumberRule) -> Floats:
    if column.dtype in (np.float32, np.float64):
        return column.to_numpy()
    if types.is_complex_dtype(column.dtype):
        raise InputError(f"Column {column.name!r} holds complex numbers. Complex data not supported.")
    held = types.infer_dtype(column, skipna=True)
    if held in _DURATION_TYPES:
        return (pd.to_timedelta(column) / _DAY).to_numpy(dtype=np.float64, na_value=np.nan)
    # Arrow's own cast of a decimal can miss the nearest float by one place.
    if held != "decimal" and (types.is_numeric_dtype(column.dtype) or held in ("floating", "mixed-integer-float")):
        return column.to_numpy(dtype=np.float64, na_value=np.nan)
    return _read_distinct(column, rule.read, _complain_of_numbers)


def _refuse_lost_percent_signs(column: Column, numbers: Floats, limit: float) -> None:
    values = column.values if isinstance(column, Cells) else column.to_numpy(dtype=object)
    too_large = np.flatnonzero(np.abs(numbers) > limit).tolist()
    if bare := [float(numbers[row]) for row in too_large if "%" not in str(values[row])]:
        found = quoted(dict.fromkeys(map(plain_label, bare)), most=3)
        raise InputError(f"Column {column.name!r} has {found} in {counted(len(bare))}. {LOST_PERCENT_SIGN}")


def _complain_of_numbers(values: list[Any]) -> tuple[str, str]:
    texts = [value for value in values if isinstance(value, str)]
    if texts and "%" in texts[0] and _ANY_NUMBERS.read(texts[0]) is not None:
        return "plain numbers", PERCENT_OR_POINTS
    has_comma = any(re.search(r"\d,\d", text) for text in texts)
    hint = " A comma could mark thousands or decimals: convert the column, or read the file with read_table."
    return "numbers", "Correct them, or leave them blank." + hint * has_comma


def to_days(column: Column) -> Floats:
    """Days since 1970 in UTC, with NaN for a blank. A time without a zone is taken as UTC."""
    if isinstance(column, Cells):
        return np.array(_read_cells(column, read_day, _complain_of_dates))
    if types.is_datetime64_any_dtype(column.dtype) and getattr(column.dtype, "type", None) is not datetime.date:
        return np.asarray(((pd.to_datetime(column, utc=True) - _EPOCH) / _DAY).to_numpy(np.float64, na_value=np.nan))
    if types.is_numeric_dtype(column.dtype) and column.notna().any():
        raise InputError(f"Column {column.name!r} should hold dates, but holds numbers. Convert it to dates.")
    return _read_distinct(column, read_day, _complain_of_dates)


def _complain_of_dates(_values: list[Any]) -> tuple[str, str]:
    return "dates, written as 2025-12-31", "Correct them, or leave them blank."


# From the values that could not be read, to what the column should hold and the remedy.
_Complaint = Callable[[list[Any]], tuple[str, str]]


def _read_cells(
    cells: Cells, read: Callable[[Any], float | None], complain: _Complaint, codes: Integers | None = None
) -> list[float]:
    """With `codes`, the cells are a column's distinct values, and each row is one of the codes."""
    found: list[Any] = list(map(read, cells.values))
    if None in found:
        failed = [position for position, number in enumerate(found) if number is None]
        values = [cells.values[position] for position in failed]
        n_rows = len(failed) if codes is None else int(np.isin(codes, failed).sum())
        expected, remedy = complain(values)
        shown = quoted({repr(value): value for value in values}.values(), most=3)
        raise InputError(
            f"Column {cells.name!r} should hold {expected}, but has {shown} in {counted(n_rows)}. {remedy}"
        )
    return found


def _read_distinct(column: pd.Series, read: Callable[[Any], float | None], complain: _Complaint) -> Floats:
    codes, distinct = factorize(column)
    return np.array([*_read_cells(Cells(str(column.name), distinct), read, complain, codes), np.nan])[codes]


def factorize(column: Column) -> tuple[Integers, Sequence[Any]]:
    """Each row's position among some values, or -1 for a blank. Only those of a series are all different."""
    try:
        if isinstance(column, Cells):
            hash(tuple(column.values))
            return np.arange(len(column)), column.values
        codes, distinct = pd.factorize(column)
    except TypeError as error:
        raise InputError(f"Column {column.name!r} holds lists or objects. Give one value a row.") from error
    return codes, distinct.tolist()


def to_complete_numbers(column: pd.Series, role: str) -> Floats:
    """float64 values of a column in which no blank is allowed, such as a weight or a score."""
    numbers = to_numbers(column).astype(np.float64, copy=False)
    refuse_missing(int(np.isnan(numbers).sum()), column, role)
    return numbers


def refuse_missing(count: int, column: pd.Series, role: str) -> None:
    if count:
        raise InputError(
            f"The {role} ({column.name!r}) is blank in {counted(count)}. Fill them in, or leave those rows out."
        )


def to_labels(column: Column) -> tuple[Integers, list[Label]]:
    """Each row's position among the column's distinct labels, or -1 for a blank. Empty text is blank."""
    codes, distinct = factorize(column)
    labels: dict[str, Label] = {}
    texts = []
    for value in distinct:
        texts.append("" if is_missing(value) else label_text(value))
        if tidy(texts[-1]):
            labels.setdefault(texts[-1], plain_label(value))
    position = {text: index for index, text in enumerate(labels)}
    recode = np.array([*(position.get(text, -1) for text in texts), -1], dtype=np.int32)
    return recode[codes], list(labels.values())


def find_label(wanted: Any, labels: Iterable[Label]) -> Label | None:
    """The label that the user names: "1", 1.0 and True are alike, and so are "Control" and "control"."""
    labels = list(labels)
    if equal := [label for label in labels if label == wanted]:
        return equal[0]
    position = LabelLookup(labels, knows_truths=False).find(wanted)
    return labels[position] if position >= 0 else None


def refuse_mixed_spellings(labels: Iterable[Label], column: pd.Series, role: str) -> None:
    spellings: dict[str, list[Label]] = {}
    for label in labels:
        spellings.setdefault(spelling_key(label), []).append(label)
    for alike in spellings.values():
        if len(alike) > 1:
            raise InputError(
                f"The {role} ({column.name!r}) has one label spelled in several ways: {quoted(alike)}. "
                "Spell it one way or, if they really differ, give them names that differ by more than case."
            )


def sorted_labels(labels: Iterable[Label]) -> list[Label]:
    """Numbers, then text. Texts that differ only in one number, such as 5 and 25 or 5 mg and 25 mg, follow it."""
    series: dict[object, list[tuple[float, Label]]] = defaultdict(list)
    for label in sorted(labels, key=lambda label: (isinstance(label, str), label)):
        found = _AROUND_A_NUMBER.fullmatch(label.strip()) if isinstance(label, str) else None
        series[(found[1], found[3]) if found else label].append((_amount(found[2]) if found else 0.0, label))
    return [label for members in series.values() for _, label in sorted(members, key=lambda member: member[0])]


def _amount(digits: str) -> float:
    marks_thousands = re.fullmatch(r"[-+]?[1-9]\d{0,2}(,\d{3})+", digits)
    return float(digits.replace(",", "" if marks_thousands else "."))


def is_blank(column: pd.Series) -> np.ndarray:
    return to_labels(column)[0] < 0 if kind_of(column) == "category" else column.isna().to_numpy()
