"""What differs between SQL engines. A dialect is one subclass of `Dialect`, and nothing else names it."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import ClassVar, Literal

from sqlglot import exp

from winnable.data.values import Rewrite
from winnable.errors import InputError, warn

TABLE = "_wn_table"
# An engine's stack does not reach down one long chain of additions, so they are nested in groups.
_TERMS_A_GROUP = 32
# The longest list after IN that every engine takes. Snowflake sets it.
_LONGEST_LIST = 16_384

Family = Literal["boolean", "integer", "decimal", "single", "double", "plain_time", "zoned_time"]
DIALECTS: dict[str, "Dialect"] = {}


@dataclass(frozen=True)
class Layer:
    """One SELECT of a query: the earlier values that are still needed, and new expressions by name."""

    kept: Sequence[str]
    added: dict[str, str]


class Dialect:
    """The defaults suit most engines. `name` is also sqlglot's, which quotes names and strings.

    The query cannot know the table's types, so an expression of a column has to compile for every type.
    """

    name: ClassVar[str]
    integer: ClassVar[str] = "BIGINT"
    double: ClassVar[str] = "DOUBLE"
    text: ClassVar[str] = "VARCHAR"
    # The name of a column's type in lower case and without its precision, and the names in each family.
    type_of: ClassVar[str] = "split_part(lower(typeof({0})), '(', 1)"
    types: ClassVar[dict[Family, str]]
    # ISO text, with and without a zone, as microseconds since 1970 in UTC.
    zoned_microseconds: ClassVar[str]
    plain_microseconds: ClassVar[str]
    # Whether a pattern is found in a text, and the text with every match replaced.
    matching: ClassVar[str]
    replacing: ClassVar[str] = "regexp_replace({0}, {1}, {2})"
    code_point: ClassVar[str] = r"\x{{{0:04x}}}"
    # A text that is compared character by character, whatever the column's collation.
    uncollated: ClassVar[str]
    # The MD5 hash of a text, in a form that sorts as its bytes do.
    lot: ClassVar[str] = "md5({0})"
    # Whether it runs the search for a limit's shadow price, which makes a query over 40 layers deep.
    finds_shadow_price: ClassVar[bool] = True
    is_nan: ClassVar[str] = "isnan({0})"
    # A message that stops the query. It is always cast to a number or a time, which is error enough for most engines.
    failure: ClassVar[str] = "{0}"
    # How the table's own columns are picked up, named on the way, and put down without the query's values.
    pick_up: ClassVar[str] = "*"
    own_column: ClassVar[str] = TABLE + ".{0}"
    put_down: ClassVar[str] = "* EXCLUDE ({0})"

    def __init_subclass__(cls) -> None:
        DIALECTS[cls.name] = cls()

    def identifier(self, name: str) -> str:
        _refuse_nul(name)
        return exp.to_identifier(name, quoted=True).sql(self.name)

    def stored_name(self, name: str) -> str:
        """What the engine calls a table or a column that was created under this name."""
        return name

    def output_name(self, name: str) -> str:
        return name

    def name_key(self, name: str) -> str:
        """Names with the same key are one column to the engine."""
        return name.lower()

    def string(self, text: str) -> str:
        _refuse_nul(text)
        return _string(self.name, text)

    def number(self, value: float) -> str:
        """With an exponent, since a plain 0.1 would be a decimal."""
        text = repr(float(value))
        return text if "e" in text else f"{text}e0"

    def has_type(self, column: str, *families: Family) -> str:
        names = [name for family in families for name in self.types.get(family, "").split(", ") if name]
        return self._is_of_type(column, names) if names else "FALSE"

    def _is_of_type(self, column: str, names: Sequence[str]) -> str:
        return self.is_among(self.type_of.format(column), names)

    def as_text(self, column: str) -> str:
        """A boolean as true or false, and a date in ISO form."""
        return f"CAST({column} AS {self.text})"

    def as_date_text(self, column: str) -> str:
        """The same, where a time that has a zone must end in it."""
        return self.as_text(column)

    def as_double(self, column: str) -> str:
        """A column of numbers. By way of text, which every type can be cast to."""
        text = f"CAST({column} AS {self.text})"
        if "single" not in self.types:
            return f"CAST({text} AS {self.double})"
        return (
            f"CASE WHEN {self.has_type(column, 'single')} THEN CAST(CAST({text} AS real) AS {self.double}) "
            f"ELSE CAST({text} AS {self.double}) END"
        )

    def is_among(self, value: str, texts: Sequence[str]) -> str:
        lists = (texts[at : at + _LONGEST_LIST] for at in range(0, len(texts), _LONGEST_LIST))
        return " OR ".join(f"{value} IN ({', '.join(map(self.string, part))})" for part in lists) or "FALSE"

    def matches(self, text: str, pattern: str) -> str:
        return self.matching.format(text, self._pattern(pattern))

    def rewritten(self, text: str, *rewrites: Rewrite) -> str:
        for rewrite in rewrites:
            text = self.replacing.format(text, self._pattern(rewrite.pattern), self._replacement(rewrite.replacement))
        return text

    def _pattern(self, pattern: str) -> str:
        return self.string("".join(one if one.isprintable() else self.code_point.format(ord(one)) for one in pattern))

    def _replacement(self, replacement: str) -> str:
        return self.string(replacement)

    def add(self, terms: Sequence[str]) -> str:
        while len(terms) > _TERMS_A_GROUP:
            terms = [f"({self.add(terms[at : at + _TERMS_A_GROUP])})" for at in range(0, len(terms), _TERMS_A_GROUP)]
        return "\n      + ".join(terms) or self.number(0)

    def gather_trees(self, trees: list[str]) -> list[str]:
        """Terms with the same sum, in the form that the engine runs best."""
        return trees

    def select(self, table: str, layers: Sequence[Layer], outputs: dict[str, str]) -> str:
        """The table's own columns and then `outputs`, from a common table expression a layer."""
        steps = [f"SELECT {self.pick_up} FROM {table} AS {TABLE}"]
        steps += [self._step(layer, f"_wn_step{number} AS {TABLE}") for number, layer in enumerate(layers)]
        named = ", ".join(f"_wn_step{number} AS (\n  {step}\n)" for number, step in enumerate(steps))
        own = self.put_down.format(", ".join(name for layer in layers for name in layer.added))
        return f"WITH {named}\nSELECT\n    {own},\n    {_columns(outputs)}\nFROM _wn_step{len(layers)} AS {TABLE}"

    def _step(self, layer: Layer, source: str) -> str:
        return f"SELECT\n    *,\n    {_columns(layer.added)}\n  FROM {source}"


