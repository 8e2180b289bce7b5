"""For each column that is asked for, one function from a batch of its cells to typed values."""

from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from winnable.data.columns import Kind
from winnable.data.files import kinds, labels
from winnable.data.files.cells import TRUTHS, as_text, is_text, per_distinct, trimmed, whole
from winnable.data.files.dates import LAST_SHORT_YEAR, MOMENT, Datings, iso_moments
from winnable.data.files.numbers import Numerals, plain_numbers
from winnable.data.files.options import ReadOptions
from winnable.data.files.stack import Stack
from winnable.data.files.survey import Form, Survey
from winnable.data.schema import Feature
from winnable.errors import counted, quoted

Reader = Callable[[pa.Array], Any]

_SAMPLE_ROWS = 2048
_DAY = np.timedelta64(1, "D")


def native_kind(kind: pa.DataType) -> Kind | None:
    """The kind that a type settles. Plain text settles none, and is judged by its values."""
    if pa.types.is_timestamp(kind) or pa.types.is_date(kind):
        return "date"
    counts = (pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal, pa.types.is_boolean, pa.types.is_duration)
    if any(test(kind) for test in (*counts, pa.types.is_null)):
        return "number"
    return None if is_text(kind) and not pa.types.is_dictionary(kind) else "category"


def is_single_value(kind: pa.DataType) -> bool:
    return native_kind(kind) != "category" or pa.types.is_dictionary(kind) or pa.types.is_time(kind)


def for_survey(column: pa.ChunkedArray) -> pa.Array:
    if pa.types.is_floating(column.type) or pa.types.is_decimal(column.type):
        return whole(column).cast(pa.float64())
    return as_text(column) if native_kind(column.type) in (None, "category") else whole(column)


class Readers:
    """Chooses readers from surveys of whole columns, so that every batch is read alike."""

    def __init__(self, stack: Stack, options: ReadOptions) -> None:
        self._stack, self._options = stack, options
        self.notes: list[str] = []

    def of_numbers(self, name: str, survey: Survey | None, *, chosen: bool) -> Reader:
        if survey is None:
            return _native_numbers
        self._require(name, survey, "number", chosen)
        mark = self.decimal_mark(survey)
        if survey[Form.PERCENT]:
            self.notes.append(f"Percentages in {name!r} were read as fractions: 5% is 0.05.")
        if survey[Form.TRUTH] and not chosen:
            return lambda cells: _native_numbers(parse_numbers(as_text(cells), mark).cast(pa.bool_()))
        return lambda cells: _native_numbers(parse_numbers(as_text(cells), mark))

    def of_dates(self, name: str, survey: Survey | None, *, chosen: bool) -> Reader:
        if survey is None:
            return lambda cells: cells.cast(MOMENT, safe=False).to_numpy(zero_copy_only=False)
        self._require(name, survey, "date", chosen)
        order = kinds.date_order(survey, self._options.date_order, self._orders_elsewhere)
        if survey[Form.OPEN_DATE]:
            self.notes.append(f"Dates in {name!r}, such as {survey[Form.OPEN_DATE].example}, were read as {order}.")
        if survey[Form.SHORT_YEAR]:
            self.notes.append(
                f"Two-digit years in {name!r} were read as 19{LAST_SHORT_YEAR + 1} to 20{LAST_SHORT_YEAR}."
            )
        return lambda cells: _parse_dates(as_text(cells), order).to_numpy(zero_copy_only=False)

    def of_labels(self, name: str, survey: Survey, feature: Feature | None = None) -> Reader:
        if survey.tally is None:
            if feature is None:
                return _exact_labels
            return lambda cells: _model_labels(as_text(cells), feature)
        values = as_text(survey.tally["value"])
        if feature is None:
            spellings = labels.commonest_spellings(values, survey.tally["rows"].to_pylist())
        else:
            spellings = labels.model_spellings(values, feature)
        if merged := labels.merged_spellings(spellings):
            pairs = [f"{quoted([value])} as {quoted([label])}" for value, label in merged[:4]]
            more = f", and {counted(len(merged) - 4, 'more spelling')} likewise" if len(merged) > 4 else ""
            self.notes.append(f"In {name!r}, read {', '.join(pairs)}{more}.")
        read = labels.category_reader(spellings)
        return lambda cells: read(as_text(cells))

    def of_ids(self, name: str, survey: Survey) -> Reader:
        """Plain whole numbers stay numbers, which take far less memory than millions of labels."""
        others = (Form.BLANK, Form.MARKER, Form.DATE, Form.TRUTH, Form.WORD, Form.FRACTION, Form.MARKED)
        kind = self._stack.schema.field(name).type
        if (is_text(kind) or pa.types.is_signed_integer(kind) or pa.types.is_floating(kind)) and not (
            kinds.is_code(survey) or any(survey[form] for form in others)
        ):
            return lambda cells: (trimmed(as_text(cells)) if is_text(kind) else cells).cast(pa.int64()).to_numpy()
        return _exact_labels

    def decimal_mark(self, survey: Survey) -> str:
        point_is_usual = all(part.delimiter == "," for part in self._stack.parts)
        return kinds.decimal_mark(survey, self._options.decimal, self.marks_elsewhere, point_is_usual)

    def plain_mark(self, survey: Survey) -> str | None:
        """The decimal mark of a column that loses nothing by being stored as numbers, or else None."""
        losses = (Form.MARKER, Form.DATE, Form.TRUTH, Form.WORD, Form.PADDED, Form.LONG, Form.DRESSED, Form.GROUPED)
        if not survey[Form.NUMBER] or any(survey[form] for form in losses):
            return None
        try:
            mark = self.decimal_mark(survey)
        except kinds.CellError:
            return None
        return None if survey[Form.OPEN_COMMA if mark == "." else Form.OPEN_POINT] else mark

    def marks_elsewhere(self) -> set[str]:
        return {mark for survey in self._sampled("number") for mark in kinds.marks_shown(survey)}

    def note_category(self, name: str, survey: Survey) -> None:
        """Say so whenever something that looks like numbers is read as categories."""
        numbers, words = survey[Form.NUMBER], survey[Form.WORD]
        if kinds.is_code(survey):
            example = (survey[Form.PADDED] or survey[Form.LONG]).example
            self.notes.append(f"Column {name!r} holds codes such as {quoted([example])}, so it was read as categories.")
        elif words and numbers.rows > words.rows:
            both = quoted([numbers.example, words.example])
            self.notes.append(f"Column {name!r} mixes numbers and text ({both}), so it was read as categories.")

    def _require(self, name: str, survey: Survey, kind: Kind, chosen: bool) -> None:
        kinds.require_kind(survey, kind, chosen=chosen)
        if markers := survey[Form.MARKER]:
            self.notes.append(
                f"In {name!r}, {markers.example!r} or the like was read as blank in {counted(markers.rows)}."
            )

    def _orders_elsewhere(self) -> set[str]:
        shown = (kinds.orders_shown(survey) for survey in self._sampled("date"))
        return {order for orders in shown if len(orders) == 1 for order in orders}

    def _sampled(self, kind: Kind) -> Iterable[Survey]:
        return (survey for survey in self._sample if not survey[Form.WORD] and kinds.kind_shown(survey) == kind)

    @cached_property
    def _sample(self) -> Sequence[Survey]:
        """The first rows of every text column, which show the table's conventions."""
        names = [field.name for field in self._stack.schema if native_kind(field.type) is None]
        first = next(self._stack.scan(names), None) if names else None
        surveys = [Survey() for _ in names]
        for survey, column in zip(surveys, first.columns if first else (), strict=False):
            survey.add(as_text(column[:_SAMPLE_ROWS]))
        return [survey.finish() for survey in surveys]


