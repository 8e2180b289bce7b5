"""What is known of a whole table: its count of rows, and a survey of each column that has been asked about."""

import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from winnable.data.columns import Kind
from winnable.errors import InputError
from winnable.io.cells import as_text, for_survey, is_single_value, is_text, native_kind, trimmed
from winnable.io.forms import Form
from winnable.io.kinds import kind_shown
from winnable.io.stack import Stack
from winnable.io.survey import Survey
from winnable.progress import task

_TOTAL = re.compile(r"(?i)(?:grand |sub)?(?:totals?|sum|summe|gesamt|totaal|totale|average):?")


@dataclass(frozen=True)
class ColumnFacts:
    """`n_distinct` leaves out blanks. It is exact up to 100,000, and within about 1% beyond."""

    name: str
    kind: Kind
    n_distinct: int
    n_blank: int
    whole_numbers: bool
    leading_zeros: bool


class Census:
    """`categories` are the columns that the user has declared to hold labels."""

    def __init__(self, stack: Stack, categories: Collection[str]) -> None:
        self.stack, self.categories = stack, categories
        self._surveys: dict[str, Survey] = {}
        self._n_rows = 0

    def __getitem__(self, name: str) -> Survey:
        self.survey([name])
        return self._surveys[name]

    @property
    def n_rows(self) -> int:
        self.survey([])
        return self._n_rows

    def type_of(self, name: str) -> pa.DataType:
        return self.stack.schema.field(name).type

    def kind_of(self, name: str) -> Kind:
        if name in self.categories:
            return "category"
        return native_kind(self.type_of(name)) or kind_shown(self[name])

    def facts(self, name: str) -> ColumnFacts:
        kind, survey = self.kind_of(name), self[name]
        n_blank, n_distinct = survey[Form.BLANK].rows, survey.n_distinct
        if kind != "category":
            n_blank, n_distinct = n_blank + survey[Form.MARKER].rows, n_distinct - survey[Form.MARKER].distinct
        counts = kind != "date" and bool(survey[Form.NUMBER]) and not pa.types.is_boolean(self.type_of(name))
        is_whole = counts and not survey.shows(Form.FRACTION, Form.WORD, Form.TRUTH)
        n_distinct = min(n_distinct, self.n_rows - n_blank)
        return ColumnFacts(name, kind, n_distinct, n_blank, is_whole, bool(survey[Form.PADDED]))

    def survey(self, names: Iterable[str]) -> None:
        """One pass for the columns not yet surveyed. The first pass also counts and checks the rows."""
        surveys = {name: Survey() for name in names if name not in self._surveys}
        if self._n_rows and not surveys:
            return
        wanted = [name for name in surveys if is_single_value(self.type_of(name))]
        # A row of totals is named in one of the first columns.
        first_columns = self.stack.schema.names[:3]
        leading = [name for name in first_columns if is_text(self.type_of(name)) and not self._n_rows]
        n_rows, last = 0, None
        with task(f"Checking {self.stack.name}", self._n_rows or None) as advance:
            for last in self.stack.scan(list(dict.fromkeys([*wanted, *leading])) or first_columns[:1]):
                for name in wanted:
                    surveys[name].add(for_survey(last[name]))
                n_rows += len(last)
                advance(len(last))
        if last is None:
            raise InputError(f"{self.stack.name} has column names but no rows. Give a file with rows of data.")
        for name in leading:
            self._refuse_totals(name, trimmed(as_text(last[name][-1:]))[0].as_py())
        self._n_rows = self._n_rows or n_rows
        self._surveys |= {name: survey.finish() for name, survey in surveys.items()}

    def scan(self, names: Sequence[str]) -> Iterator[pa.Table]:
        """The rows that were counted, and no others."""
        n_rows = 0
        for table in self.stack.scan(names or self.stack.schema.names[:1]):
            n_rows += len(table)
            if n_rows > self.n_rows:
                break
            yield table
        if n_rows != self.n_rows:
            raise InputError(f"{self.stack.name} changed while it was being read. Try again when it is complete.")

    def _refuse_totals(self, name: str, value: str) -> None:
        if _TOTAL.fullmatch(value) and name not in self.categories:
            alike = (pc.sum(pc.equal(trimmed(as_text(table[name])), value)) for table in self.stack.scan([name]))
            if sum(count.as_py() for count in alike) <= len(self.stack.parts):
                raise InputError(
                    f"Column {name!r} has {value!r} {self.stack.place_of(name, value)}, which looks like a row of "
                    "totals. Remove the row or, if it is data, name the column in [[categories=|--categories]]."
                )
