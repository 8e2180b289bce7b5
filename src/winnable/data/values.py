"""The one rule for a value: which label it is, and which number or date it stands for.

Frames, records, files and Dask call this module, and `export.reading` writes the same steps as SQL from the tables
and patterns here. So each step is a substitution of characters, or a regular expression in the syntax that every SQL
engine shares, and none depends on a locale.
"""

import datetime
import math
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from winnable.arrays import Label

MISSING_CODE = -1
UNSEEN_CODE = -2

# What people and programs write for a missing value, in lower case.
MISSING_MARKERS = (
    *("na", "n/a", "n.a.", "n.a", "nan", "nat", "<na>", "null", "(null)", "\\n", "none", "nil", "missing"),
    *("(blank)", "#n/a", "#na", "#null!", "-", "--", "---", "–", "—", ".", "..", "?"),
)
# #DIV/0!, #NAME? and the rest, in any language. Among numbers or dates they are blank, as they are in a workbook.
SPREADSHEET_ERROR = "^(#[^ 0-9][^ ]*[!?]|#n[/.]?[vdb][.]?|#getting_data|err:[0-9]{3})$"
TRUTHS = {"true": True, "false": False, "yes": True, "no": False, "y": True, "n": False}
BITS = TRUTHS | {"1": True, "0": False}
# PostgreSQL exports booleans as t and f. They are too often initials of something else to be merged in fitting.
_ANY_TRUTHS = BITS | {"t": True, "f": False}

# What Python counts as white space, and the marks of no width that editors leave behind, as character classes.
SPACES = "\t-\r\x1c- \x85\xa0\u1680\u2000-\u200a\u2028\u2029\u202f\u205f\u3000"
INVISIBLES = "\u200b\u200e\u200f\ufeff"
# Characters from here on are left as they are, because some engines count them as two.
FOLDED_BELOW = 0x10000
_HAVE_NAN = (float, np.floating, Decimal, np.datetime64, np.timedelta64)
_DURATIONS = (datetime.timedelta, np.timedelta64)
_NUMBERS = (float, int, np.floating, np.integer, np.bool_, Decimal)
_FULL_WIDTH, _HANGUL = range(0xFF01, 0xFF5F), range(0xAC00, 0xD7A4)


@dataclass(frozen=True)
class Rewrite:
    """Each match of `pattern` becomes `replacement`, in which \\1 is the first group."""

    pattern: str
    replacement: str = ""

    def __call__(self, text: str) -> str:
        return re.sub(self.pattern, self.replacement, text)


# In CSV, an apostrophe keeps a spreadsheet from running -10% off as a formula. It is no part of the label.
_ESCAPE = Rewrite("^' ?([-=+@＝＋－＠])", r"\1")
TIDYING = (Rewrite(f"[{INVISIBLES}]"), Rewrite(f"[{SPACES}]+", " "), Rewrite("^ | $"), _ESCAPE)
LAST_FULL_STOP = Rewrite("([^0-9 .][^0-9 .])[.]$", r"\1")
# Zeros that programs add to a code or take from it: 7.0 is 7, 1.50 is 1.5, 007 is 7, and midnight is its day.
SPARE_ZEROS = (
    Rewrite("^(-?[0-9]+)([.]0*|,00?)$", r"\1"),
    Rewrite("^(-?[0-9]+[.][0-9]*[1-9])0+$", r"\1"),
    Rewrite("^(-?)0+(0|[1-9][0-9]*)$", r"\1\2"),
    Rewrite("^([0-9]{4}-[0-9]{2}-[0-9]{2})[ t]00:00:00([.]0+)?$", r"\1"),
)
_IN_DIGITS = re.compile("-?[0-9]+([.][0-9]*|,00?)?|[0-9]{4}-[0-9]{2}-[0-9]{2}([ t]00:00:00([.]0+)?)?")


def is_missing(value: Any) -> bool:
    """None, NaN, and pandas' and NumPy's own blanks."""
    if isinstance(value, _HAVE_NAN):
        return bool(value != value)
    return value is None or value is pd.NA or value is pd.NaT


def plain_label(value: Any) -> Label:
    if isinstance(value, np.datetime64):
        value = pd.Timestamp(value)
    if isinstance(value, np.generic):
        value = value.item()
    # A blank turns a column of whole numbers into floats, which must not rename its labels.
    if isinstance(value, float) and value.is_integer():
        return int(value)
    if isinstance(value, Decimal):
        return without_spare_zeros(format(value, "f"))
    # A member of an enumeration is its value, whatever it prints as.
    return str.__str__(value) if isinstance(value, str) else value if isinstance(value, int | float) else str(value)