class DuckDB(Dialect):
    name = "duckdb"
    types: ClassVar = {
        "boolean": "boolean",
        "integer": "tinyint, smallint, integer, bigint",
        "decimal": "decimal",
        "single": "float",
        "double": "double",
    }
    zoned_microseconds = "epoch_us(CAST({0} AS TIMESTAMPTZ))"
    plain_microseconds = "epoch_us(CAST({0} AS TIMESTAMP))"
    matching = "regexp_matches({0}, {1})"
    replacing = "regexp_replace({0}, {1}, {2}, 'g')"
    uncollated = '({0}) COLLATE "C"'
    lot = "unhex(md5({0}))"
    failure = "error({0})"

    def as_double(self, column: str) -> str:
        return f"CAST({column} AS DOUBLE)"


class Postgres(Dialect):
    name = "postgres"
    double = "float8"
    text = "text"
    types: ClassVar = {
        "boolean": "bool",
        "integer": "int2, int4, int8",
        "decimal": "numeric",
        "single": "float4",
        "double": "float8",
        "plain_time": "date, timestamp",
        "zoned_time": "timestamptz",
    }
    zoned_microseconds = "extract(epoch FROM CAST({0} AS timestamptz)) * 1000000"
    plain_microseconds = "extract(epoch FROM CAST({0} AS timestamp)) * 1000000"
    matching = "{0} ~ {1}"
    replacing = "regexp_replace({0}, {1}, {2}, 'g')"
    code_point = r"\u{0:04x}"
    uncollated = '({0}) COLLATE "C"'
    lot = "decode(md5({0}), 'hex')"
    is_nan = "{0} = 'NaN'"
    pick_up = f"{TABLE} AS _wn_row"
    own_column = "(_wn_row).{0}"
    put_down = "(_wn_row).*"

    _NAME_BYTES = 63
    _MOST_COLUMNS = 1_664

    def string(self, text: str) -> str:
        # An E string means the same whatever standard_conforming_strings is.
        return "E" + super().string(text.replace("\\", "\\\\")) if "\\" in text else super().string(text)

    def number(self, value: float) -> str:
        return f"{float(value)!r}::float8"

    def name_key(self, name: str) -> str:
        return name.encode()[: self._NAME_BYTES].decode(errors="ignore")

    def output_name(self, name: str) -> str:
        if self.name_key(name) != name:
            raise _too_long("PostgreSQL", name, f"{self._NAME_BYTES} bytes")
        return name

    def _is_of_type(self, column: str, names: Sequence[str]) -> str:
        # Beside a NULL, a domain is taken for its base type.
        return f"pg_typeof(COALESCE({column}, NULL)) = ANY ('{{{','.join(names)}}}'::regtype[])"

    def as_text(self, column: str) -> str:
        """JSON has dates in ISO form whatever DateStyle is. Unlike a cast, concat keeps the padding of char(n)."""
        by_json = self.has_type(column, "boolean", "plain_time", "zoned_time")
        return f"CASE WHEN {by_json} THEN replace(to_json({column}) #>> '{{}}', 'T', ' ') ELSE concat({column}) END"

    def gather_trees(self, trees: list[str]) -> list[str]:
        """As two rows of a VALUES list, each with a correlated subquery that gives 0.

        On a large table PostgreSQL would spend minutes compiling the trees to machine code. Rows like these are the
        one place where it prepares an expression once and never compiles it.
        """
        middle = len(trees) // 2
        rows = ",\n      ".join(f"((SELECT _wn_zero) + {self.add(half)})" for half in (trees[:middle], trees[middle:]))
        values = f"LATERAL (VALUES\n      {rows}\n    ) AS parts (part)"
        return [f"(SELECT sum(part) FROM generate_series(0, 0) AS _wn_zero, {values})"]

    def _step(self, layer: Layer, source: str) -> str:
        if (width := 1 + len(layer.kept) + len(layer.added)) > self._MOST_COLUMNS:
            raise _too_wide("PostgreSQL", width, self._MOST_COLUMNS)
        # OFFSET 0 stops the planner from pasting a step's expressions into every place that uses them.
        kept = ", ".join(["_wn_row", *layer.kept])
        return f"SELECT\n    {kept},\n    {_columns(layer.added)}\n  FROM {source} OFFSET 0"


