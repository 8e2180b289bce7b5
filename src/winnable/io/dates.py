"""Dates as people write them, with or without a time and a zone."""

from dataclasses import dataclass

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from winnable.arrays import Booleans
from winnable.io.cells import flags, matches, per_distinct

MOMENT = pa.timestamp("us")
LAST_SHORT_YEAR = 39

_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_MONTH = rf"(?:{'|'.join(_MONTHS)})(?:uary|ruary|ch|il|e|y|ust|t|tember|ober|ember)?"
_FIELD = rf"\d{{1,4}}|{_MONTH}"
# Hours from UTC. CST, IST, BST, AST and others each stand for several zones, and so are left out.
_ZONES = (
    {"": 0, "z": 0, "utc": 0, "gmt": 0, "wet": 0, "west": 1, "cet": 1, "mez": 1, "cest": 2, "mesz": 2, "eet": 2}
    | {"eest": 3, "sast": 2, "msk": 3, "hkt": 8, "sgt": 8, "awst": 8, "jst": 9, "kst": 9, "aest": 10, "aedt": 11}
    | {"nzst": 12, "nzdt": 13, "est": -5, "edt": -4, "mst": -7, "mdt": -6, "pst": -8, "pdt": -7, "hst": -10}
)
# Other spellings are first brought to the usual ones.
_RESPELLINGS = (
    (r"\p{Zs}+", " "),
    (r"^(\d{4}) ?[年년] ?(\d\d?) ?[月월] ?(\d\d?) ?[日일] ?(\d|$)", r"\1-\2-\3 \4"),
    (rf"^(\d\d?)({_MONTH})(\d\d(?:\d\d)?)(?:[: ]|$)", r"\1 \2 \3 "),  # SAS and Stata
    (rf"^[a-z]{{3}} ({_MONTH} \d\d?) (\d\d:.*) (\d{{4}})$", r"\1 \3 \2"),  # Unix and Java
    (r" (\d\d?)\.(\d\d)\.(\d\d(?:[., ].*)?)$", r" \1:\2:\3"),  # Oracle
    (" $", ""),
)
_DATE = (
    r"^(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? )?"
    rf"(?P<first>{_FIELD})(?:st|nd|rd|th)?(?P<mark>[-/.]|\.? )(?:of )?(?P<second>{_FIELD})(?:st|nd|rd|th)?"
    r"(?:[-/.]|[.,]? |,)(?P<third>\d{1,4})"
    r"(?:(?:t|,? |,? at )(?P<hour>\d{1,2}):(?P<minute>\d\d)(?::(?P<seconds>\d\d)(?P<fraction>[.,]\d{1,6})?\d*)?"
    r" ?(?:(?P<half>[ap])(?:\.?m\.?)?\b\.?)? ?(?P<zone_name>z|[a-z]{2,4})?(?P<zone>[-+]\d\d(?::?\d\d)?)?)?$"
)
# Three fields make a date only in these shapes. The others are versions, phone numbers and the like.
_SHAPES = (
    rf"\d{{4}}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.]\d{{4}}|\d\d?[-/]\d\d?[-/]\d\d|\d\d\.\d\d\.\d\d|"
    rf"\d\d?\. \d\d?\. \d{{4}}|(?:\d\d?\W+{_MONTH}|{_MONTH}\W+\d\d?)\W+(?:\d\d|\d{{4}})|\d{{4}}\W+{_MONTH}\W+\d\d?"
)