def label_text(value: Any) -> str:
    return value if type(value) is str else str(plain_label(value))


def tidy(text: str) -> str:
    """With single plain spaces, none at the ends, and no escape. This is `TIDYING`, but quicker."""
    text = " ".join((text if text.isascii() else TIDYING[0](text)).split())
    return _ESCAPE(text) if text.startswith("'") else text


def fold_character(character: str) -> str:
    """A character in lower case and ordinary width, with any accent as a character of its own."""
    code = ord(character)
    if code >= FOLDED_BELOW or code in _HANGUL or character.isspace():
        return character
    narrow = chr(code - _FULL_WIDTH.start + ord("!")) if code in _FULL_WIDTH else character
    folded = unicodedata.normalize("NFD", narrow.casefold())
    return folded if folded == character else "".join(map(fold_character, folded))


class _Folds(dict[int, str]):
    def __missing__(self, code: int) -> str:
        return self.setdefault(code, fold_character(chr(code)))


_FOLDS = _Folds()


def spelling_key(value: Any) -> str:
    """What is left of a label when letter case, stray spaces and a last full stop are set aside."""
    text = tidy(label_text(value))
    key = text.lower() if text.isascii() else text.translate(_FOLDS)
    return LAST_FULL_STOP(key) if key.endswith(".") else key


def without_spare_zeros(key: str) -> str:
    if _IN_DIGITS.fullmatch(key):
        for rewrite in SPARE_ZEROS:
            key = rewrite(key)
    return key


class LabelLookup:
    """Finds a value among known labels: as it is, or else tidied, by its spelling key, or without spare zeros.

    The exact text comes first, so a model that holds both `Gold` and `gold` keeps them apart. Where several labels
    share a spelling key, the first stands for them. With `knows_markers`, NA and the like are blank unless they are
    labels, since a frame reader may have made them blank before fitting. The text nan is always treated so, being how
    a blank float is printed. With `knows_truths`, True finds Yes.
    """

    def __init__(self, labels: Iterable[Label], *, knows_markers: bool = False, knows_truths: bool = True) -> None:
        self.by_text = {label_text(label): position for position, label in enumerate(labels)}
        self._knows_markers, self._knows_truths = knows_markers, knows_truths

    def find(self, value: Any) -> int:
        """The label's position, or `MISSING_CODE` or `UNSEEN_CODE`."""
        if type(value) is not str and is_missing(value):
            return MISSING_CODE
        text = label_text(value)
        if (position := self.by_text.get(text)) is None and (position := self.by_text.get(tidy(text))) is None:
            return self.find_key(spelling_key(text))
        return position

    def find_key(self, key: str) -> int:
        position = self.by_spelling.get(key)
        return self.by_digits.get(without_spare_zeros(key), UNSEEN_CODE) if position is None else position

    @cached_property
    def by_spelling(self) -> dict[str, int]:
        own: dict[str, int] = {}
        for text, position in self.by_text.items():
            own.setdefault(spelling_key(text), position)
        others = _truth_synonyms(own) if self._knows_truths else {}
        others |= dict.fromkeys(MISSING_MARKERS if self._knows_markers else ["nan"], MISSING_CODE)
        return own | {key: code for key, code in others.items() if key not in own} | {"": MISSING_CODE}

    @cached_property
    def by_digits(self) -> dict[str, int]:
        """7 finds the code 007 only if it fits no other, such as 07."""
        claims = defaultdict(list)
        for key in filter(_IN_DIGITS.fullmatch, self.by_spelling):
            claims[without_spare_zeros(key)].append(key)
        best = {
            bare: [bare] if bare in keys else [key for key in keys if key.isdecimal()] or keys
            for bare, keys in claims.items()
        }
        return {bare: self.by_spelling[keys[0]] for bare, keys in best.items() if len(keys) == 1}


def _truth_synonyms(positions: dict[str, int]) -> dict[str, int]:
    """Other words for yes and no. Beside other labels, such as Unknown, both must be there, and no initial counts."""
    is_plain = all(key in _ANY_TRUTHS for key in positions)
    meanings = _ANY_TRUTHS if is_plain else TRUTHS
    position_of = {meanings[key]: position for key, position in reversed(positions.items()) if key in meanings}
    if not is_plain and len(position_of) < 2:
        return {}
    words = [word for word in _ANY_TRUTHS if is_plain or not (word.isalpha() and len(word) == 1)]
    return {word: position_of[_ANY_TRUTHS[word]] for word in words if _ANY_TRUTHS[word] in position_of}


