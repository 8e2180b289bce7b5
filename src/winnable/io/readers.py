"""For each column that is asked for, one function from a batch of its cells to typed values."""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable
from typing import Any, Literal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from winnable.data.columns import Kind
from winnable.data.schema import Feature
from winnable.data.values import BITS, MISSING_CODE, label_text, spelling_key, tidy
from winnable.errors import InputError, counted, quoted
from winnable.io import kinds
from winnable.io.cells import as_text, for_survey, is_single_value, is_text, native_kind, trimmed, whole
from winnable.io.census import Census
from winnable.io.dates import LAST_SHORT_YEAR, MOMENT, parse_dates
from winnable.io.numbers import parse_numbers, parse_plain_numbers
from winnable.io.survey import Form, Survey

Reader = Callable[[pa.Array], Any]
Role = Literal["any", "label", "id", "number"] | Feature
# From a value as typed to its label, or to None for a blank.
Spellings = dict[str, str | None]

_WHOLE = re.compile(r"(-?(?:0|[1-9]\d*))(?:[.,]0{1,2})?")
_DAY = np.timedelta64(1, "D")
_SPELLINGS_SHOWN = 4
_SPREADSHEET_DAYS = (32_874, 51_136)  # the years 1990 to 2039


class Readers:
    """Chooses readers from surveys of whole columns, so that every batch is read alike."""

    def __init__(self, census: Census) -> None:
        self._census = census
        self.notes: list[str] = []
        self.in_percent: set[str] = set()

    def choose(self, wanted: list[tuple[str, Role]]) -> list[Reader]:
        for name, _ in wanted:
            if not is_single_value(kind := self._census.type_of(name)):
                raise InputError(f"Column {name!r} holds {kind}, not one number, date or label a row. Leave it out.")
        self._census.survey(name for name, role in wanted if self._needs_survey(name, role))
        return [self._choose(name, role) for name, role in wanted]

    def note_day_numbers(self, name: str, column: pd.Series) -> None:
        """A spreadsheet's dates become these numbers when their format is lost."""
        first, last = _SPREADSHEET_DAYS
        values = np.asarray(column if column.dtype.kind == "f" else [])
        values = values[~np.isnan(values)]
        if len(values) and first <= values.min() < values.max() <= last and not (values % 1).any():
            self.notes.append(
                f"Column {name!r} was read as numbers. If they are a spreadsheet's dates ({values[0]:.0f} is "
                f"{np.datetime64('1899-12-30') + int(values[0])}), format them as dates and save the file again."
            )

    def _needs_survey(self, name: str, role: Role) -> bool:
        as_labels = role.kind == "category" if isinstance(role, Feature) else role in ("label", "id")
        is_typed = native_kind(self._census.type_of(name)) in ("number", "date")
        return as_labels or name in self._census.categories or not is_typed

    def _choose(self, name: str, role: Role) -> Reader:
        if role == "id":
            return self._of_ids(name)
        feature = role if isinstance(role, Feature) else None
        kind = feature.kind if feature else self._census.kind_of(name) if role == "any" else role
        if kind == "number" or kind == "date":
            try:
                return self._of_quantities(name, kind, chosen=role != "any")
            except kinds.CellError as fault:
                place = self._census.stack.place_of(name, fault.value)
                raise InputError(f"Column {name!r} has {quoted([fault.value])} {place}, {fault.complaint}") from None
        if role == "any" and name not in self._census.categories and not native_kind(self._census.type_of(name)):
            self._note_numbers_in_category(name)
        return self._of_labels(name, feature)

    def _of_quantities(self, name: str, kind: Kind, *, chosen: bool) -> Reader:
        held = native_kind(self._census.type_of(name))
        if held == kind:
            return _numbers if kind == "number" else _moments
        survey = self._census[name]
        if held in ("number", "date") and survey[Form.BLANK].rows < self._census.n_rows:
            raise InputError(f"Column {name!r} should hold {kind}s, but holds {held}s. Convert it to {kind}s.")
        kinds.require_kind(survey, kind, chosen=chosen)
        if markers := survey[Form.MARKER]:
            self.notes.append(f"In {name!r}, {markers.example!r} or the like is a blank in {counted(markers.rows)}.")
        return self._of_numbers(name, survey, chosen) if kind == "number" else self._of_dates(name, survey)

    def _of_numbers(self, name: str, survey: Survey, chosen: bool) -> Reader:
        mark = self._census.decimal_mark(survey)
        if survey[Form.PERCENT]:
            self.in_percent.add(name)
            self.notes.append(f"Percentages in {name!r} were read as fractions: 5% is 0.05.")
        parse = parse_plain_numbers if kinds.is_plain(survey, mark) else parse_numbers
        kind = pa.bool_() if survey[Form.TRUTH] and not chosen else pa.float64()
        return lambda cells: _numbers(parse(as_text(cells), mark).cast(kind))

    def _of_dates(self, name: str, survey: Survey) -> Reader:
        order = self._census.date_order(survey)
        if survey[Form.OPEN_DATE]:
            self.notes.append(f"Dates in {name!r}, such as {survey[Form.OPEN_DATE].example}, were read as {order}.")
        if survey[Form.SHORT_YEAR]:
            years = f"19{LAST_SHORT_YEAR + 1} to 20{LAST_SHORT_YEAR}"
            self.notes.append(f"Two-digit years in {name!r} were read as {years}.")
        return lambda cells: _moments(parse_dates(as_text(cells), order))

    def _of_labels(self, name: str, feature: Feature | None) -> Reader:
        if (tally := self._census[name].tally) is None:
            return _exact_labels if feature is None else lambda cells: _model_labels(cells, feature)
        values = as_text(tally["value"])
        if feature is None:
            spellings = _commonest_spellings(values, tally["rows"].to_pylist())
        else:
            spellings = _model_spellings(whole(tally["value"]), feature)
        if merged := _merged_spellings(spellings):
            pairs = ", ".join(f"{quoted([value])} as {quoted([label])}" for value, label in merged[:_SPELLINGS_SHOWN])
            more = len(merged) - _SPELLINGS_SHOWN
            self.notes.append(f"In {name!r}, read {pairs}{f', and {more:,} more likewise' if more > 0 else ''}.")
        if feature is not None and not is_text(self._census.type_of(name)):
            return lambda cells: _model_labels(cells, feature)
        read = _category_reader(spellings)
        return lambda cells: read(as_text(for_survey(cells)))

    def _of_ids(self, name: str) -> Reader:
        """Plain whole numbers stay numbers, which take far less memory than millions of labels."""
        kind = self._census.type_of(name)
        is_countable = is_text(kind) or pa.types.is_signed_integer(kind) or pa.types.is_floating(kind)
        unlike = (Form.BLANK, Form.MARKER, Form.DATE, Form.TRUTH, Form.WORD, Form.FRACTION, Form.MARKED)
        if not is_countable or self._census[name].shows(*unlike, Form.PADDED, Form.LONG):
            return _exact_labels
        return lambda cells: (trimmed(as_text(cells)) if is_text(kind) else cells).cast(pa.int64()).to_numpy()

    def _note_numbers_in_category(self, name: str) -> None:
        survey = self._census[name]
        numbers, words = survey[Form.NUMBER], survey[Form.WORD]
        if kinds.is_code(survey):
            example = quoted([(survey[Form.PADDED] or survey[Form.LONG]).example])
            self.notes.append(f"Column {name!r} holds codes such as {example}, so it was read as categories.")
        elif words and (numbers.rows > words.rows or numbers.distinct > words.distinct):
            both = quoted([numbers.example, words.example])
            self.notes.append(f"Column {name!r} mixes numbers and text ({both}), so it was read as categories.")