@dataclass(frozen=True)
class Datings:
    """Values taken apart. `shaped` marks those that look like dates, and `loose` those whose order is unsaid."""

    part: dict[str, pa.Array]
    shaped: Booleans
    loose: Booleans

    @classmethod
    def split(cls, text: pa.Array) -> "Datings":
        text = pc.utf8_lower(text)
        for spelling, usual in _RESPELLINGS:
            text = pc.replace_substring_regex(text, spelling, usual)
        found = pc.extract_regex(text, _DATE)
        part = {field.name: values for field, values in zip(found.type, found.flatten(), strict=True)}
        date = pc.binary_join_element_wise(part["first"], part["second"], part["third"], part["mark"])
        shaped = matches(date, _SHAPES)
        return cls(part, shaped, shaped & matches(date, r"\d\d?\W+\d\d?\W+\d+"))

    @property
    def has_unknown_zone(self) -> Booleans:
        is_known = pc.is_in(self.part["zone_name"], pa.array(list(_ZONES)))
        return ~flags(is_known) & flags(pc.equal(self.part["zone"], ""))

    def values(self, order: str) -> pa.Array:
        """Moments in UTC, with null for anything else. `order` applies only where a value leaves it unsaid."""
        first, second, third = self.part["first"], self.part["second"], self.part["third"]
        short_year = self.loose & matches(third, r"\d\d")
        year_first = matches(first, r"\d{4}") | (short_year & (order == "ymd"))
        month_first = matches(first, _MONTH) | (self.loose & (order == "mdy"))
        year = _full_year(pc.if_else(year_first, first, third))
        month = _month_number(pc.if_else(month_first, first, second))
        day = pc.if_else(year_first, third, pc.if_else(month_first, second, first))
        date = pc.binary_join_element_wise(year, _two_digits(month), _two_digits(day), "-")
        readable = self.shaped & ~(self.loose & ~short_year & (order == "ymd"))
        text = pc.if_else(readable, pc.binary_join_element_wise(date, self._time(), "T"), None)
        try:
            return text.cast(pa.timestamp("us", "UTC")).cast(MOMENT)
        except pa.ArrowInvalid:
            # Arrow is quick, but cannot say which dates do not exist.
            moments = pd.to_datetime(text.to_pandas(), format="ISO8601", utc=True, errors="coerce")
            return pa.array(moments.dt.tz_localize(None).dt.as_unit("us"), MOMENT)

    def _time(self) -> pa.Array:
        part = self.part
        hour = _two_digits(part["hour"]).fill_null("0").cast(pa.int64()).to_numpy().copy()
        on_clock = flags(pc.not_equal(part["half"], "")) & (hour <= 12)
        hour[on_clock] = hour[on_clock] % 12 + 12 * flags(pc.equal(part["half"], "p"))[on_clock]
        fields = (pa.array(hour).cast(pa.string()), part["minute"], part["seconds"])
        clock = pc.binary_join_element_wise(*map(_two_digits, fields), ":")
        offsets = pa.array(f"{hours:+03d}:00" for hours in _ZONES.values())
        named = offsets.take(pc.index_in(part["zone_name"], pa.array(list(_ZONES))))
        zone = pc.if_else(pc.equal(part["zone"], ""), named, part["zone"])
        return pc.binary_join_element_wise(clock, pc.replace_substring(part["fraction"], ",", "."), zone, "")


def iso_moments(text: pa.Array) -> pa.Array | None:
    """The column as moments if every cell is null or written as 2025-12-31 23:59:59, which is quick to find."""
    try:
        text[:64].cast(MOMENT)
        return text.cast(MOMENT)
    except pa.ArrowInvalid:
        return None


def parse_dates(text: pa.Array, order: str) -> pa.Array:
    moments = iso_moments(text)
    return per_distinct(text, lambda values: Datings.split(values).values(order)) if moments is None else moments


def _two_digits(text: pa.Array) -> pa.Array:
    return pc.utf8_lpad(text, 2, "0")


def _month_number(month: pa.Array) -> pa.Array:
    position = pc.index_in(pc.utf8_slice_codeunits(month, 0, 3), pa.array(_MONTHS))
    return pc.coalesce(pc.add(position, 1).cast(pa.string()), month)


def _full_year(year: pa.Array) -> pa.Array:
    century = pc.if_else(pc.less_equal(year, str(LAST_SHORT_YEAR)), "20", "19")
    return pc.if_else(pc.equal(pc.utf8_length(year), 2), pc.binary_join_element_wise(century, year, ""), year)
