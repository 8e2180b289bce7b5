"""What a whole column holds, gathered a batch at a time in bounded memory."""

from dataclasses import dataclass
from enum import Enum, auto

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from winnable.arrays import Array, Booleans, Integers
from winnable.data.files.cells import TRUTHS, flags, is_marker, is_text, matches, trimmed
from winnable.data.files.dates import Datings, iso_moments
from winnable.data.files.numbers import Numerals, plain_numbers
from winnable.data.files.options import DATE_ORDERS
from winnable.limits import MAX_CATEGORIES

_FLOAT_DIGITS = 15
_SKETCH_SIZE = 2**17
_BAND = r"(?i)(?:[<>≤≥]=?|under|over|less than|more than|up to) ?\d.*|\d+ ?(?:\+|plus|(?:or|and) \w+|(?:-|–|to) ?\d+)"
_MEASURE = r"[-+]?[\d.,]*\d ?(?:[\pL°][\pL/²³.]{0,9})"


class Form(Enum):
    """Each value has one of the first six forms, and any number of the others."""

    BLANK = auto()
    MARKER = auto()
    NUMBER = auto()
    DATE = auto()
    TRUTH = auto()
    WORD = auto()

    FRACTION = auto()
    PADDED = auto()  # 007
    LONG = auto()  # more digits than a float holds
    MARKED = auto()  # has a point, a comma or an exponent
    DRESSED = auto()  # has a currency, a percent sign, a plus, brackets or spaces
    PERCENT = auto()
    NOT_PERCENT = auto()
    ONLY_POINT = auto()  # 1.5
    ONLY_COMMA = auto()  # 1,5
    OPEN_POINT = auto()  # 1.234
    OPEN_COMMA = auto()  # 1,234
    GROUPED = auto()  # 1,234.5
    NOT_BIT = auto()  # a number other than 0 and 1
    YES_NO = auto()
    BAND = auto()  # 4+
    MEASURE = auto()  # 12 kg
    OPEN_DATE = auto()  # 03/04/2025
    UNDOTTED_DATE = auto()
    SHORT_YEAR = auto()
    DASHED_SHORT_YEAR = auto()
    IMPOSSIBLE_DATE = auto()
    NOT_DMY = auto()
    NOT_MDY = auto()
    NOT_YMD = auto()


RULES_OUT = dict(zip(DATE_ORDERS, (Form.NOT_DMY, Form.NOT_MDY, Form.NOT_YMD), strict=True))


@dataclass
class Seen:
    rows: int = 0
    distinct: int = 0
    example: str = ""

    def __bool__(self) -> bool:
        return self.rows > 0


class Survey:
    """Counts each distinct value until there are too many, and from then on only the forms that they take."""

    def __init__(self) -> None:
        self.currencies: dict[str, str] = {}
        self.tally: pa.Table | None = None
        self._forms = {form: Seen() for form in Form}
        self._smallest_hashes: Array | None = None

    def __getitem__(self, form: Form) -> Seen:
        return self._forms[form]

    def add(self, column: pa.Array) -> None:
        if self._smallest_hashes is not None:
            self._add_many(column)
            return
        counted = pc.value_counts(column)
        tally = pa.table({"value": counted.field("values"), "rows": counted.field("counts")})
        if self.tally is not None:
            merged = pa.concat_tables([self.tally, tally]).group_by("value", use_threads=False)
            tally = merged.aggregate([("rows", "sum")]).select(["value", "rows_sum"]).rename_columns(["value", "rows"])
        self.tally = tally
        if len(tally) > MAX_CATEGORIES + 1:
            self.finish()
            self.tally, self._smallest_hashes = None, np.empty(0, np.uint64)
            values = tally["value"].combine_chunks()
            self._sketch(values, plain_numbers(values) if is_text(values.type) else None)

    def finish(self) -> "Survey":
        if self.tally is not None:
            self._classify(self.tally["value"].combine_chunks(), self.tally["rows"].to_numpy())
        return self

    @property
    def n_distinct(self) -> int:
        """Exact while values are counted. Past that, the smallest hashes estimate it to within 1%."""
        if self._smallest_hashes is None:
            return sum(self[form].distinct for form in (Form.MARKER, Form.NUMBER, Form.DATE, Form.TRUTH, Form.WORD))
        if len(self._smallest_hashes) < _SKETCH_SIZE:
            return len(self._smallest_hashes)
        return round((_SKETCH_SIZE - 1) * 2.0**64 / float(self._smallest_hashes[-1]))

    def _add_many(self, column: pa.Array) -> None:
        numbers = plain_numbers(column) if is_text(column.type) else None
        self._sketch(column, numbers)
        if numbers is not None and self[Form.ONLY_POINT] and self[Form.FRACTION]:
            # More plain numbers can show nothing new about such a column.
            self._classify(numbers, np.ones(len(column), np.int64))
            self._note(Form.NOT_PERCENT, column, np.ones(len(column), np.int64), flags(pc.not_equal(numbers, 0)))
        else:
            self._classify(column, np.ones(len(column), np.int64))

    def _sketch(self, column: pa.Array, numbers: pa.Array | None) -> None:
        assert self._smallest_hashes is not None
        values = column if numbers is None or self[Form.LONG] else numbers
        hashes = pd.util.hash_array(values.drop_null().to_numpy(zero_copy_only=False), categorize=False)
        if len(self._smallest_hashes) == _SKETCH_SIZE:
            hashes = hashes[hashes < self._smallest_hashes[-1]]
        merged = np.sort(np.concatenate([self._smallest_hashes, np.sort(hashes)]), kind="stable")
        self._smallest_hashes = merged[np.r_[True, merged[1:] != merged[:-1]]][:_SKETCH_SIZE] if len(merged) else merged

    def _note(self, form: Form, values: pa.Array, rows: Integers, chosen: Booleans) -> None:
        if chosen.any():
            seen = self[form]
            seen.example = seen.example or str(values[int(chosen.argmax())])
            seen.rows += int(rows[chosen].sum())
            seen.distinct += int(chosen.sum())

    def _classify(self, values: pa.Array, rows: Integers) -> None:
        if not is_text(values.type):
            for form, chosen in _native_forms(values).items():
                self._note(form, values, rows, chosen)
            return
        text = trimmed(values)
        # Each stage claims some values, the cheapest first, and leaves the rest to the next.
        for stage in (_digit_forms, _fixed_forms, _iso_forms, self._number_forms, _date_forms, _word_forms):
            if not len(text):
                break
            claimed, forms = stage(text)
            for form, chosen in forms.items():
                self._note(form, text, rows, chosen & claimed)
            text, rows = text.filter(~claimed), rows[~claimed]

    def _number_forms(self, text: pa.Array) -> "_Stage":
        numerals = Numerals.split(text)
        point, comma = numerals.fits["."], numerals.fits[","]
        claimed = point | comma
        for currency in numerals.currency.filter(claimed).unique().to_pylist():
            if currency:
                self.currencies.setdefault(currency, text.filter(pc.equal(numerals.currency, currency))[0].as_py())
        return claimed, {
            Form.NUMBER: claimed,
            Form.NOT_BIT: claimed,
            Form.MARKED: ~matches(text, r"-[1-9]\d{0,14}"),
            Form.FRACTION: matches(numerals.digits, r".*[.,]\d*[1-9]\d*") | numerals.percent,
            Form.DRESSED: ~matches(text, r"-?(?:0|[1-9][\d.,]*|0?[.,]\d+)(?:[eE][-+]?\d+)?"),
            Form.GROUPED: matches(text, r".*[.,].*[.,].*"),
            Form.PERCENT: numerals.percent,
            Form.NOT_PERCENT: ~numerals.percent & matches(numerals.digits, ".*[1-9].*"),
            Form.ONLY_POINT: ~comma,
            Form.ONLY_COMMA: ~point,
            Form.OPEN_POINT: point & comma & matches(numerals.digits, r".*\..*"),
            Form.OPEN_COMMA: point & comma & matches(numerals.digits, ".*,.*"),
        }


