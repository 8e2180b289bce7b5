"""Small operations on Arrow columns of text, shared by the reader and the writer."""

import re
from collections.abc import Callable
from datetime import date, datetime, time, timedelta
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from winnable.arrays import Booleans
from winnable.data.columns import Kind
from winnable.data.values import MISSING_MARKERS, SPREADSHEET_ERROR

_MARKERS = pa.array(MISSING_MARKERS)
_LARGEST_EXACT = 2**53
_INVISIBLE = " \t\r\n\u00a0\u2009\u202f\u200b\u200e\u200f\u3000\ufeff"


def is_text(kind: pa.DataType) -> bool:
    if pa.types.is_dictionary(kind):
        return is_text(kind.value_type)
    return bool(pa.types.is_string(kind) or pa.types.is_large_string(kind) or kind == pa.string_view())


def native_kind(kind: pa.DataType) -> Kind | None:
    """The kind that a type settles. Plain text settles none, and is judged by its values."""
    if pa.types.is_timestamp(kind) or pa.types.is_date(kind):
        return "date"
    counts = (pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal, pa.types.is_boolean, pa.types.is_duration)
    if any(test(kind) for test in (*counts, pa.types.is_null)):
        return "number"
    return None if is_text(kind) and not pa.types.is_dictionary(kind) else "category"


def is_single_value(kind: pa.DataType) -> bool:
    return native_kind(kind) != "category" or is_text(kind) or pa.types.is_time(kind) or is_uuid(kind)


def is_uuid(kind: pa.DataType) -> bool:
    return bool(kind == pa.uuid())


def whole(column: pa.Array | pa.ChunkedArray) -> pa.Array:
    """One array, with any dictionary spelled out."""
    if pa.types.is_dictionary(column.type):
        column = column.cast(column.type.value_type)
    if isinstance(column, pa.ChunkedArray):
        column = column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
    return column


def as_text(column: pa.Array | pa.ChunkedArray) -> pa.Array:
    """Any column of single values as text, with null for NaN."""
    column = whole(column)
    if is_uuid(column.type):
        return pa.array([value and str(value) for value in column.to_pylist()], pa.string())
    if pa.types.is_floating(column.type):
        column = column.cast(pa.float32()) if column.type == pa.float16() else column
        column = pc.if_else(pc.is_nan(column), None, column)
        is_whole = pc.and_(pc.equal(pc.floor(column), column), pc.less(pc.abs(column), 1e18))
        if pc.any(is_whole).as_py():
            # Arrow would write a long whole number, such as an id from a workbook, with an exponent.
            return pc.if_else(is_whole, column.cast(pa.int64(), safe=False).cast(pa.string()), column.cast(pa.string()))
    text = column.cast(pa.string())
    if pa.types.is_timestamp(column.type):
        return pc.replace_substring_regex(text, r"\.0+($|[Z+-])", r"\1")
    return text


def any_as_text(column: pa.Array) -> pa.Array:
    """Text for any column, even of lists or bytes, which only Parquet can hold as they are."""
    if is_single_value(column.type) and not pa.types.is_duration(column.type):
        return as_text(column)
    return pa.array([None if value is None else str(value) for value in column.to_pylist()], pa.string())


def for_survey(column: pa.Array | pa.ChunkedArray) -> pa.Array:
    """The column in a type whose values can be counted and hashed."""
    if pa.types.is_floating(column.type) or pa.types.is_decimal(column.type) or pa.types.is_null(column.type):
        return whole(column).cast(pa.float64())
    return as_text(column) if native_kind(column.type) in (None, "category") else whole(column)


def trimmed(text: pa.Array) -> pa.Array:
    """Without the spaces around each value, and with empty text for null."""
    return pc.utf8_trim(text.fill_null(""), _INVISIBLE)


def flags(mask: pa.Array) -> Booleans:
    return np.asarray(mask.fill_null(False).to_numpy(zero_copy_only=False))


def matches(text: pa.Array, pattern: str) -> Booleans:
    """Which values match the pattern from end to end."""
    return flags(pc.match_substring_regex(text, f"^(?:{pattern})$"))


def is_marker(text: pa.Array) -> Booleans:
    lower = pc.utf8_lower(text)
    return flags(pc.is_in(lower, _MARKERS)) | matches(lower, SPREADSHEET_ERROR)


def per_distinct(text: pa.Array, convert: Callable[[pa.Array], pa.Array]) -> pa.Array:
    """Convert each distinct value once, trimmed, and spread the results over the rows."""
    encoded = text.dictionary_encode()
    return convert(trimmed(encoded.dictionary)).take(encoded.indices)


def without_empty_rows(table: pa.Table) -> pa.Table:
    empty = np.arange(len(table))
    for column in table.columns:
        cells = whole(column if len(empty) == len(table) else column.take(empty))
        empty = empty[flags(pc.equal(trimmed(cells), "") if is_text(cells.type) else cells.is_null())]
        if not len(empty):
            return table
    return table.take(np.delete(np.arange(len(table)), empty))


def column_of(cells: list[Any]) -> pa.Array:
    """Python values of one type keep it. Mixed ones become text, and are then read as CSV would be."""
    values = [None if cell == "" or cell != cell else cell for cell in cells]
    types = set(map(type, values)) - {type(None)}
    if types and types <= {int, float}:
        exact = all(value is None or (value % 1 == 0 and abs(value) <= _LARGEST_EXACT) for value in values)
        return pa.array(values, pa.float64()).cast(pa.int64() if exact else pa.float64())
    if types == {date, datetime}:
        return pa.array([datetime.combine(value, time()) if type(value) is date else value for value in values])
    if len(types) < 2 and types <= {str, bool, date, datetime, time, timedelta}:
        return pa.array(values, None if types else pa.string())
    texts = [None if value is None else cell_text(value) for value in values]
    if any(isinstance(value, str) and "," in value for value in values):
        # Beside text with decimal commas, the number 1.234 must not pass for a thousand.
        texts = [
            re.sub(r"(\.\d{3})$", r"\g<1>0", text) if text and isinstance(value, float) else text
            for value, text in zip(values, texts, strict=True)
        ]
    return pa.array(texts, pa.string())


def cell_text(cell: Any) -> str:
    if isinstance(cell, bool):
        return str(cell).upper()
    return str(int(cell) if isinstance(cell, float) and cell.is_integer() else cell)
