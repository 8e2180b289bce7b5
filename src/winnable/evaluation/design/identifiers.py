"""Which columns name a row or a customer instead of describing one, and which of them repeat."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from winnable.arrays import Floats, Integers
from winnable.data.columns import kind_of

_PEOPLE = "account|acct|client|contact|cust|customer|household|hh|member|patient|person|respondent|subject|user|visitor"
_THINGS = f"{_PEOPLE}|case|device|invoice|loyalty|order|record|row|serial|session|transaction"
_PERSON_NAME = re.compile(rf"({_PEOPLE}|p) ?(id ?num|id|key|code|number|num|no|nr|ref)")
_ID_NAME = re.compile(
    rf"(.* )?(id|uid|uuid|guid|idnum|identifier|ssn|msisdn|mrn)( \d+)?|id .*|(.* )?({_PERSON_NAME.pattern})"
    rf"|({_THINGS}) ?(id|key|number|num|no|nr|ref)|unnamed \d+|index|level 0|row ?names?"
)
_TEXT_ID_NAME = re.compile(r"(.* )?e ?mail( address)?")
_MEASURE_NAME = re.compile(
    r"\b(age|amount|assets|balance|cents|cost|count|date|days|debt|income|limit|population|price|rank|revenue|"
    r"salary|sales|score|spend|time|timestamp|total|turnover|value|wage|wealth|year)s?\b"
)
_FEWEST_VALUES = 20
_MOST_ROWS_AN_ID = 20
_NEARLY_ALL = 0.9
_SHORTEST_NUMBER = 6
_SECONDS_2000_TO_2040 = (946_684_800, 2_208_988_800)


@dataclass(frozen=True)
class Repeat:
    """A column under whose values rows come in groups. `arm_constant` says that no group mixes arms."""

    name: str
    n_values: int
    repeated_rows: int  # rows whose value is on another row too
    arm_constant: bool


@dataclass(frozen=True)
class Identifiers:
    """`names` are no features. `repeats` are the candidates for the unit, the likeliest first.

    A repeat that is not in `names` does not look like an id, but its rows share an arm too often for chance.
    """

    names: tuple[str, ...]
    repeats: tuple[Repeat, ...]


def find_identifiers(frame: pd.DataFrame, treatment: str | None = None, skip: Collection[str] = ()) -> Identifiers:
    """Look at a typed table, or a sample of its rows in their order. `skip` names columns with another role."""
    arm = None if treatment is None else pd.factorize(frame[treatment], use_na_sentinel=False)[0]
    names, repeats, groupings = [], [], []
    for name in frame.columns:
        if name == treatment or name in skip:
            continue
        column = _Column(frame[name], arm)
        if column.is_id():
            names.append(name)
            repeats += [column.as_repeat()] if column.n_values < column.n_rows else []
        elif column.shares_arms:
            groupings.append(column.as_repeat())
    # When a customer's rows repeat, so do their income and their birthday: those are only a last resort.
    if not any(repeat.arm_constant for repeat in repeats):
        repeats += sorted(groupings, key=lambda repeat: -repeat.n_values)[:1]
    repeats.sort(key=lambda repeat: (not repeat.arm_constant, -repeat.repeated_rows, repeat.n_values))
    return Identifiers(tuple(names), tuple(repeats))


class _Column:
    """The rows of a column that are not blank."""

    def __init__(self, column: pd.Series, arm: Integers | None) -> None:
        codes, self._distinct = pd.factorize(column)
        self._name, self._kind = str(column.name), kind_of(column)
        self._words = " ".join(re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+", self._name)).lower()
        self._codes, self._arm = codes[codes >= 0], None if arm is None else arm[codes >= 0]
        self._sizes = np.bincount(self._codes)
        self._n_table_rows, self.n_rows, self.n_values = len(column), len(self._codes), len(self._sizes)

    def is_id(self) -> bool:
        if self._kind == "date" or self.n_values < 2 or (self._kind == "number" and self._whole_numbers is None):
            return False
        nearly_distinct = self.n_values >= _NEARLY_ALL * self.n_rows
        if _ID_NAME.fullmatch(self._words) or (self._kind == "category" and _TEXT_ID_NAME.fullmatch(self._words)):
            few_rows_each = self.n_rows <= _MOST_ROWS_AN_ID * self.n_values
            personal = few_rows_each or self.shares_arms or _PERSON_NAME.fullmatch(self._words) is not None
            return nearly_distinct or (self.n_values >= _FEWEST_VALUES and personal)
        if self.n_values < _FEWEST_VALUES:
            return False
        grouped = self.shares_arms or self._has_equal_groups()
        if self._kind == "category":
            return nearly_distinct or grouped
        return (grouped or self.n_values >= 0.99 * self.n_rows) and self._has_id_numbers()

    def as_repeat(self) -> Repeat:
        return Repeat(self._name, self.n_values, int(self._sizes[self._sizes > 1].sum()), self._arm_constant)

    @cached_property
    def shares_arms(self) -> bool:
        """Whether many small groups each keep to one arm, where chance would do so once in a million times."""
        if self._arm is None or self.n_values < _FEWEST_VALUES or self._sizes.max() > self.n_rows / 5:
            return False
        commonest_share = np.bincount(self._arm).max() / self.n_rows
        return bool(commonest_share ** (self.n_rows - self.n_values) < 1e-6) and self._arm_constant

    @cached_property
    def _arm_constant(self) -> bool:
        if self._arm is None:
            return False
        one_arm = np.empty(self.n_values, dtype=self._arm.dtype)
        one_arm[self._codes] = self._arm
        return np.array_equal(one_arm[self._codes], self._arm)

    def _has_equal_groups(self) -> bool:
        """A panel has the same number of rows for everyone, which no category has by chance."""
        groups_of_size = np.bincount(self._sizes)
        usual = groups_of_size.argmax()
        many = self.n_values >= 5 * _FEWEST_VALUES
        return bool(many and 1 < usual <= _MOST_ROWS_AN_ID and groups_of_size[usual] >= _NEARLY_ALL * self.n_values)

    @cached_property
    def _whole_numbers(self) -> Floats | None:
        """The distinct values in order of appearance, unless one is negative or has a fraction."""
        if not pd.api.types.is_numeric_dtype(self._distinct.dtype):
            return None
        numbers = np.asarray(self._distinct, dtype=np.float64)
        return numbers if np.all(np.isfinite(numbers) & (numbers >= 0) & (numbers == np.floor(numbers))) else None

    def _has_id_numbers(self) -> bool:
        numbers = self._whole_numbers
        if numbers is None or _MEASURE_NAME.search(self._words) or self.n_rows < _NEARLY_ALL * self._n_table_rows:
            return False
        low, high = numbers.min(), numbers.max()
        if high - low < 1.2 * len(numbers):
            return True
        if _SECONDS_2000_TO_2040[0] < low and high < _SECONDS_2000_TO_2040[1]:
            return False
        # What a sample or a filter leaves of a counter still rises, and evenly.
        drift = np.abs((numbers - low) / (high - low) - np.linspace(0, 1, len(numbers))).max()
        if np.all(np.diff(numbers) > 0) and len(numbers) >= 5 * _FEWEST_VALUES and drift < 0.1:
            return True
        return len(str(int(low))) == len(str(int(high))) >= _SHORTEST_NUMBER
