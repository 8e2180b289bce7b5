"""A table's habits of writing numbers and dates, which settle what one column leaves open and shape the output."""

from collections.abc import Iterator
from functools import cached_property

import pyarrow as pa

from winnable.data.columns import Kind
from winnable.io import kinds
from winnable.io.cells import as_text, native_kind
from winnable.io.census import Census
from winnable.io.forms import Form
from winnable.io.numbers import parse_plain_numbers
from winnable.io.options import ReadOptions
from winnable.io.survey import Survey

_SAMPLE_ROWS = 2048


class Conventions:
    def __init__(self, census: Census, options: ReadOptions) -> None:
        self._census, self._options = census, options
        self._parts = census.stack.parts

    def decimal_mark(self, survey: Survey) -> str:
        point_is_usual = all(part.delimiter == "," for part in self._parts)
        return kinds.decimal_mark(survey, self._options.decimal, self._marks_shown, point_is_usual)

    def date_order(self, survey: Survey) -> str:
        return kinds.date_order(survey, self._options.date_order, self._orders_shown)

    @property
    def csv_style(self) -> tuple[str, str, bool]:
        """The delimiter, the decimal mark and the need for a byte-order mark in CSV for this table's owner."""
        first = self._parts[0]
        if first.delimiter != ";":
            return ",", ".", first.needs_bom
        return ";", self._options.decimal or ("," if self._marks_shown() == {","} else "."), first.needs_bom

    def with_numbers(self, cells: pa.Table) -> pa.Table:
        """Rows as typed, but with numbers for the text columns that are plain numbers throughout."""
        columns = dict(zip(cells.column_names, cells.columns, strict=True))
        for name, (mark, kind) in self._plain_number_columns.items():
            columns[name] = parse_plain_numbers(as_text(columns[name]), mark).cast(kind)
        return pa.table(columns)

    @cached_property
    def _plain_number_columns(self) -> dict[str, tuple[str, pa.DataType]]:
        # Text in Parquet or a workbook was made text on purpose.
        names = self._census.stack.schema.names if self._census.stack.is_all_text else []
        self._census.survey(names)
        return {
            name: (mark, pa.float64() if self._census[name][Form.MARKED] else pa.int64())
            for name in names
            if name not in self._census.categories and (mark := self._lossless_mark(self._census[name]))
        }

    def _lossless_mark(self, survey: Survey) -> str | None:
        if not survey[Form.NUMBER] or survey.shows(Form.MARKER, Form.PADDED, Form.LONG):
            return None
        try:
            mark = self.decimal_mark(survey)
        except kinds.CellError:
            return None
        return mark if kinds.is_plain(survey, mark) else None

    def _marks_shown(self) -> set[str]:
        return {mark for survey in self._sampled("number") for mark in kinds.marks_shown(survey)}

    def _orders_shown(self) -> set[str]:
        shown = (kinds.orders_shown(survey) for survey in self._sampled("date"))
        return {order for orders in shown if len(orders) == 1 for order in orders}

    def _sampled(self, kind: Kind) -> Iterator[Survey]:
        return (survey for survey in self._sample if not survey[Form.WORD] and kinds.kind_shown(survey) == kind)

    @cached_property
    def _sample(self) -> list[Survey]:
        """The first rows of every text column that may hold numbers or dates."""
        stack = self._census.stack
        texts = [field.name for field in stack.schema if native_kind(field.type) is None]
        names = [name for name in texts if name not in self._census.categories]
        surveys = [Survey() for _ in names]
        for survey, column in zip(surveys, next(stack.scan(names)).columns if names else (), strict=True):
            survey.add(as_text(column[:_SAMPLE_ROWS]))
        return [survey.finish() for survey in surveys]
