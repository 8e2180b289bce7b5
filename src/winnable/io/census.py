"""What is known of a whole table: a survey of each column that has been asked about, and the table's conventions."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TypeVar

import numpy as np
import pandas as pd
import pyarrow as pa

from winnable.arrays import Floats
from winnable.data.columns import Kind
from winnable.io import kinds
from winnable.io.cells import as_text, for_survey, is_single_value, native_kind
from winnable.io.numbers import are_counts, parse_plain_numbers, plain_numbers, shows_decimal_point
from winnable.io.part import ReadOptions
from winnable.io.stack import Stack
from winnable.io.survey import Form, Survey
from winnable.limits import MAX_CATEGORIES
from winnable.progress import task
from winnable.threads import map_in_threads, thread_count

Result = TypeVar("Result")

_SAMPLE_ROWS = 2048
# Enough groups to keep the threads busy, and few enough that a wide table is not opened a thousand times.
_COLUMN_GROUPS = 32
# Each thread holds a group's raw values, which must stay a small part of a large table.
_MOST_THREADS = 4
_FEWEST_CELLS_FOR_THREADS = 2**20
_MOST_HASHES = 2**22


@dataclass(frozen=True)
class ColumnFacts:
    """`n_distinct` leaves out blanks. Past 100,000 it is an estimate, or for fractions only a lower bound."""

    name: str
    kind: Kind
    n_distinct: int
    n_blank: int
    whole_numbers: bool
    leading_zeros: bool


class Census:
    """`categories` are the columns that the user has declared to hold labels.

    The table's habits of writing numbers and dates settle what one column leaves open, and shape the output.
    """

    def __init__(self, stack: Stack, options: ReadOptions, categories: Collection[str], n_jobs: int | None) -> None:
        self.stack, self.categories = stack, categories
        self._options, self._threads = options, min(thread_count(n_jobs), _MOST_THREADS)
        self._surveys: dict[str, Survey] = {}

    def __getitem__(self, name: str) -> Survey:
        self.survey([name])
        return self._surveys[name]

    @property
    def n_rows(self) -> int:
        return self.stack.n_rows

    def type_of(self, name: str) -> pa.DataType:
        return self.stack.schema.field(name).type

    def kind_of(self, name: str) -> Kind:
        if name in self.categories:
            return "category"
        return native_kind(self.type_of(name)) or kinds.kind_shown(self[name])

    def facts(self, name: str) -> ColumnFacts:
        kind, survey = self.kind_of(name), self[name]
        values = [Form.NUMBER, Form.DATE, Form.TRUTH, Form.WORD, *[Form.MARKER] * (kind == "category")]
        n_filled, n_distinct = sum(survey[form].rows for form in values), sum(survey[form].distinct for form in values)
        if survey.tally is None and n_filled:
            has_fractions = kind == "number" and survey[Form.FRACTION]
            n_distinct = MAX_CATEGORIES if has_fractions else min(self._count_distinct(name), n_filled)
        counts = kind != "date" and bool(survey[Form.NUMBER]) and not pa.types.is_boolean(self.type_of(name))
        is_whole = counts and not survey.shows(Form.FRACTION, Form.WORD, Form.TRUTH)
        return ColumnFacts(name, kind, n_distinct, self.n_rows - n_filled, is_whole, bool(survey[Form.PADDED]))

    def _count_distinct(self, name: str) -> int:
        """Exact for a few million rows. Of more, only the values with the lowest hashes are kept and counted."""
        share, kept = min(1.0, _MOST_HASHES / self.n_rows), []
        for table in self.stack.scan([name]):
            values = for_survey(table[name]).drop_null().to_numpy(zero_copy_only=False)
            hashes = pd.util.hash_array(values, categorize=False)
            kept.append(pd.unique(hashes[hashes <= share * 2.0**64]))
        return round(len(pd.unique(np.concatenate(kept))) / share)

    def survey(self, names: Iterable[str]) -> None:
        """Look at every row of the columns that have not been surveyed yet."""

        def of_group(group: Sequence[str]) -> dict[str, Survey]:
            surveys = {name: Survey() for name in group}
            wanted = [name for name in group if is_single_value(self.type_of(name))]
            for table in self.stack.scan(wanted):
                for name in wanted:
                    surveys[name].add(for_survey(table[name]))
            return {name: survey.finish() for name, survey in surveys.items()}

        if wanted := [name for name in dict.fromkeys(names) if name not in self._surveys]:
            self._surveys |= self.by_groups("Checking", of_group, wanted)

    def plain_columns(self, names: Iterable[str]) -> dict[str, Floats]:
        """The values of the text columns in which a survey could find nothing but numbers, and so is spared."""
        texts = {name for name in names if native_kind(self.type_of(name)) is None and name not in self.categories}
        texts = set() if self._options.decimal == "," else texts - set(self._surveys)
        found: dict[str, Floats] = {name: np.empty(self.n_rows) for name in texts}
        has_point, start = set[str](), 0
        for table in self.stack.scan(list(found)):
            for name in list(found):
                text = as_text(table[name])
                if start == 0 and shows_decimal_point(text):
                    has_point.add(name)
                if (name in has_point or are_counts(text)) and (numbers := plain_numbers(text)) is not None:
                    found[name][start : start + len(table)] = numbers.to_numpy(zero_copy_only=False)
                else:
                    del found[name]
            if not found:
                break
            start += len(table)
        return found

    def by_groups(
        self, doing: str, work: Callable[[Sequence[str]], dict[str, Result]], names: Sequence[str]
    ) -> dict[str, Result]:
        """Each column's result. Those of a large table are worked on a few at a time, in threads."""
        size = -(-len(names) // (_COLUMN_GROUPS if self.n_rows * len(names) > _FEWEST_CELLS_FOR_THREADS else 1))
        groups = [names[start : start + size] for start in range(0, len(names), size or 1)]
        with task(f"{doing} {self.stack.name}", len(names)) as advance:
            done = map_in_threads(lambda group: (work(group), advance(len(group)))[0], groups, self._threads)
        return {name: result for results in done for name, result in results.items()}

    def decimal_mark(self, survey: Survey) -> str:
        point_is_usual = all(part.delimiter == "," for part in self.stack.parts)
        return kinds.decimal_mark(survey, self._options.decimal, self._marks_shown, point_is_usual)

    def date_order(self, survey: Survey) -> str:
        return kinds.date_order(survey, self._options.date_order, self._orders_shown)

    @property
    def csv_style(self) -> tuple[str, str, bool]:
        """The delimiter, the decimal mark and the need for a byte-order mark in CSV for this table's owner."""
        first = self.stack.parts[0]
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
        names = self.stack.schema.names if self.stack.is_all_text else []
        self.survey(names)
        return {
            name: (mark, pa.float64() if self[name][Form.MARKED] else pa.int64())
            for name in names
            if name not in self.categories and (mark := self._lossless_mark(self[name]))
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
        stack = self.stack
        texts = [field.name for field in stack.schema if native_kind(field.type) is None]
        names = [name for name in texts if name not in self.categories]
        surveys = [Survey() for _ in names]
        for survey, column in zip(surveys, next(stack.scan(names)).columns if names else (), strict=True):
            survey.add(as_text(column[:_SAMPLE_ROWS]))
        return [survey.finish() for survey in surveys]
