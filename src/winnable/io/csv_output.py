"""CSV that keeps each value as typed, and that a spreadsheet can open without running anything."""

import gzip
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from winnable.io.cells import as_text, flags, is_marker, is_single_value, is_text, matches, trimmed, whole
from winnable.io.numbers import Numerals, plain_numbers

_FORMULA_START = r"^[\s\p{Zs}]*[-=+@＝＋－＠]"
_PHONE = r"\+ ?\(?\d[\d ()./-]{5,}\d(?: ?(?:x|ext\.?) ?\d+)?"


@dataclass(frozen=True)
class CsvStyle:
    delimiter: str
    decimal: str
    bom: bool
    verbatim: bool


def write_csv(path: Path, tables: Iterable[pa.Table], style: CsvStyle, *, compressed: bool) -> tuple[int, int]:
    """The counts of rows written and of cells given an apostrophe.

    Arrow's own writer quotes all text or none, which would put quotes around every number kept as typed.
    """
    n_rows = n_escaped = 0
    with path.open("wb") as raw, gzip.GzipFile("", "wb", 4, raw, mtime=0) if compressed else raw as file:
        if style.bom:
            file.write("\ufeff".encode())
        for index, table in enumerate(tables):
            if index == 0:
                names, escaped = _cells(pa.array(table.column_names, pa.string()), style)
                file.write((style.delimiter.join(names.to_pylist()) + "\n").encode())
                n_escaped += escaped
            columns, counts = zip(*(_cells(whole(column), style) for column in table.columns), strict=True)
            lines = pc.binary_join_element_wise(*columns, style.delimiter, null_handling="replace")
            ended = pc.binary_join_element_wise(lines, "", "\n")
            file.write(pc.binary_join(pa.ListArray.from_arrays([0, len(ended)], ended), "")[0].as_buffer())
            n_rows, n_escaped = n_rows + len(table), n_escaped + sum(counts)
    return n_rows, n_escaped


def any_as_text(column: pa.Array) -> pa.Array:
    """Text for any column, even of lists or bytes, which only Parquet can hold as they are."""
    if is_single_value(column.type) and not pa.types.is_duration(column.type):
        return as_text(column)
    return pa.array([None if value is None else str(value) for value in column.to_pylist()], pa.string())


def _cells(column: pa.Array, style: CsvStyle) -> tuple[pa.Array, int]:
    text = any_as_text(column)
    if pa.types.is_floating(column.type) or pa.types.is_decimal(column.type):
        return text if style.decimal == "." else pc.replace_substring(text, ".", style.decimal), 0
    if pa.types.is_integer(column.type) or (is_text(column.type) and plain_numbers(text) is not None):
        return text, 0
    encoded = text.dictionary_encode()
    values = encoded.dictionary
    risky = pa.array(np.zeros(len(values), bool) if style.verbatim else _are_formulas(values))
    values = pc.if_else(risky, pc.binary_join_element_wise("'", values, ""), values)
    in_quotes = pc.binary_join_element_wise('"', pc.replace_substring(values, '"', '""'), '"', "")
    # Any likely delimiter is quoted, or a spreadsheet set for another would start a new cell at it.
    special = r'["\r\n\t;]' if style.delimiter == ";" else r'["\r\n\t;,]'
    values = pc.if_else(pc.match_substring_regex(values, special + r"|,\s*[-=+@]"), in_quotes, values)
    return values.take(encoded.indices), pc.sum(risky.take(encoded.indices)).as_py() or 0


def _are_formulas(values: pa.Array) -> np.ndarray:
    risky = flags(pc.match_substring_regex(values, _FORMULA_START)).copy()
    if risky.any():
        suspects = trimmed(values.filter(risky))
        fits = Numerals.split(suspects).fits
        risky[risky] = ~(fits["."] | fits[","] | matches(suspects, _PHONE) | is_marker(suspects))
    return risky