# Text that stands for a number or a date is first trimmed and put in lower case.
TRIMMING = Rewrite(f"^[{SPACES}{INVISIBLES}]+|[{SPACES}{INVISIBLES}]+$")
PLAIN_NUMBER = "^[-+]?([0-9]+[.]?[0-9]*|[.][0-9]+)(e[-+]?[0-9]+)?$"
NEGATIVE = "[-(]"
ONLY_DIGITS = Rewrite("[^0-9.]")
_CURRENCY = "[$£€¥₹]"
_EPOCH = datetime.datetime(1970, 1, 1, tzinfo=datetime.UTC)
_DAY = datetime.timedelta(days=1)


@dataclass(frozen=True)
class NumberRule:
    """How a column's numbers are read. Only what could mean two things depends on the column.

    `takes_percent` reads 45% as 0.45. `takes_one_comma` reads 1,234 as over a thousand, though some countries write
    about one that way. A number of greater size than `limit` is taken for a percentage that has lost its sign.
    """

    takes_percent: bool = True
    takes_one_comma: bool = False
    limit: float = math.inf

    @cached_property
    def formatted(self) -> str:
        """The pattern of a number with a currency, thousands separators, a percent sign or accountants' brackets."""
        group, fraction = ",[0-9]{3}", "[.][0-9]*"
        rest = f"({group})*({fraction})?" if self.takes_one_comma else f"(({group})+|({group})*{fraction})"
        unit = _CURRENCY.replace("]", "%]") if self.takes_percent else _CURRENCY
        amount = f"([0-9]*[.]?[0-9]+|[1-9][0-9]{{0,2}}{group}{rest})( ?{unit})?"
        return f"^([-+]?({_CURRENCY} ?)?|{_CURRENCY} ?-){amount}$|^[(]({_CURRENCY} ?)?{amount}[)]$"

    def read(self, value: Any) -> float | None:
        """NaN for a blank, and None for what is no number. A duration is its length in days."""
        if isinstance(value, str):
            return self._read_text(TRIMMING(value).lower())
        if isinstance(value, _DURATIONS):
            return math.nan if is_missing(value) else pd.Timedelta(value) / _DAY
        if isinstance(value, _NUMBERS):
            try:
                return float(value)
            except OverflowError:
                return math.inf
        return math.nan if is_missing(value) else None

    def _read_text(self, text: str) -> float | None:
        if re.match(PLAIN_NUMBER, text):
            return float(text)
        if text in TRUTHS:
            return float(TRUTHS[text])
        if not re.match(self.formatted, text):
            return math.nan if _is_blank(text) else None
        # Moving the point gives the float that 0.073 gives, which dividing 7.3 by 100 does not.
        return float("-" * bool(re.search(NEGATIVE, text)) + ONLY_DIGITS(text) + "e-2" * ("%" in text))


def read_day(value: Any) -> float | None:
    """Days since 1970, NaN for a blank, and None for what is no date. A time without a zone is taken as UTC."""
    if isinstance(value, str):
        text = TRIMMING(value).lower()
        if _is_blank(text):
            return math.nan
        value = _parse_date(text.upper().replace(" UTC", "Z"))
    elif is_missing(value):
        return math.nan
    elif isinstance(value, np.datetime64):
        value = pd.Timestamp(value)
    elif isinstance(value, pd.Period):
        value = value.to_timestamp()
    if isinstance(value, datetime.datetime):
        return (value.replace(tzinfo=datetime.UTC) - _EPOCH if value.tzinfo is None else value - _EPOCH) / _DAY
    return float((value - _EPOCH.date()).days) if isinstance(value, datetime.date) else None


def _is_blank(text: str) -> bool:
    return not text or text in MISSING_MARKERS or bool(re.match(SPREADSHEET_ERROR, text))


def _parse_date(text: str) -> datetime.datetime | None:
    try:
        return datetime.datetime.fromisoformat(text)
    except ValueError:
        # pandas is far slower, but also reads 2025-3-4 and 2025/03/04. It would read "now" too.
        moment = pd.to_datetime(text, format="ISO8601", errors="coerce") if text[0].isdigit() else pd.NaT
        return None if moment is pd.NaT else moment
