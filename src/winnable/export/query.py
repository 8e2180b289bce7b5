"""A query under construction: named values, each computed once, over the columns of one table."""

import re
from collections.abc import Iterable, Mapping, Sequence

from winnable.errors import InputError
from winnable.export.dialects import TABLE, Dialect, Layer

_VALUE_NAME = re.compile(r"\b_wn\d+\b")


class Query:
    def __init__(self, dialect: Dialect, table: str | Sequence[str]) -> None:
        self.dialect, self._table = dialect, _table_name(dialect, table)
        self._layers: list[Layer] = []
        self._layer_of: dict[str, int] = {}
        self._name_of: dict[str, str] = {}
        self._columns: dict[str, None] = {}

    def column(self, name: str) -> str:
        """One of the table's columns. Only `read` can use it."""
        self._columns[name] = None
        return f"{TABLE}.{self.dialect.identifier(name)}"

    def read(self, expression: str) -> str:
        """Name an expression of the table's columns."""
        return self._name(expression, 0)

    def let(self, expression: str) -> str:
        """Name an expression of earlier values."""
        if expression in self._layer_of:
            return expression
        used = (self._layer_of[name] for name in set(_VALUE_NAME.findall(expression)))
        return self._name(expression, max(used, default=-1) + 1)

    def finish(self, outputs: Mapping[str, str]) -> str:
        self._refuse_lookalikes([*self._columns, *outputs])
        named = {self.dialect.output_name(name): self.let(value) for name, value in outputs.items()}
        return self.dialect.select(self._table, self._layers, named)

    def _name(self, expression: str, layer: int) -> str:
        if expression not in self._name_of:
            name = self._name_of[expression] = f"_wn{len(self._name_of)}"
            self._layers += [{}] * (layer == len(self._layers))
            self._layers[layer][name], self._layer_of[name] = expression, layer
        return self._name_of[expression]

    def _refuse_lookalikes(self, names: Iterable[str]) -> None:
        seen: dict[str, str] = {}
        for name in names:
            if (key := self.dialect.name_key(name)) in seen:
                raise InputError(
                    f"The query needs the columns {seen[key]!r} and {name!r}, which {self.dialect.name} cannot tell "
                    "apart. Rename one, and fit again."
                )
            seen[key] = name


def _table_name(dialect: Dialect, table: str | Sequence[str]) -> str:
    parts = _name_parts(dialect, table) if isinstance(table, str) else table
    if not (isinstance(parts, list | tuple) and parts and all(isinstance(part, str) and part for part in parts)):
        raise InputError(f"[[table|--table]] is {table!r}. Give the table's name, such as customers or crm.customers.")
    return ".".join(map(dialect.identifier, parts))


def _name_parts(dialect: Dialect, table: str) -> list[str]:
    """Dots divide a name, except inside the engine's own quotes. Nothing else in it is ever SQL."""
    quote = dialect.identifier("x")[0]
    part = rf"(?:{quote}(?:[^{quote}]|{quote}{quote})+{quote}|[^.{quote}]+)"
    if not re.fullmatch(rf"{part}(?:\.{part})*", table):
        return table.split(".")
    return [text[1:-1].replace(2 * quote, quote) if text[0] == quote else text for text in re.findall(part, table)]
