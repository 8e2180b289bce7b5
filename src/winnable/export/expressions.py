"""Expressions of SQL that take NumPy's arithmetic, so that a formula written for arrays also writes its own query."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from winnable.export.query import Query

# Engines differ on GREATEST and LEAST of a NULL, so a formula fills its blanks before it uses them.
_TEMPLATES: dict[Any, str] = {
    np.add: "({} + {})",
    np.subtract: "({} - {})",
    np.multiply: "({} * {})",
    np.divide: "({} / {})",
    np.negative: "(- {})",
    np.greater: "({} > {})",
    np.exp: "exp({})",
    np.log: "ln({})",
    np.sqrt: "sqrt({})",
    np.maximum: "GREATEST({}, {})",
    np.minimum: "LEAST({}, {})",
    np.isnan: "({} IS NULL)",
    np.where: "CASE WHEN {} THEN {} ELSE {} END",
}


class Expression(NDArrayOperatorsMixin):
    """A template and the expressions or numbers that fill it. With none, it is SQL as it stands. NULL is NaN."""

    def __init__(self, template: str, *arguments: Any) -> None:
        self.template, self.arguments = template, arguments

    def __array_ufunc__(self, function: Any, method: str, *arguments: Any, **options: Any) -> "Expression":
        return Expression(_TEMPLATES[function], *arguments)

    def __array_function__(self, function: Any, types: Any, arguments: Any, options: Any) -> "Expression":
        return Expression(_TEMPLATES[function], *arguments)


def write_expressions(query: Query, outputs: Sequence[Expression]) -> list[str]:
    """Each as SQL. A value that is used more than once is named, so the query grows no faster than the formula."""
    uses: Counter[int] = Counter()
    written: dict[int, str] = {}

    def count(node: Any) -> None:
        uses[id(node)] += 1
        if isinstance(node, Expression) and uses[id(node)] == 1:
            for argument in node.arguments:
                count(argument)

    def write(node: Any) -> str:
        if not isinstance(node, Expression):
            return query.dialect.number(float(node))
        if id(node) not in written:
            text = node.template.format(*map(write, node.arguments)) if node.arguments else node.template
            written[id(node)] = query.let(text) if uses[id(node)] > 1 else text
        return written[id(node)]

    for output in outputs:
        count(output)
    return [write(output) for output in outputs]