class Spark(Dialect):
    name = "spark"
    text = "STRING"
    types: ClassVar = DuckDB.types | {"integer": "tinyint, smallint, int, bigint", "zoned_time": "timestamp"}
    zoned_microseconds = "unix_micros(CAST({0} AS TIMESTAMP))"
    plain_microseconds = "unix_micros(CAST(concat(CAST(CAST({0} AS TIMESTAMP_NTZ) AS STRING), 'Z') AS TIMESTAMP))"
    matching = "{0} RLIKE {1}"
    uncollated = "CAST(CAST({0} AS BINARY) AS STRING)"
    # Its analyzer stops with "Max iterations (100) reached".
    finds_shadow_price = False
    # Outside its ANSI mode, Spark casts any word to NULL.
    failure = "raise_error({0})"
    pick_up = f"struct({TABLE}.*) AS _wn_row"
    own_column = "_wn_row.{0}"
    put_down = "_wn_row.*"

    def identifier(self, name: str) -> str:
        if "${" in name:
            raise InputError(f"Spark would read part of the name {name!r} as a variable. Rename it, and fit again.")
        return super().identifier(name)

    def string(self, text: str) -> str:
        # Spark substitutes ${variables} before it parses, even inside quotes.
        return super().string(text).replace("${", r"\u0024{")

    def _replacement(self, replacement: str) -> str:
        return self.string(replacement.replace("\\", "$"))

    def as_date_text(self, column: str) -> str:
        zoned = f"date_format({column}, 'yyyy-MM-dd HH:mm:ss.SSSSSSXXXXX')"
        return f"CASE WHEN {self.has_type(column, 'zoned_time')} THEN {zoned} ELSE {self.as_text(column)} END"


