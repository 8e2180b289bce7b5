"""What differs between the SQL engines: quoting, types, and how values pass from one step of a query to the next."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import ClassVar

from sqlglot import exp

from winnable.errors import InputError

TABLE = "_wn_table"
_TERMS_A_GROUP = 32
# What Python counts as white space, as ranges of code points.
_SPACES = [(9, 13), (28, 32), (0x2000, 0x200A), (0x2028, 0x2029)]
_SPACES += [(code, code) for code in (0x85, 0xA0, 0x1680, 0x202F, 0x205F, 0x3000)]

Layer = dict[str, str]  # expressions by name, which use only earlier layers


class Dialect(ABC):
    """The templates take a column as {0}. Those for dates also get its text as {1}."""

    name: ClassVar[str]
    double: ClassVar[str] = "DOUBLE"
    text: ClassVar[str] = "VARCHAR"
    type_of: ClassVar[str] = "typeof({0})"
    fractional_types: ClassVar[str] = "'float', 'double', 'decimal'"
    zoned_type: ClassVar[str] = "timestamp with time zone"
    zoned_microseconds: ClassVar[str]
    plain_microseconds: ClassVar[str]
    matching: ClassVar[str]
    code_point: ClassVar[str] = r"\x{{{0:04x}}}"

    def identifier(self, name: str) -> str:
        self._refuse_unwritable(name)
        return exp.to_identifier(name, quoted=True).sql(self.name)

    def output_name(self, name: str) -> str:
        return self.identifier(name)

    def string(self, text: str) -> str:
        self._refuse_unwritable(text)
        return exp.Literal.string(text).sql(self.name)

    def number(self, value: float) -> str:
        """With an exponent, since a plain 0.1 would be a decimal."""
        text = repr(float(value))
        return text if "e" in text else f"{text}e0"

    def name_key(self, name: str) -> str:
        """Names with the same key are one column to the engine."""
        return name.lower()

    def as_text(self, column: str) -> str:
        return f"CAST({column} AS {self.text})"

    def kind_of(self, column: str) -> str:
        """The name of the column's type, in lower case and without its precision."""
        return f"split_part(lower({self.type_of.format(column)}), '(', 1)"

    def as_number(self, column: str) -> str:
        return (
            f"CASE WHEN {self.kind_of(column)} = '{self.text.lower()}' THEN CAST({self.filled_text(column)} AS DOUBLE) "
            f"ELSE CAST({column} AS DOUBLE) END"
        )

    def filled_text(self, column: str) -> str:
        return f"NULLIF(trim({self.as_text(column)}), '')"

    def matches(self, text: str, pattern: str) -> str:
        return self.matching.format(text, self.string(pattern))

    def is_blank_text(self, text: str) -> str:
        ranges = ("-".join(map(self.code_point.format, sorted({low, high}))) for low, high in _SPACES)
        return self.matches(f"COALESCE({text}, '')", f"^[{''.join(ranges)}]*$")

    def add(self, terms: Sequence[str]) -> str:
        """In nested groups, because an engine's stack does not reach down one long chain of additions."""
        while len(terms) > _TERMS_A_GROUP:
            terms = [f"({self.add(terms[at : at + _TERMS_A_GROUP])})" for at in range(0, len(terms), _TERMS_A_GROUP)]
        return "\n      + ".join(terms) or self.number(0)

    def gather_trees(self, trees: list[str]) -> list[str]:
        """Terms with the same sum, in the form that the engine runs best."""
        return trees

    @abstractmethod
    def select(self, table: str, layers: Sequence[Layer], outputs: Layer) -> str:
        """The table's own columns and then `outputs`."""

    def _refuse_unwritable(self, text: str) -> None:
        if "\0" in text:
            raise InputError(f"SQL cannot hold the NUL character in {text!r}. Remove it from the data, and fit again.")


class DuckDB(Dialect):
    name = "duckdb"
    zoned_microseconds = "epoch_us(CAST({1} AS TIMESTAMPTZ))"
    plain_microseconds = "epoch_us(CAST({1} AS TIMESTAMP))"
    matching = "regexp_matches({0}, {1})"

    def select(self, table: str, layers: Sequence[Layer], outputs: Layer) -> str:
        helpers = ", ".join(name for layer in layers for name in layer)
        return _chain(table, ("*", f"* EXCLUDE ({helpers})"), layers, outputs)


