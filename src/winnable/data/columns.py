"""One column becomes numbers, days or labels."""

from collections.abc import Iterable
from typing import Any, Literal

import numpy as np
import pandas as pd
from pandas.api import types

from winnable.arrays import Floats, Integers, Label
from winnable.errors import InputError, counted, quoted

Kind = Literal["number", "category", "date"]

_NUMBER_TYPES = {"integer", "floating", "mixed-integer-float", "decimal", "boolean", "empty"}
_DURATION_TYPES = {"timedelta", "timedelta64"}
_DATE_TYPES = {"date", "datetime", "datetime64", "period"}
_EPOCH = pd.Timestamp("1970-01-01", tz="UTC").as_unit("s")
_DAY = np.timedelta64(1, "D")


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


def to_numbers(column: pd.Series) -> Floats:
    """Floats, with NaN for a blank. float32 and float64 columns are not copied."""
    return numbers_and_blanks(column)[0]


def numbers_and_blanks(column: pd.Series) -> tuple[Floats, bool]:
    """What `to_numbers` gives, and whether any is blank. One read settles both, which counts for a wide array."""
    if column.dtype in (np.float32, np.float64):
        numbers = column.to_numpy()
    elif types.is_numeric_dtype(column.dtype) and not types.is_complex_dtype(column.dtype):
        numbers = column.to_numpy(dtype=np.float64, na_value=np.nan)
    elif types.infer_dtype(column, skipna=True) in _DURATION_TYPES:
        numbers = (pd.to_timedelta(column) / _DAY).to_numpy(dtype=np.float64, na_value=np.nan)
    else:
        values = column.astype(object)
        parsed = pd.to_numeric(values.where(values.notna(), np.nan), errors="coerce")
        _refuse_unparsed(values, parsed, "numbers")
        if types.is_complex_dtype(parsed.dtype):
            raise InputError(f"Column {column.name!r} holds complex numbers. Complex data not supported.")
        numbers = parsed.to_numpy(dtype=np.float64, na_value=np.nan)
    unusual = numbers[~np.isfinite(numbers)]
    if infinite := int(np.isinf(unusual).sum()):
        raise InputError(
            f"Column {column.name!r} is infinite in {counted(infinite)}. Replace inf with a number or a blank."
        )
    return numbers, len(unusual) > 0


def to_days(column: pd.Series) -> Floats:
    """Days since 1970 in UTC, with NaN for a blank. A time without a zone is taken as UTC."""
    if column.isna().all():
        return np.full(len(column), np.nan)
    if types.is_numeric_dtype(column.dtype):
        raise InputError(f"Column {column.name!r} should hold dates, but holds numbers. Convert it to dates.")
    if isinstance(column.dtype, pd.PeriodDtype):
        column = column.dt.to_timestamp()
    if not types.is_datetime64_any_dtype(column.dtype):
        column = column.astype(object)
    moments = pd.to_datetime(column, utc=True, format="ISO8601", errors="coerce")
    _refuse_unparsed(column, moments, "dates, written as 2025-12-31")
    return np.asarray(((moments - _EPOCH) / _DAY).to_numpy(dtype=np.float64, na_value=np.nan))


def to_complete_numbers(column: pd.Series, role: str) -> Floats:
    """float64 values of a column in which no blank is allowed, such as a weight or a score."""
    numbers = to_numbers(column).astype(np.float64, copy=False)
    refuse_blanks(int(np.isnan(numbers).sum()), column, role)
    return numbers


def refuse_blanks(count: int, column: pd.Series, role: str) -> None:
    if count:
        raise InputError(
            f"The {role} ({column.name!r}) is blank in {counted(count)}. Fill them in, or leave those rows out."
        )


def _refuse_unparsed(column: pd.Series, parsed: pd.Series, expected: str) -> None:
    failed = column[parsed.isna().to_numpy() & column.notna().to_numpy()]
    failed = failed[failed.astype(str).str.strip().to_numpy() != ""]
    if len(failed):
        raise InputError(
            f"Column {column.name!r} should hold {expected}, but has {quoted(failed.unique().tolist(), most=3)} "
            f"in {counted(len(failed))}. Correct them, or leave them blank."
        )


def to_labels(column: pd.Series) -> tuple[Integers, list[Label]]:
    """Each row's position among the column's distinct labels, or -1 for a blank. Empty text is blank."""
    try:
        codes, distinct = pd.factorize(column)
    except TypeError as error:
        raise InputError(f"Column {column.name!r} holds lists or objects. Give one label a row.") from error
    labels: dict[str, Label] = {}
    texts = []
    for value in distinct.tolist():
        texts.append(label_text(value))
        if texts[-1].strip():
            labels.setdefault(texts[-1], plain_label(value))
    position = {text: index for index, text in enumerate(labels)}
    recode = np.array([*(position.get(text, -1) for text in texts), -1], dtype=np.int32)
    return recode[codes], list(labels.values())


def plain_label(value: Any) -> Label:
    if isinstance(value, np.generic):
        value = value.item()
    # A blank turns a column of whole numbers into floats, which must not rename its labels.
    if isinstance(value, float) and value.is_integer():
        return int(value)
    return value if isinstance(value, str | int | float) else str(value)


def label_text(value: Any) -> str:
    return str(plain_label(value))


def spelling_key(value: Any) -> str:
    """What is left of a label when letter case and stray spaces are set aside."""
    return " ".join(label_text(value).split()).casefold()


def find_label(wanted: Any, labels: Iterable[Label]) -> Label | None:
    """The label that the user means: "1", 1 and True are alike, and so are "Control" and "control"."""
    key = spelling_key(wanted)
    return next((label for label in labels if label == wanted or spelling_key(label) == key), None)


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
    return sorted(labels, key=lambda label: (isinstance(label, str), label))