class BigQuery(Dialect):
    name = "bigquery"
    integer = "INT64"
    double = "FLOAT64"
    text = "STRING"
    type_of = "lower(typeof({0}))"
    types: ClassVar = {"boolean": "bool", "integer": "int64", "decimal": "numeric, bignumeric", "double": "float64"}
    zoned_microseconds = "unix_micros(CAST({0} AS TIMESTAMP))"
    plain_microseconds = "unix_micros(timestamp({0}, 'UTC'))"
    matching = "regexp_contains({0}, {1})"
    uncollated = "CAST(CAST({0} AS BYTES) AS STRING)"
    # ZetaSQL, its reference implementation, does not finish on 30 rows.
    finds_shadow_price = False
    is_nan = "is_nan({0})"
    failure = "error({0})"
    put_down = "* EXCEPT ({0})"

    # From BigQuery's "Quotas and limits" and, for names, "Specify a schema".
    _MOST_CHARACTERS = 1_024_000
    _MOST_COLUMNS = 10_000
    _NAME_CHARACTERS = 300
    _CATEGORIES_IN_NAMES = ("L", "N", "M", "Pc", "Pd", "Zs")
    _SIGNS_IN_NAMES = "&%=+:'<>#|"

    def identifier(self, name: str) -> str:
        """A quoted name has the escapes of a string."""
        return "`" + self.string(name)[1:-1].replace("`", "\\`") + "`"

    def stored_name(self, name: str) -> str:
        if found := [one for one in name if not self._is_allowed(one)]:
            warn(f"BigQuery allows no {found[0]!r} in a name, so it cannot find {name!r}. Rename it, and fit again.")
        return name

    def _is_allowed(self, one: str) -> bool:
        return one in self._SIGNS_IN_NAMES or unicodedata.category(one).startswith(self._CATEGORIES_IN_NAMES)

    def output_name(self, name: str) -> str:
        if len(name) > self._NAME_CHARACTERS:
            raise _too_long("BigQuery", name, f"{self._NAME_CHARACTERS} characters")
        return "".join(one if self._is_allowed(one) else "_" for one in name)

    def as_date_text(self, column: str) -> str:
        """BigQuery reads a time only with its seconds, and with at most six decimals."""
        seconds = Rewrite("^([^:]+:[0-9]{2})([^:].*|$)", r"\1:00\2")
        return self.rewritten(self.as_text(column), seconds, Rewrite("([.][0-9]{6})[0-9]+", r"\1"))

    def select(self, table: str, layers: Sequence[Layer], outputs: dict[str, str]) -> str:
        if (width := sum(len(layer.added) for layer in layers)) > self._MOST_COLUMNS:
            raise _too_wide("BigQuery", width, self._MOST_COLUMNS)
        query = super().select(table, layers, outputs)
        if (size := len(query.encode())) > self._MOST_CHARACTERS:
            raise InputError(
                f"The query has {size:,} bytes, and BigQuery takes at most {self._MOST_CHARACTERS:,}. {_SMALLER}"
            )
        return query