_Stage = tuple[Booleans, dict[Form, Booleans]]


def _native_forms(values: pa.Array) -> dict[Form, Booleans]:
    blank = flags(values.is_null(nan_is_null=True))
    forms = {Form.BLANK: blank, Form.NUMBER: ~blank}
    if pa.types.is_floating(values.type):
        forms[Form.FRACTION] = ~blank & flags(pc.not_equal(pc.floor(values), values))
    return forms


def _digit_forms(text: pa.Array) -> _Stage:
    digits = flags(pc.ascii_is_decimal(text))
    length, zero_first = pc.binary_length(text).to_numpy(), flags(pc.starts_with(text, "0"))
    return digits, {
        Form.NUMBER: digits,
        Form.PADDED: zero_first & (length > 1),
        Form.LONG: length > _FLOAT_DIGITS,
        Form.NOT_BIT: ~flags(pc.is_in(text, pa.array(["0", "1"]))),
        Form.NOT_PERCENT: ~zero_first,
    }


def _fixed_forms(text: pa.Array) -> _Stage:
    lower = pc.utf8_lower(text)
    blank, marker = flags(pc.equal(text, "")), is_marker(text)
    truth = flags(pc.is_in(lower, pa.array(list(TRUTHS))))
    yes_no = truth & ~flags(pc.is_in(lower, pa.array(["true", "false"])))
    return blank | marker | truth, {Form.BLANK: blank, Form.MARKER: marker, Form.TRUTH: truth, Form.YES_NO: yes_no}


def _iso_forms(text: pa.Array) -> _Stage:
    claimed = np.full(len(text), iso_moments(text) is not None)
    return claimed, {Form.DATE: claimed}


def _date_forms(text: pa.Array) -> _Stage:
    datings = Datings.split(text)
    if not datings.shaped.any():
        return datings.shaped, {}
    orders = DATE_ORDERS if datings.loose.any() else DATE_ORDERS[:1]
    read = {order: datings.values(order) for order in orders}
    failed = {order: flags(moments.is_null()) for order, moments in read.items()}
    readings = np.array([moments.to_numpy(zero_copy_only=False) for moments in read.values()])
    short_year = datings.shaped & matches(datings.part["third"], r"\d\d") & ~matches(datings.part["first"], r"\d{4}")
    return datings.shaped, {
        Form.DATE: datings.shaped,
        Form.IMPOSSIBLE_DATE: np.all(list(failed.values()), axis=0),
        Form.OPEN_DATE: np.fmin.reduce(readings) < np.fmax.reduce(readings),
        Form.UNDOTTED_DATE: datings.loose & ~matches(datings.part["mark"], r"\. ?"),
        Form.SHORT_YEAR: short_year,
        Form.DASHED_SHORT_YEAR: short_year & datings.loose & matches(datings.part["mark"], "-"),
        **{RULES_OUT[order]: datings.loose & failed[order] for order in orders},
    }


def _word_forms(text: pa.Array) -> _Stage:
    claimed = np.ones(len(text), bool)
    return claimed, {Form.WORD: claimed, Form.BAND: matches(text, _BAND), Form.MEASURE: matches(text, _MEASURE)}