def _numbers(cells: pa.Array) -> Any:
    if pa.types.is_boolean(cells.type):
        values, blanks = cells.fill_null(False), cells.is_null()
        return pd.arrays.BooleanArray(values.to_numpy(zero_copy_only=False), blanks.to_numpy(zero_copy_only=False))
    if pa.types.is_duration(cells.type):
        return cells.to_numpy(zero_copy_only=False) / _DAY
    if pa.types.is_decimal(cells.type):
        # Through text, 0.07 becomes the nearest float. A direct cast can miss it by one place.
        cells = cells.cast(pa.string())
    if cells.type != pa.float32():
        cells = cells.cast(pa.float64(), safe=False)
    return cells.to_numpy(zero_copy_only=False)


def _moments(cells: pa.Array) -> Any:
    return cells.cast(MOMENT, safe=False).to_numpy(zero_copy_only=False)


def _exact_labels(cells: pa.Array) -> pd.Categorical:
    text = trimmed(as_text(cells))
    return pd.Categorical(pc.if_else(pc.equal(text, ""), None, text).dictionary_encode().to_pandas())


def _model_labels(cells: pa.Array, feature: Feature) -> pd.Categorical:
    text = as_text(cells)
    distinct = (text if is_text(cells.type) else cells).unique()
    return _category_reader(_model_spellings(distinct, feature))(text)


