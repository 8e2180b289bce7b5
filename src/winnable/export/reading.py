"""The rule for a value in `data.values`, written as SQL that takes a column of any type."""

import sys
from collections import defaultdict
from collections.abc import Collection
from functools import cache

import numpy as np

from winnable.arrays import Booleans, Integers
from winnable.data import values
from winnable.data.columns import LOST_PERCENT_SIGN
from winnable.data.schema import Feature
from winnable.data.values import UNSEEN_CODE, NumberRule, spelling_key, tidy
from winnable.export.dialects import Dialect
from winnable.export.query import Query

_ANY_NUMBERS = NumberRule()
_MICROSECONDS_A_DAY = 86_400e6
_ISO_DATE = "^[0-9]{4}[-/][0-9]{1,2}[-/][0-9]{1,2}([ t][0-9][-+0-9:. ]*(z|utc)?)?$"
_ENDS_IN_A_ZONE = ":[0-9.]+ ?(Z|UTC|[+-][0-9:]+)$"
# Whole floats below this fit a 64-bit integer.
_LARGEST_WHOLE = 9e18
# DuckDB turns a longer list after IN into a join, which is slow when a query has thousands.
_SHORT_LIST = 3


def read_value(query: Query, feature: Feature) -> str:
    """A number, or a date as days since 1970 in UTC."""
    if feature.kind == "date":
        return _read_date(query, feature.name)
    return read_number(query, feature.name, feature.number_rule)


def read_number(query: Query, name: str, rule: NumberRule = _ANY_NUMBERS) -> str:
    """A double, with NULL for a blank. What `rule` refuses stops the query."""
    dialect, column = query.dialect, query.column(name)
    is_number = dialect.has_type(column, "integer", "decimal", "single", "double")
    text = query.let(f"CASE WHEN {is_number} THEN NULL ELSE {_trimmed(dialect, dialect.as_text(column))} END")
    yes, no = ([word for word, meaning in values.TRUTHS.items() if meaning is truth] for truth in (True, False))
    has_percent_sign = dialect.matches(text, "%")
    digits = (
        f"CASE WHEN {dialect.matches(text, values.NEGATIVE)} THEN '-' ELSE '' END "
        f"|| {dialect.rewritten(text, values.ONLY_DIGITS)} || CASE WHEN {has_percent_sign} THEN 'e-2' ELSE '' END"
    )
    plain = (
        f"CASE WHEN {dialect.matches(text, values.PLAIN_NUMBER)} THEN {text}\n"
        f"      WHEN {dialect.is_among(text, yes)} THEN '1' WHEN {dialect.is_among(text, no)} THEN '0'\n"
        f"      WHEN {_is_blank(dialect, text)} THEN NULL\n"
        f"      WHEN {dialect.matches(text, rule.formatted)} THEN {digits}\n"
        f"      ELSE {_failure(dialect, f'Column {name!r} should hold numbers as in fitting, but has ', text)} END"
    )
    number = query.let(
        f"CASE WHEN {text} IS NULL THEN {dialect.as_double(column)} ELSE CAST({plain} AS {dialect.double}) END"
    )
    is_sound, complaint = f"abs({number}) <= {dialect.number(min(rule.limit, sys.float_info.max))}", ""
    if rule.limit < sys.float_info.max:
        is_sound, complaint = f"{is_sound} OR {has_percent_sign}", f"{LOST_PERCENT_SIGN} "
    failure = _failure(dialect, f"{complaint}Column {name!r} has ", f"CAST({number} AS {dialect.text})")
    # In Spark, isnan of a NULL is false.
    is_filled = f"{number} IS NOT NULL AND NOT ({dialect.is_nan.format(number)})"
    return query.let(
        f"CASE WHEN {is_sound} THEN {number} "
        f"ELSE CAST(CASE WHEN {is_filled} THEN {failure} END AS {dialect.double}) END"
    )


def _read_date(query: Query, name: str) -> str:
    dialect = query.dialect
    text = query.let(_trimmed(dialect, dialect.as_date_text(query.column(name))))
    failure = _failure(dialect, f"Column {name!r} should hold dates, written as 2025-12-31, but has ", text)
    iso = query.let(
        f"CASE WHEN {dialect.matches(text, _ISO_DATE)} THEN upper(replace({text}, '/', '-'))\n"
        f"      WHEN NOT ({_is_blank(dialect, text)}) THEN {failure} END"
    )
    microseconds = (
        f"CASE WHEN {dialect.matches(iso, _ENDS_IN_A_ZONE)} THEN {dialect.zoned_microseconds.format(iso)} "
        f"ELSE {dialect.plain_microseconds.format(iso)} END"
    )
    return query.let(f"CAST({microseconds} AS {dialect.double}) / {dialect.number(_MICROSECONDS_A_DAY)}")


def _trimmed(dialect: Dialect, text: str) -> str:
    return f"lower({dialect.rewritten(dialect.uncollated.format(text), values.TRIMMING)})"


def _is_blank(dialect: Dialect, text: str) -> str:
    return (
        f"{dialect.is_among(text, ['', *values.MISSING_MARKERS])} OR {dialect.matches(text, values.SPREADSHEET_ERROR)}"
    )


def _failure(dialect: Dialect, message: str, text: str) -> str:
    return dialect.failure.format(f"{dialect.string(message)} || {text}")