class Snowflake(Dialect):
    name = "snowflake"
    type_of = "lower(typeof(to_variant({0})))"
    types: ClassVar = {
        "boolean": "boolean",
        "integer": "integer",
        "decimal": "decimal",
        "double": "double",
        "plain_time": "date, timestamp_ntz",
        "zoned_time": "timestamp_ltz, timestamp_tz",
    }
    zoned_microseconds = "date_part(epoch_microsecond, CAST({0} AS TIMESTAMP_TZ))"
    plain_microseconds = "date_part(epoch_microsecond, CAST({0} AS TIMESTAMP_NTZ))"
    matching = "regexp_instr({0}, {1}) > 0"
    uncollated = "collate({0}, '')"
    is_nan = "{0} = 'NaN'::DOUBLE"

    # From Snowflake's "Limits on query text size" and "Identifier requirements".
    _ADVISED_BYTES = 1_000_000
    _NAME_CHARACTERS = 255

    def stored_name(self, name: str) -> str:
        return name.upper() if re.fullmatch("[A-Za-z_][A-Za-z0-9_$]*", name) else name

    def output_name(self, name: str) -> str:
        if len(name) > self._NAME_CHARACTERS:
            raise _too_long("Snowflake", name, f"{self._NAME_CHARACTERS} characters")
        return name

    def number(self, value: float) -> str:
        """Even with an exponent a literal is a decimal, and dividing decimals keeps only a few places."""
        return f"{super().number(value)}::DOUBLE"

    def _pattern(self, pattern: str) -> str:
        """Snowflake's patterns have no escape for a code point, but its strings have."""
        return "".join(one if one.isprintable() else f"\\u{ord(one):04x}" for one in self.string(pattern))

    def as_text(self, column: str) -> str:
        """A cast would follow the session's output formats."""
        value, shape = f"to_variant({column})", "YYYY-MM-DD HH24:MI:SS.FF6"
        return (
            f"CASE WHEN {self.has_type(column, 'plain_time')} THEN to_char({value}::TIMESTAMP_NTZ, '{shape}') "
            f"WHEN {self.has_type(column, 'zoned_time')} THEN to_char({value}::TIMESTAMP_TZ, '{shape}TZH:TZM') "
            f"ELSE {super().as_text(column)} END"
        )

    def as_double(self, column: str) -> str:
        """By way of a variant, since Snowflake rounds a float that it casts to text."""
        return f"to_variant({column})::DOUBLE"

    def select(self, table: str, layers: Sequence[Layer], outputs: dict[str, str]) -> str:
        query = super().select(table, layers, outputs)
        if (size := len(query.encode())) > self._ADVISED_BYTES:
            warn(
                f"The query has {size:,} bytes. Snowflake runs one of over {self._ADVISED_BYTES:,}, but keeps only "
                f"that much of it, so it cannot retry it. {_SMALLER}"
            )
        return query


_SMALLER = "For a smaller query, fit fewer trees or larger leaves, or use the booster or a single tree."


@lru_cache(maxsize=1024)
def _string(dialect: str, text: str) -> str:
    """Kept, because sqlglot is slow and every feature repeats the rule's words and patterns."""
    return exp.Literal.string(text).sql(dialect)


def _columns(expressions: dict[str, str]) -> str:
    return ",\n    ".join(f"{value} AS {name}" for name, value in expressions.items())


def _refuse_nul(text: str) -> None:
    if "\0" in text:
        raise InputError(f"SQL cannot hold the NUL character in {text!r}. Remove it from the data, and fit again.")


def _too_long(engine: str, name: str, limit: str) -> InputError:
    return InputError(
        f"{engine} allows a column's name {limit}, and {name!r} is longer. Give the treatment a shorter label, and "
        "fit again."
    )


def _too_wide(engine: str, width: int, limit: int) -> InputError:
    return InputError(
        f"The query needs {width:,} values a row, and {engine} allows {limit:,} columns. Fit on fewer features."
    )
