"""Trees, linear terms, the steps of a formula and NumPy's arithmetic, as SQL expressions."""

import math
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from winnable.arrays import Booleans, Floats
from winnable.data.design import MAX_INDICATORS, Design, Term
from winnable.data.schema import Feature, Schema
from winnable.data.values import MISSING_CODE
from winnable.engine.binning import FIRST_CATEGORY_BIN, MISSING_BIN, OTHER_BIN, Binner
from winnable.engine.trees import TreeModel, ValuedTree
from winnable.export.query import Query
from winnable.export.reading import Category, read_value
from winnable.formula import Formula, LinearModel, Step
from winnable.threads import stop_if_abandoned

# PostgreSQL stops with an error where exp, or a product with it, overflows or underflows.
_LARGEST_EXPONENT = 300.0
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


def write_outputs(query: Query, schema: Schema, formula: Formula) -> list[str]:
    sources = [(source, output) for source in formula.sources for output in range(len(source.intercept))]
    used = sorted(index for index in formula.used if index < len(sources))
    values = {index: _write_source(query, schema, *sources[index]) for index in used}
    for index, step in enumerate(formula.steps, len(sources)):
        values[index] = _write_step(query, step, [values[source] for source in step.inputs])
    return [values[index] for index in formula.outputs]


def safe_exp(query: Query, exponent: str) -> str:
    return f"exp({_clipped(query, exponent, -_LARGEST_EXPONENT, _LARGEST_EXPONENT)})"


@dataclass(frozen=True)
class TermWriter:
    """A design's terms. A feature named in `log_floors` enters as log(max(value, floor))."""

    query: Query
    schema: Schema
    design: Design
    log_floors: Mapping[str, float] = field(default_factory=dict)

    def weighted(self, coefficients: Floats) -> list[str]:
        """Terms times their coefficients. A category's terms become one look-up."""
        written, by_category = [], defaultdict(list)
        for term, coefficient in zip(self.design.terms, coefficients, strict=True):
            if coefficient and self.schema.features[term.feature].kind == "category":
                by_category[term.feature].append((term, coefficient))
            elif coefficient:
                written.append(f"{self.query.dialect.number(coefficient)} * {self.value(term)}")
        return written + [self._look_up(self.schema.features[index], terms) for index, terms in by_category.items()]

    def value(self, term: Term) -> str:
        """A number's or a date's column of the design."""
        feature, number = self.schema.features[term.feature], self.query.dialect.number
        value = read_value(self.query, feature)
        if term.kind == "blank":
            raw = f"CASE WHEN {value} IS NULL THEN {number(1)} ELSE {number(0)} END"
        elif (floor := self.log_floors.get(feature.name)) is not None:
            raw = f"CASE WHEN {value} IS NULL THEN {number(term.fill)} ELSE ln(GREATEST({value}, {number(floor)})) END"
        else:
            raw = f"COALESCE({value}, {number(term.fill)})"
        is_plain = (term.center, term.scale) == (0, 1)
        return raw if is_plain else f"(({raw} - {number(term.center)}) / {number(term.scale)})"

    def _look_up(self, feature: Feature, terms: Sequence[tuple[Term, float]]) -> str:
        n_coded = max(min(len(feature.categories), MAX_INDICATORS), *(term.code + 1 for term, _ in terms))
        category = Category(self.query, feature, n_coded, knows_rare=True)
        values = np.zeros(len(category.codes))
        for term, coefficient in terms:
            raw = np.nan_to_num(term.raw(feature, category.codes), nan=term.fill)
            values += coefficient * (raw - term.center) / term.scale
        cases = zip(category.codes, map(self.query.dialect.number, values), strict=True)
        return f"CASE {category.name} {' '.join(f'WHEN {code} THEN {value}' for code, value in cases)} END"


def _write_source(query: Query, schema: Schema, source: TreeModel | LinearModel, output: int) -> str:
    if isinstance(source, LinearModel):
        terms = TermWriter(query, schema, source.design).weighted(source.coefficients[:, output])
    else:
        terms = _TreeWriter(query, schema, source.binner).write(source, output)
    return query.let(query.dialect.add([query.dialect.number(source.intercept[output]), *terms]))


