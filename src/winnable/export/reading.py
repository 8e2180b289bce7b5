"""A table's columns read in SQL as `Schema.encode` reads them, whatever types the table gives them."""

from collections.abc import Mapping

import numpy as np

from winnable.arrays import Booleans, Integers
from winnable.data.columns import label_text
from winnable.data.schema import BLANK_CODE, UNSEEN_CODE, Feature
from winnable.export.query import Query

_MICROSECONDS_A_DAY = 86_400e6
_ENDS_IN_A_ZONE = r":[0-9.]+ ?(Z|UTC|[+-][0-9:]+)$"
_SHORT_LIST = 3


def read_number(query: Query, name: str) -> str:
    """A double, with NULL for NaN and for empty text."""
    return query.read(_number(query, query.column(name)))


def read_value(query: Query, feature: Feature) -> str:
    """A number, or a date as days since 1970 in UTC."""
    if feature.kind != "date":
        return read_number(query, feature.name)
    dialect, column = query.dialect, query.column(feature.name)
    text = dialect.filled_text(column)
    microseconds = (
        f"CASE WHEN {dialect.kind_of(column)} = '{dialect.zoned_type}' OR {dialect.matches(text, _ENDS_IN_A_ZONE)} "
        f"THEN {dialect.zoned_microseconds.format(column, text)} "
        f"ELSE {dialect.plain_microseconds.format(column, text)} END"
    )
    return query.read(f"CAST({microseconds} AS {dialect.double}) / {dialect.number(_MICROSECONDS_A_DAY)}")


class Category:
    """A category's code: its position among the first `n_coded`, or else that of a rarer, a new or a blank one.

    `codes` lists them all. Rarer categories have one code between them, and count as new unless `knows_rare`.
    """

    def __init__(self, query: Query, feature: Feature, n_coded: int, *, knows_rare: bool) -> None:
        n_known = len(feature.categories if knows_rare else feature.categories[:n_coded])
        labels = {label: code for label, code in feature.positions.items() if code < n_known}
        self._query = query
        self.codes: Integers = np.arange(UNSEEN_CODE, min(n_coded + 1, n_known))
        self.name = query.read(self._code_of(query.column(feature.name), labels, n_coded))

    def is_among(self, chosen: Booleans) -> str:
        """`chosen` marks some of `codes`. A long list is a look-up, as DuckDB would turn it into a join."""
        for codes, test in ((self.codes[chosen], "IN"), (self.codes[~chosen], "NOT IN")):
            if 0 < len(codes) <= _SHORT_LIST:
                return f"{self.name} {test} ({', '.join(map(str, codes))})"
        return f"substr('{''.join(np.where(chosen, '1', '0'))}', {self.name} + {1 - UNSEEN_CODE}, 1) = '1'"

    def _code_of(self, column: str, labels: Mapping[str, int], n_coded: int) -> str:
        dialect = self._query.dialect
        text, number, kind = dialect.as_text(column), _number(self._query, column), dialect.kind_of(column)
        by_text = {dialect.string(label): code for label, code in labels.items()}
        by_truth = {f"'{label.lower()}'": code for label, code in labels.items() if label in ("True", "False")}
        by_number = {dialect.number(float(label)): code for label, code in labels.items() if _is_number(label)}

        def look_up(value: str, codes: dict[str, int], is_blank: str) -> str:
            rare = ", ".join(literal for literal, code in codes.items() if code >= n_coded)
            if_rare = f"WHEN {value} IN ({rare}) THEN {n_coded} " if rare else ""
            otherwise = f"CASE {if_rare}WHEN {is_blank} THEN {BLANK_CODE} ELSE {UNSEEN_CODE} END"
            cases = " ".join(f"WHEN {literal} THEN {code}" for literal, code in codes.items() if code < n_coded)
            return f"CASE {value} {cases} ELSE {otherwise} END" if cases else otherwise

        return (
            f"CASE WHEN {kind} = 'boolean' THEN {look_up(text, by_truth, f'{column} IS NULL')}\n"
            f"      WHEN {kind} IN ({dialect.fractional_types}) "
            f"THEN {look_up(number, by_number, f'{number} IS NULL')}\n"
            f"      ELSE {look_up(text, by_text, dialect.is_blank_text(text))} END"
        )


def _number(query: Query, column: str) -> str:
    return f"NULLIF({query.dialect.as_number(column)}, CAST('NaN' AS {query.dialect.double}))"


def _is_number(label: str) -> bool:
    try:
        return bool(np.isfinite(float(label))) and label_text(float(label)) == label
    except ValueError:
        return False