def _commonest_spellings(values: pa.Array, rows: list[int]) -> Spellings:
    """Spellings that differ only in case, spaces or a full stop become the commonest, or else the first."""
    typed, texts = values.to_pylist(), _tidied(values)
    if all(_WHOLE.fullmatch(text) for text in texts if text):
        # Programs write 1.0 for 1 when a column has blanks.
        texts = [_WHOLE.sub(r"\1", text) for text in texts]
    counts: Counter[str] = Counter()
    for text, count in zip(texts, rows, strict=True):
        counts[text] += count
    key = _key_for(counts)
    survivors: dict[object, str] = {}
    for text in sorted(counts, key=lambda text: (-counts[text], text.isupper(), text)):
        survivors.setdefault(key(text), text)
    return {value: survivors[key(text)] or None for value, text in zip(typed, texts, strict=True) if value is not None}


def _model_spellings(values: pa.Array, feature: Feature) -> Spellings:
    """Each value's text, and the model's category where the value is one."""
    spellings: Spellings = {}
    for text, value in zip(as_text(values).to_pylist(), values.to_pylist(), strict=True):
        if text is not None:
            code = feature.lookup.find(value)
            unknown = None if code == MISSING_CODE else tidy(label_text(value))
            spellings[text] = feature.categories[code] if code >= 0 else unknown
    return spellings


def _merged_spellings(spellings: Spellings) -> list[tuple[str, str]]:
    """The values that became another label by more than losing spaces, each with that label."""
    return sorted(
        {
            (value.strip(), label)
            for value, label in spellings.items()
            if label and unicodedata.normalize("NFC", value).split() != label.split()
        }
    )


def _category_reader(spellings: Spellings) -> Callable[[pa.Array], pd.Categorical]:
    """A function from text to a categorical, whose categories are the same for every batch."""
    labels = sorted({label for label in spellings.values() if label is not None})
    position = {label: index for index, label in enumerate(labels)}
    dtype = pd.CategoricalDtype(pd.Index(labels, dtype=object))
    code_of = {value: position.get(label or "", -1) for value, label in spellings.items()}

    def read(text: pa.Array) -> pd.Categorical:
        encoded = text.dictionary_encode()
        codes = pa.array([code_of[value] for value in encoded.dictionary.to_pylist()], pa.int32())
        return pd.Categorical.from_codes(codes.take(encoded.indices).fill_null(-1).to_numpy(), dtype=dtype)

    return read


def _tidied(values: pa.Array) -> list[str]:
    """Without stray spaces. The line breaks of an address are kept."""
    cells = (unicodedata.normalize("NFC", text or "").split("\n") for text in values.to_pylist())
    return ["\n".join(filter(None, map(tidy, lines))) for lines in cells]


def _key_for(labels: Iterable[str]) -> Callable[[str], object]:
    """Among labels that all mean yes or no, Y, Yes, TRUE and 1 are alike."""
    if all(spelling_key(label) in BITS for label in labels if label):
        return lambda text: BITS.get(spelling_key(text))
    return spelling_key