class Category:
    """A category's code: its position among the first `n_coded`, or else that of a rarer, a new or a blank one.

    `codes` lists them all. Rarer categories have one code between them, and count as new unless `knows_rare`.
    """

    def __init__(self, query: Query, feature: Feature, n_coded: int, *, knows_rare: bool) -> None:
        self._query, self._lookup, self._n_coded = query, feature.lookup, n_coded
        self._rare_code = n_coded if knows_rare else UNSEEN_CODE
        self.codes: Integers = np.arange(UNSEEN_CODE, min(n_coded + knows_rare, len(feature.categories)))
        self.name = self._code_of(read_label(query, feature.name))

    def is_among(self, chosen: Booleans) -> str:
        """`chosen` marks some of `codes`."""
        for codes, test in ((self.codes[chosen], "IN"), (self.codes[~chosen], "NOT IN")):
            if 0 < len(codes) <= _SHORT_LIST:
                return f"{self.name} {test} ({', '.join(map(str, codes))})"
        return f"substr('{''.join(np.where(chosen, '1', '0'))}', {self.name} + {1 - UNSEEN_CODE}, 1) = '1'"

    def _code(self, position: int) -> int:
        return position if position < self._n_coded else self._rare_code

    def _code_of(self, text: str) -> str:
        """The steps of `LabelLookup.find`, each passing on one value, as PostgreSQL allows only so many.

        A label that is found as it stands is passed on after a space, with which no spelling key starts.
        """
        query, dialect, lookup, code = self._query, self._query.dialect, self._lookup, self._code
        own = {label: code(position) for label, position in lookup.by_text.items()}
        # These are told from another label only by their spelling.
        twins = {label for label in own if code(lookup.find_key(spelling_key(label))) != own[label]}
        # The common labels are listed too, which spares most rows the slower steps.
        exact = [label for label in own if lookup.by_text[label] < self._n_coded or {label, tidy(label)} & twins]
        keys = {key: code(position) for key, position in (lookup.by_spelling | lookup.by_digits).items()}
        known = [key for key in keys if keys[key] != UNSEEN_CODE]

        tidied = dialect.rewritten(text, *values.TIDYING)
        key = dialect.rewritten(_folded(dialect, tidied, known), values.LAST_FULL_STOP)
        found = [(text, exact), (dialect.uncollated.format(tidied), sorted(twins))]
        cases = "".join(
            f"WHEN {dialect.is_among(one, labels)} THEN ' ' || {one}\n      " for one, labels in found if labels
        )
        key = query.let(dialect.uncollated.format(f"CASE {cases}ELSE {key} END" if cases else key))
        if lookup.by_digits:
            bare = dialect.rewritten(key, *values.SPARE_ZEROS)
            padded = [one for one in keys if keys.get(values.without_spare_zeros(one), UNSEEN_CODE) != keys[one]]
            key = query.let(
                dialect.uncollated.format(f"CASE WHEN {dialect.is_among(key, padded)} THEN {key} ELSE {bare} END")
            )

        by_code = defaultdict(list)
        for one, one_code in [*((f" {label}", own[label]) for label in exact), *keys.items()]:
            by_code[one_code].append(one)
        by_code.pop(UNSEEN_CODE, None)
        cases = "\n      ".join(f"WHEN {dialect.is_among(key, by_code[one])} THEN {one}" for one in by_code)
        return query.let(f"CASE {cases} ELSE {UNSEEN_CODE} END")


def read_label(query: Query, name: str) -> str:
    """What `label_text` gives, with empty text for a blank."""
    dialect, column = query.dialect, query.column(name)
    text = dialect.uncollated.format(dialect.as_text(column))
    number = query.let(f"CASE WHEN {dialect.has_type(column, 'single', 'double')} THEN {dialect.as_double(column)} END")
    is_whole = f"{number} = floor({number}) AND abs({number}) < {dialect.number(_LARGEST_WHOLE)}"
    plain = f"CAST({column} AS {dialect.text})"
    cases = (
        f"CASE WHEN {dialect.is_nan.format(number)} THEN '' "
        f"WHEN {is_whole} THEN CAST(CAST({number} AS {dialect.integer}) AS {dialect.text})\n"
        f"      WHEN {number} IS NOT NULL THEN CAST({number} AS {dialect.text})\n"
        f"      WHEN {dialect.has_type(column, 'decimal')} "
        f"THEN {dialect.rewritten(dialect.uncollated.format(plain), *values.SPARE_ZEROS[:2])}\n"
        f"      WHEN {dialect.has_type(column, 'boolean')} THEN translate({plain}, 'tf', 'TF')\n"
        f"      ELSE {text} END"
    )
    return query.let(dialect.uncollated.format(f"COALESCE({cases}, '')"))


def _folded(dialect: Dialect, text: str, keys: Collection[str]) -> str:
    """`fold_character` for the characters that can be part of a key. With any other, the text is new anyway."""
    everything = " ".join([*keys, "0.,-:t"])
    single, longer = {}, {}
    alphabet = set(everything)
    for folded, characters in _unfolded().items():
        if alphabet.issuperset(folded) and folded in everything:
            if len(folded) > 1:
                longer[characters[0]] = folded
            single.update(dict.fromkeys(characters, characters[0] if len(folded) > 1 else folded))
    text = f"translate({text}, {dialect.string(''.join(single))}, {dialect.string(''.join(single.values()))})"
    for character, folded in longer.items():
        text = f"replace({text}, {dialect.string(character)}, {dialect.string(folded)})"
    return text


@cache
def _unfolded() -> dict[str, list[str]]:
    """The characters that fold to each text, besides itself."""
    found = defaultdict(list)
    for character in map(chr, range(values.FOLDED_BELOW)):
        if (folded := values.fold_character(character)) != character:
            found[folded].append(character)
    return found