def _write_step(query: Query, step: Step, inputs: Sequence[str]) -> str:
    number = query.dialect.number
    terms = [
        value if weight == 1 else f"{number(weight)} * {value}"
        for value, weight in zip(inputs, step.weights, strict=True)
    ]
    total = _clipped(query, query.dialect.add([*terms, number(step.bias)] if step.bias else terms), step.low, step.high)
    if step.link == "logistic":
        return query.let(f"{number(1)} / ({number(1)} + {safe_exp(query, f'-({total})')})")
    return query.let(safe_exp(query, total) if step.link == "exp" else total)


def _clipped(query: Query, value: str, low: float, high: float) -> str:
    for function, bound in (("GREATEST", low), ("LEAST", high)):
        if math.isfinite(bound):
            value = f"{function}({value}, {query.dialect.number(bound)})"
    return value


class _TreeWriter:
    def __init__(self, query: Query, schema: Schema, binner: Binner) -> None:
        self._query, self._schema, self._binner = query, schema, binner
        self._inputs: dict[int, Category | str] = {}

    def write(self, model: TreeModel, output: int) -> list[str]:
        """Terms that add up to the trees' values."""
        trees = []
        for index in range(len(model.trees)):
            stop_if_abandoned()
            tree = model.trees[index]
            trees.append(self._subtree(tree, tree.value[:, output], _count_leaves(tree), 0))
        return self._query.dialect.gather_trees(trees)

    def _subtree(self, tree: ValuedTree, values: Floats, n_leaves: list[int], node: int) -> str:
        """The smaller side of each split nests, and the larger continues the CASE, so no tree nests deeply."""
        cases = []
        while (left := int(tree.left[node])) != node:
            right_is_smaller = n_leaves[left + 1] < n_leaves[left]
            bins = np.unpackbits(tree.goes_right[node], bitorder="little") == right_is_smaller
            smaller = self._subtree(tree, values, n_leaves, left + right_is_smaller)
            cases.append(f"WHEN {self._condition(int(tree.feature[node]), bins)} THEN {smaller}")
            node = left + (not right_is_smaller)
        value = self._query.dialect.number(values[node])
        return f"CASE {' '.join(cases)} ELSE {value} END" if cases else value

    def _condition(self, index: int, bins: Booleans) -> str:
        feature, n_bins = self._schema.features[index], int(self._binner.n_bins[index])
        if index not in self._inputs:
            self._inputs[index] = (
                Category(self._query, feature, n_bins - FIRST_CATEGORY_BIN, knows_rare=False)
                if feature.kind == "category"
                else read_value(self._query, feature)
            )
        source = self._inputs[index]
        if isinstance(source, Category):
            unknown = np.where(source.codes == MISSING_CODE, MISSING_BIN, OTHER_BIN)
            return source.is_among(bins[np.where(source.codes < 0, unknown, source.codes + FIRST_CATEGORY_BIN)])
        number, edges = self._query.dialect.number, self._binner.edges_of(index)
        tests = []
        for first, end in np.flatnonzero(np.diff(bins[1:n_bins], prepend=False, append=False)).reshape(-1, 2):
            limits = [f"{source} > {number(edges[first - 1])}"] if first else []
            limits += [f"{source} <= {number(edges[end - 1])}"] if end <= len(edges) else []
            tests.append(" AND ".join(limits) or f"{source} IS NOT NULL")
        return " OR ".join(tests + [f"{source} IS NULL"] * bool(bins[MISSING_BIN])) or "FALSE"


def _count_leaves(tree: ValuedTree) -> list[int]:
    counts = [1] * len(tree.left)
    for node, left in reversed(list(enumerate(tree.left.tolist()))):
        if left != node:
            counts[node] = counts[left] + counts[left + 1]
    return counts


class Expression(NDArrayOperatorsMixin):
    """SQL that takes NumPy's arithmetic, so that a formula written for arrays also writes its own query.

    It is a template and the expressions or numbers that fill it. With none, it is SQL as it stands. NULL is NaN.
    """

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
