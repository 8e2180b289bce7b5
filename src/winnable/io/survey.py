"""What a whole column holds, gathered a batch at a time: the evidence from which its kind is judged."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from winnable.arrays import Booleans, Integers
from winnable.data.values import TRUTHS
from winnable.io.cells import as_text, flags, is_marker, is_text, matches, trimmed, whole
from winnable.io.dates import Datings, iso_moments
from winnable.io.numbers import FLOAT_DIGITS, Numerals, plain_numbers
from winnable.io.part import DATE_ORDERS
from winnable.limits import MAX_CATEGORIES

# Kinds are judged by whether a form has more than 15 values.
_KEPT_VALUES = 16
_BAND = r"(?i)(?:[<>≤≥]=?|under|over|less than|more than|up to) ?\d.*|\d+ ?(?:\+|plus|(?:or|and) \w+|(?:-|–|to) ?\d+)"
_MEASURE = r"-?(?:[\d.,]*\d |\d+[.,]\d+)[\pL°][\pL/²³.]{0,9}"  # 12 kg and 1.5k, but not the seat 12A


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
    UNKNOWN_ZONE = auto()  # 08:30 IST
    NOT_DMY = auto()
    NOT_MDY = auto()
    NOT_YMD = auto()


RULES_OUT = dict(zip(DATE_ORDERS, (Form.NOT_DMY, Form.NOT_MDY, Form.NOT_YMD), strict=True))


_Stage = tuple[Booleans, dict[Form, Booleans]]


@dataclass
class Seen:
    """The rows of one form. `distinct` is exact while it is small, and may count repeats once values go uncounted."""

    rows: int = 0
    distinct: int = 0
    example: str = ""
    _few: set[str] = field(default_factory=set)

    def __bool__(self) -> bool:
        return self.rows > 0

    def add(self, values: pa.Array, rows: Integers, chosen: Booleans) -> None:
        if not chosen.any():
            return
        self.rows += int(rows.sum(where=chosen))
        self.distinct += int(np.count_nonzero(chosen))
        if len(self._few) < _KEPT_VALUES:
            few = values.take(np.flatnonzero(chosen)[: 16 * _KEPT_VALUES]).unique()
            few = few if len(few) >= _KEPT_VALUES else values.filter(chosen).unique()
            first = as_text(few[:_KEPT_VALUES]).fill_null("").to_pylist()
            self.example = self.example or first[0]
            self._few.update(first)
            self.distinct = len(self._few) if len(self._few) < _KEPT_VALUES else self.distinct


class Survey:
    """Counts each distinct value, in `tally`, until there are too many, and from then on only their forms."""

    def __init__(self) -> None:
        self.currencies: dict[str, str] = {}
        self.tally: pa.Table | None = None
        self._forms = {form: Seen() for form in Form}
        self._tallies: list[pa.Table] = []
        self._is_uncounted = False

    def __getitem__(self, form: Form) -> Seen:
        return self._forms[form]

    def shows(self, *forms: Form) -> bool:
        return any(self[form] for form in forms)

    def add(self, column: pa.Array) -> None:
        if self._is_uncounted:
            self._add_uncounted(column)
            return
        self._tallies.append(pa.Table.from_arrays(pc.value_counts(column).flatten(), ["value", "rows"]))
        if sum(map(len, self._tallies)) > MAX_CATEGORIES + len(self._tallies[0]) and self._merge() > MAX_CATEGORIES + 1:
            self.finish()
            self._is_uncounted = True

    def finish(self) -> "Survey":
        if self._tallies:
            self.tally = self._tallies[0] if self._merge() <= MAX_CATEGORIES + 1 else None
            tally = self._tallies.pop()
            self._classify(whole(tally["value"]), tally["rows"].to_numpy())
        return self

    def _merge(self) -> int:
        # Arrow's group_by takes minutes on floats that are whole numbers, whose hashes collide there.
        both = pa.concat_tables(self._tallies)
        values = whole(both["value"]).dictionary_encode(null_encoding="encode")
        rows = np.bincount(values.indices.to_numpy(), both["rows"].to_numpy()).astype(np.int64)
        self._tallies = [pa.table({"value": values.dictionary, "rows": rows})]
        return len(rows)

    def _add_uncounted(self, column: pa.Array) -> None:
        # More plain numbers can show nothing new about a column that is known to hold them.
        if is_text(column.type) and all(self[form] for form in (Form.ONLY_POINT, Form.FRACTION, Form.NOT_PERCENT)):
            usual = pc.not_equal(column, self[Form.MARKER].example).fill_null(True) if self[Form.MARKER] else None
            if (numbers := plain_numbers(column if usual is None else column.filter(usual))) is not None:
                self[Form.NUMBER].rows += len(numbers) - numbers.null_count
                self[Form.BLANK].rows += numbers.null_count
                self[Form.MARKER].rows += len(column) - len(numbers)
                return
        self._classify(column, np.ones(len(column), np.int64))

    def _classify(self, values: pa.Array, rows: Integers) -> None:
        if not is_text(values.type):
            for form, chosen in native_forms(values).items():
                self[form].add(values, rows, chosen)
            return
        for text, positions, forms in text_forms(values, self.currencies):
            counts = rows[positions]
            for form, chosen in forms.items():
                self[form].add(text, counts, chosen)


def native_forms(values: pa.Array) -> dict[Form, Booleans]:
    blank = flags(values.is_null(nan_is_null=True))
    forms = {Form.BLANK: blank, Form.NUMBER: ~blank}
    if pa.types.is_floating(values.type):
        forms[Form.FRACTION] = ~blank & flags(pc.not_equal(pc.floor(values), values))
    return forms


def text_forms(
    values: pa.Array, currencies: dict[str, str]
) -> Iterator[tuple[pa.Array, Integers, dict[Form, Booleans]]]:
    """Trimmed values, their positions and their forms, a stage at a time. Adds an example of each currency seen."""
    text, positions = trimmed(values), np.arange(len(values))
    numbers = partial(_number_forms, currencies=currencies)
    # Each stage claims some values, the cheapest first, and leaves the rest to the next.
    for stage in (_digit_forms, _decimal_forms, _fixed_forms, _iso_forms, numbers, _date_forms, _word_forms):
        if len(text):
            claimed, forms = stage(text)
            yield text, positions, {form: chosen & claimed for form, chosen in forms.items()}
            text, positions = text.filter(~claimed), positions[~claimed]


def _digit_forms(text: pa.Array) -> _Stage:
    digits = flags(pc.ascii_is_decimal(text))
    length, zero_first = pc.binary_length(text).to_numpy(), flags(pc.starts_with(text, "0"))
    return digits, {
        Form.NUMBER: digits,
        Form.PADDED: zero_first & (length > 1),
        Form.LONG: length > FLOAT_DIGITS,
        Form.NOT_BIT: ~flags(pc.is_in(text, pa.array(["0", "1"]))),
        Form.NOT_PERCENT: ~zero_first,
    }


def _decimal_forms(text: pa.Array) -> _Stage:
    claimed = matches(text, r"-?(?:0|[1-9]\d*)[.,]\d+")
    comma, either = flags(pc.match_substring(text, ",")), matches(text, r"-?[1-9]\d{0,2}[.,]\d{3}")
    fraction = ~flags(pc.match_substring_regex(text, "[.,]0+$"))
    return claimed, {
        **dict.fromkeys((Form.NUMBER, Form.MARKED, Form.NOT_BIT), claimed),
        Form.FRACTION: fraction,
        Form.NOT_PERCENT: fraction | ~flags(pc.starts_with(text, "0")),
        Form.ONLY_POINT: ~comma & ~either,
        Form.ONLY_COMMA: comma & ~either,
        Form.OPEN_POINT: ~comma & either,
        Form.OPEN_COMMA: comma & either,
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


def _number_forms(text: pa.Array, currencies: dict[str, str]) -> _Stage:
    numerals = Numerals.split(text)
    point, comma = numerals.fits["."], numerals.fits[","]
    claimed = point | comma
    for currency in numerals.currency.filter(claimed).unique().to_pylist():
        if currency:
            currencies.setdefault(currency, text.filter(pc.equal(numerals.currency, currency))[0].as_py())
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
        Form.IMPOSSIBLE_DATE: np.all(list(failed.values()), axis=0) & ~datings.has_unknown_zone,
        Form.UNKNOWN_ZONE: datings.has_unknown_zone,
        Form.OPEN_DATE: np.fmin.reduce(readings) < np.fmax.reduce(readings),
        Form.UNDOTTED_DATE: datings.loose & ~matches(datings.part["mark"], r"\. ?"),
        Form.SHORT_YEAR: short_year,
        Form.DASHED_SHORT_YEAR: short_year & datings.loose & matches(datings.part["mark"], "-"),
        **{RULES_OUT[order]: datings.loose & failed[order] for order in orders},
    }


def _word_forms(text: pa.Array) -> _Stage:
    claimed = np.ones(len(text), bool)
    return claimed, {Form.WORD: claimed, Form.BAND: matches(text, _BAND), Form.MEASURE: matches(text, _MEASURE)}
