"""A query under construction: named values, each computed once, over the columns of one table."""

import re
from collections.abc import Iterable, Mapping, Sequence

from winnable.errors import InputError
from winnable.export.dialects import Dialect, Layer

_VALUE_NAME = re.compile(r"\b_wn\d+\b")


class Query:
    def __init__(self, dialect: Dialect, table: str | Sequence[str]) -> None:
        self.dialect = dialect
        parts = _name_parts(dialect, table)
        # Who quotes the table's name has kept the letter case of its columns too.
        self._keeps_case = parts[-1][1]
        self._table = ".".join(
            dialect.identifier(name if quoted else dialect.stored_name(name)) for name, quoted in parts
        )
        self._layers: list[dict[str, str]] = []
        self._layer_of: dict[str, int] = {}
        self._last_use: dict[str, int] = {}
        self._name_of: dict[str, str] = {}
        self._columns: dict[str, str] = {}

    def column(self, name: str) -> str:
        """One of the table's columns, in whatever type the table gives it."""
        if name not in self._columns:
            stored = name if self._keeps_case else self.dialect.stored_name(name)
            self._columns[name] = self.dialect.own_column.format(self.dialect.identifier(stored))
        return self._columns[name]

    def let(self, expression: str) -> str:
        """Name an expression of columns and earlier values. It goes in the first layer that can compute it."""
        if expression in self._layer_of:
            return expression
        if expression not in self._name_of:
            used = self._layer_of.keys() & _VALUE_NAME.findall(expression)
            layer = 1 + max((self._layer_of[name] for name in used), default=-1)
            name = self._name_of[expression] = f"_wn{len(self._name_of)}"
            self._layers += [{}] * (layer == len(self._layers))
            self._layers[layer][name], self._layer_of[name], self._last_use[name] = expression, layer, layer
            self._last_use.update({one: max(self._last_use[one], layer) for one in used})
        return self._name_of[expression]

    def finish(self, outputs: Mapping[str, str]) -> str:
        """The query, which adds a column for each of `outputs`."""
        names = list(map(self.dialect.output_name, outputs))
        self._refuse_lookalikes([*self._columns, *names])
        named = dict(zip(map(self.dialect.identifier, names), map(self.let, outputs.values()), strict=True))
        last_use = self._last_use | dict.fromkeys(named.values(), len(self._layers))
        layers = [
            Layer([name for name, made in self._layer_of.items() if made < number < last_use[name]], added)
            for number, added in enumerate(self._layers)
        ]
        return self.dialect.select(self._table, layers, named)

    def _refuse_lookalikes(self, names: Iterable[str]) -> None:
        seen: dict[str, str] = {}
        for name in names:
            if (key := self.dialect.name_key(name)) in seen:
                raise InputError(
                    f"The query needs the columns {seen[key]!r} and {name!r}, which {self.dialect.name} cannot tell "
                    "apart. Rename one, and fit again."
                )
            seen[key] = name


def _name_parts(dialect: Dialect, table: str | Sequence[str]) -> list[tuple[str, bool]]:
    """Each part of a table's name, and whether it was quoted. Nothing in the name is ever SQL."""
    if isinstance(table, str):
        # Dots divide a name, except inside the engine's own quotes.
        quote = dialect.identifier("x")[0]
        part = rf"(?:{quote}(?:[^{quote}]|{quote}{quote})+{quote}|[^.{quote}]+)"
        if re.fullmatch(rf"{part}(?:\.{part})*", table):
            return [
                (text[1:-1].replace(2 * quote, quote), True) if text[0] == quote else (text, False)
                for text in re.findall(part, table)
            ]
    parts = table.split(".") if isinstance(table, str) else table
    if not (isinstance(parts, list | tuple) and parts and all(isinstance(part, str) and part for part in parts)):
        raise InputError(f"[[table|--table]] is {table!r}. Give the table's name, such as customers or crm.customers.")
    return [(part, False) for part in parts]