def _native_numbers(cells: pa.Array) -> Any:
    if pa.types.is_boolean(cells.type):
        return pd.arrays.BooleanArray(
            cells.fill_null(False).to_numpy(zero_copy_only=False), cells.is_null().to_numpy(zero_copy_only=False)
        )
    if pa.types.is_duration(cells.type):
        return cells.to_numpy(zero_copy_only=False) / _DAY
    if pa.types.is_decimal(cells.type):
        # Through text, 0.07 becomes the nearest float. A direct cast can miss it by one place.
        cells = cells.cast(pa.string())
    if cells.type != pa.float32():
        cells = cells.cast(pa.float64(), safe=False)
    return cells.to_numpy(zero_copy_only=False)


def parse_numbers(text: pa.Array, mark: str) -> pa.Array:
    if mark == "." and (numbers := plain_numbers(text)) is not None:
        return numbers

    def convert(values: pa.Array) -> pa.Array:
        truths = pa.array(map(float, TRUTHS.values())).take(pc.index_in(pc.utf8_lower(values), pa.array(list(TRUTHS))))
        return pc.coalesce(Numerals.split(values).values(mark), truths)

    return per_distinct(text, convert)


def _parse_dates(text: pa.Array, order: str) -> pa.Array:
    moments = iso_moments(text)
    return per_distinct(text, lambda values: Datings.split(values).values(order)) if moments is None else moments


def _exact_labels(cells: pa.Array) -> pd.Categorical:
    text = trimmed(as_text(cells))
    return pd.Categorical(pc.if_else(pc.equal(text, ""), None, text).dictionary_encode().to_pandas())


def _model_labels(text: pa.Array, feature: Feature) -> pd.Categorical:
    return labels.category_reader(labels.model_spellings(text.unique(), feature))(text)
