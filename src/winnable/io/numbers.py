"""Numbers as people write them: with either decimal mark, thousands separators, currencies, percent and brackets."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from winnable.arrays import Booleans
from winnable.data.values import TRUTHS
from winnable.io.cells import flags, is_marker, matches, per_distinct, trimmed

_CURRENCY = (
    r"(?:US|AU|CA|NZ|HK|MX|[ACRS])?\p{Sc}|kr\.?|zł|Kč|Rs\.?|Fr\.|"
    r"USD|EUR|GBP|CHF|JPY|CNY|INR|CAD|AUD|NZD|SEK|NOK|DKK|PLN|CZK|HUF|BRL|MXN|ZAR|SGD|HKD"
)
_NUMBER = (
    rf"^(?P<before>[-+(]?) ?(?P<currency>{_CURRENCY})? ?(?P<sign>[-+(]?) ?"
    r"(?P<digits>[.,]?\d(?:[\d.,' ]*\d)?[.,]?|-)(?P<exponent>[eE][-+]?\d{1,3})?"
    rf"(?P<after>[-)]?) ?(?P<unit>{_CURRENCY}|%)?(?P<last>\)?)$"
)
# Groups of three, or India's groups of two, and then a fraction.
_WITH_POINT = r"(?:\d*|[1-9]\d{0,2}(?:[,' ]\d{3})+|[1-9]\d?(?:,\d\d)+,\d{3})(?:\.\d*)?"
_WITH_COMMA = r"(?:\d*|[1-9]\d{0,2}(?:[.' ]\d{3})+)(?:,\d+)?"
_SIGNS = pa.array(["", "+", "-", "()"])
_TRIAL_CELLS = 64
FLOAT_DIGITS = 15


@dataclass(frozen=True)
class Numerals:
    """Values taken apart. `fits` says, for each decimal mark, which values are numbers under it."""

    digits: pa.Array
    exponent: pa.Array
    currency: pa.Array
    negative: Booleans
    percent: Booleans
    fits: dict[str, Booleans]

    @classmethod
    def split(cls, text: pa.Array) -> "Numerals":
        for variants, usual in ((r"[\p{Zs}]+", " "), ("[−–]", "-"), ("’", "'")):
            text = pc.replace_substring_regex(text, variants, usual)
        found = pc.extract_regex(text, _NUMBER)
        part = {field.name: values for field, values in zip(found.type, found.flatten(), strict=True)}
        signs = pc.binary_join_element_wise(part["before"], part["sign"], part["after"], part["last"], "")
        percent = pc.equal(part["unit"], "%")
        currency = pc.binary_join_element_wise(part["currency"], pc.if_else(percent, "", part["unit"]), "")
        # Accounting formats show zero as a dash beside the currency sign.
        dash = pc.equal(part["digits"], "-")
        digits = pc.if_else(dash, "0", part["digits"])
        sound = flags(pc.is_in(signs, _SIGNS)) & ~flags(pc.and_(dash, pc.equal(currency, "")))
        fits = {".": sound & matches(digits, _WITH_POINT), ",": sound & matches(digits, _WITH_COMMA)}
        return cls(digits, part["exponent"], currency, matches(signs, r"-|\(\)"), flags(percent), fits)

    def values(self, decimal: str) -> pa.Array:
        """The numbers under a decimal mark, with null for anything else."""
        digits = pc.replace_substring_regex(self.digits, rf"[^\d{decimal}]", "")
        digits = pc.if_else(self.fits[decimal], pc.replace_substring(digits, decimal, "."), None)
        # Moving the point gives the float that 0.073 gives, which dividing 7.3 by 100 does not.
        shifted = self.percent & flags(pc.equal(self.exponent, ""))
        text = pc.binary_join_element_wise(digits, pc.if_else(shifted, "e-2", self.exponent), "")
        scale = np.where(self.negative, -1.0, 1.0) * np.where(self.percent & ~shifted, 0.01, 1.0)
        return pc.multiply(text.cast(pa.float64()), scale)


def plain_numbers(text: pa.Array) -> pa.Array | None:
    """The column as floats if every cell is null or a number as programs write it, which is quick to find."""
    try:
        # A cast that fails is slow, so a few cells go first.
        text[:_TRIAL_CELLS].cast(pa.float64())
        numbers = text.cast(pa.float64())
    except pa.ArrowInvalid:
        return None
    return None if pc.all(pc.is_finite(numbers)).as_py() is False else numbers


def shows_decimal_point(text: pa.Array) -> bool:
    """Whether one of the first cells has a point that cannot mark thousands."""
    return bool(matches(text[: 4 * _TRIAL_CELLS], r"-?(?:(?:0|[1-9]\d{3,})\.\d+|[1-9]\d*\.(?:\d\d?|\d{4,}))").any())


def are_counts(text: pa.Array) -> bool:
    """Whether every cell is null or digits, with no leading zero and no more than a float holds."""
    if pc.all(pc.ascii_is_decimal(text)).as_py() is False:
        return False
    lengths = pc.binary_length(text)
    is_padded = pc.and_(pc.starts_with(text, "0"), pc.greater(lengths, 1))
    return (pc.max(lengths).as_py() or 0) <= FLOAT_DIGITS and not pc.any(is_padded).as_py()


def parse_plain_numbers(text: pa.Array, decimal: str) -> pa.Array:
    """A column known to hold only blanks, markers, and numbers with no currency or thousands separator."""
    if decimal == "." and (numbers := plain_numbers(text)) is not None:
        return numbers
    text = trimmed(text)
    text = pc.if_else(is_marker(text) | flags(pc.equal(text, "")), None, text)
    return (text if decimal == "." else pc.replace_substring(text, decimal, ".")).cast(pa.float64())


def parse_numbers(text: pa.Array, decimal: str) -> pa.Array:
    """Numbers in any spelling, with 1 for yes, 0 for no, and null for anything else."""

    def convert(values: pa.Array) -> pa.Array:
        truths = pa.array(map(float, TRUTHS.values())).take(pc.index_in(pc.utf8_lower(values), pa.array(list(TRUTHS))))
        return pc.coalesce(Numerals.split(values).values(decimal), truths)

    return per_distinct(text, convert)