class Spark(Dialect):
    name = "spark"
    text = "STRING"
    zoned_type = "timestamp"
    zoned_microseconds = "unix_micros(CAST({0} AS TIMESTAMP))"
    plain_microseconds = "unix_micros(CAST(concat(CAST(CAST({1} AS TIMESTAMP_NTZ) AS STRING), 'Z') AS TIMESTAMP))"
    matching = "{0} RLIKE {1}"

    def identifier(self, name: str) -> str:
        if "${" in name:
            raise InputError(f"Spark would read part of the name {name!r} as a variable. Rename it, and fit again.")
        return super().identifier(name)

    def string(self, text: str) -> str:
        # Spark substitutes ${variables} before it parses, even inside quotes.
        return super().string(text).replace("${", r"\u0024{")

    def select(self, table: str, layers: Sequence[Layer], outputs: Layer) -> str:
        return _chain(table, (f"struct({TABLE}.*) AS _wn_row", "_wn_row.*"), layers, outputs)


class Postgres(Dialect):
    name = "postgres"
    double = "float8"
    text = "text"
    type_of = "pg_typeof({0})::text"
    fractional_types = "'real', 'double precision', 'numeric'"
    zoned_microseconds = "extract(epoch FROM CAST({1} AS timestamptz)) * 1000000"
    plain_microseconds = "extract(epoch FROM CAST({1} AS timestamp)) * 1000000"
    matching = "{0} ~ {1}"
    code_point = r"\u{0:04x}"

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
            raise InputError(
                f"PostgreSQL would cut the column name {name!r} to {self._NAME_BYTES} bytes. Give the treatment "
                "a shorter label, and fit again."
            )
        return self.identifier(name)

    def kind_of(self, column: str) -> str:
        return self.type_of.format(column)

    def as_number(self, column: str) -> str:
        """By way of text, since every branch has to compile for every type."""
        return (
            f"CASE {self.kind_of(column)} WHEN 'boolean' THEN {column}::text::boolean::int::float8 "
            f"WHEN 'real' THEN {column}::text::real::float8 ELSE {self.filled_text(column)}::float8 END"
        )

    def gather_trees(self, trees: list[str]) -> list[str]:
        """As two rows of a VALUES list, each with a correlated subquery that gives 0.

        On a large table PostgreSQL would spend minutes compiling the trees to machine code. Rows like these are the
        one place where it prepares an expression once and never compiles it.
        """
        middle = len(trees) // 2
        rows = ",\n      ".join(f"((SELECT _wn_zero) + {self.add(half)})" for half in (trees[:middle], trees[middle:]))
        values = f"LATERAL (VALUES\n      {rows}\n    ) AS parts (part)"
        return [f"(SELECT sum(part) FROM generate_series(0, 0) AS _wn_zero, {values})"]

    def select(self, table: str, layers: Sequence[Layer], outputs: Layer) -> str:
        if (n_values := sum(map(len, layers))) >= self._MOST_COLUMNS:
            raise InputError(
                f"The query needs {n_values:,} values a row, and PostgreSQL allows {self._MOST_COLUMNS:,} columns. "
                "Fit on fewer features."
            )
        # OFFSET 0 stops the planner from pasting a step's expressions into every place that uses them.
        return _chain(table, (f"{TABLE} AS _wn_row", "(_wn_row).*"), layers, outputs, fence=" OFFSET 0")


DIALECTS = {dialect.name: dialect for dialect in (DuckDB(), Postgres(), Spark())}


def _columns(layer: Layer) -> str:
    return ",\n    ".join(f"{value} AS {name}" for name, value in layer.items())


def _chain(table: str, own_columns: tuple[str, str], layers: Sequence[Layer], outputs: Layer, fence: str = "") -> str:
    """A step a layer, each carrying the table's columns along. `own_columns` picks them up, and puts them down."""
    steps, source, (carried, unpacked) = [], f"{table} AS {TABLE}", own_columns
    for number, layer in enumerate(layers, 1):
        steps.append(
            f"_wn_step{number} AS (\n  SELECT\n    {carried},\n    {_columns(layer)}\n  FROM {source}{fence}\n)"
        )
        source, carried = f"_wn_step{number}", "*"
    return f"WITH {', '.join(steps)}\nSELECT\n    {unpacked},\n    {_columns(outputs)}\nFROM {source}"
