"""A fitted model as plain arithmetic: trees, linear terms and link functions.

Prediction, explanations and SQL all read a `Formula`. To build one, combine fitted pieces as `Sum`s with ordinary
arithmetic, and pass them to `write_formula`.
"""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

import numpy as np
from scipy.special import expit

from winnable.arrays import Floats
from winnable.data.design import Design
from winnable.data.schema import Features, Schema
from winnable.engine.trees import TreeModel, Trees
from winnable.storable import require, storable
from winnable.threads import map_in_threads, row_blocks

Link = Literal["identity", "logistic", "exp"]
LINKS = {"identity": np.positive, "logistic": expit, "exp": np.exp}

LINK_OF_LOSS: dict[str, Link] = {"squared": "identity", "logistic": "logistic", "poisson": "exp"}


@storable("LinearModel")
@dataclass(frozen=True, eq=False)
class LinearModel:
    """intercept + the design's matrix @ coefficients."""

    design: Design
    coefficients: Floats  # (terms, outputs)
    intercept: Floats  # (outputs,)

    def __post_init__(self) -> None:
        require(self.coefficients.shape == (len(self.design), *self.intercept.shape), "its coefficients are misshapen")
        require(
            np.isfinite(self.coefficients).all() and np.isfinite(self.intercept).all(), "a coefficient is no number"
        )

    def predict(self, features: Features) -> Floats:
        return self.intercept + self.design.matrix(features) @ self.coefficients

    def check(self, schema: Schema, n_outputs: int) -> None:
        self.design.check(schema)
        require(self.intercept.shape == (n_outputs,), "its coefficients are misshapen")


@storable("Step")
@dataclass(frozen=True)
class Step:
    """link(bias + the weighted sum of earlier values), with that sum first clipped to [low, high]."""

    inputs: tuple[int, ...]
    weights: tuple[float, ...]
    bias: float = 0.0
    link: Link = "identity"
    low: float = -math.inf
    high: float = math.inf

    def __post_init__(self) -> None:
        require(len(self.inputs) == len(self.weights) and self.link in LINKS, "a step is malformed")
        require(all(map(math.isfinite, (*self.weights, self.bias))) and self.low <= self.high, "a weight is no number")

    def total(self, values: Sequence[Floats], n_rows: int) -> Floats:
        total = np.full(n_rows, self.bias, dtype=np.float64)
        for index, weight in zip(self.inputs, self.weights, strict=True):
            total += weight * values[index]
        return total

    def apply_link(self, total: Floats) -> Floats:
        return np.asarray(LINKS[self.link](np.clip(total, self.low, self.high)))

    def of_numbers(self, values: Sequence[float]) -> float:
        """The step's value for a single row."""
        total = self.bias
        for index, weight in zip(self.inputs, self.weights, strict=True):
            total += weight * values[index]
        total = min(max(total, self.low), self.high)
        return total if self.link == "identity" else float(LINKS[self.link](total))


@storable("Formula")
@dataclass(frozen=True, eq=False)
class Formula:
    """Values are numbered: first every source's outputs in order, then one for each step. `outputs` picks some."""

    sources: tuple[TreeModel | LinearModel, ...]
    steps: tuple[Step, ...]
    outputs: tuple[int, ...]

    def __post_init__(self) -> None:
        require(all(isinstance(source, TreeModel | LinearModel) for source in self.sources), "a source is malformed")
        known = self.n_source_values
        for step in self.steps:
            require(isinstance(step, Step) and _all_below(step.inputs, known), "a step uses a value before it exists")
            known += 1
        require(_all_below(self.outputs, known), "an output does not exist")

    @classmethod
    def of(cls, source: TreeModel | LinearModel, outputs: slice = slice(None)) -> "Formula":
        return cls((source,), (), tuple(range(len(source.intercept))[outputs]))

    @property
    def n_source_values(self) -> int:
        return sum(len(source.intercept) for source in self.sources)

    @property
    def used(self) -> set[int]:
        """The values that a step or an output needs."""
        return {index for step in self.steps for index in step.inputs} | set(self.outputs)

    def sums(self) -> list["Sum"]:
        """The outputs, to be combined with others. Each source must have a single output."""
        pieces: list[Piece] = list(self.sources)
        for step in self.steps:
            total = Sum(
                {pieces[index]: weight for index, weight in zip(step.inputs, step.weights, strict=True)}, step.bias
            )
            pieces.append(LinkedSum(total, step.link, step.low, step.high))
        return [Sum({pieces[index]: 1.0}) for index in self.outputs]

    def clipped(self, low: float, high: float) -> "Formula":
        first = self.n_source_values + len(self.steps)
        clips = tuple(Step((output,), (1.0,), low=low, high=high) for output in self.outputs)
        return Formula(self.sources, self.steps + clips, tuple(range(first, first + len(clips))))

    def predict(self, features: Features, n_jobs: int | None = 1) -> Floats:
        """As (rows, outputs)."""
        if features.n_rows == 1:
            # Arithmetic on plain floats takes a twentieth of the time that it does on arrays of one.
            numbers = [number for source in self.sources for number in source.predict(features)[0].tolist()]
            for step in self.steps:
                numbers.append(step.of_numbers(numbers))
            return np.array([[numbers[index] for index in self.outputs]])
        out = np.empty((features.n_rows, len(self.outputs)))

        def predict_block(block: slice) -> None:
            rows = features.take(block)
            values = [column for source in self.sources for column in source.predict(rows).T]
            for step in self.steps:
                values.append(step.apply_link(step.total(values, rows.n_rows)))
            out[block] = np.column_stack([values[index] for index in self.outputs])

        map_in_threads(predict_block, row_blocks(features.n_rows, 8_192), n_jobs)
        return out

    def check(self, schema: Schema, n_outputs: int) -> None:
        require(len(self.outputs) == n_outputs, "it has the wrong number of outputs")
        for source in self.sources:
            source.check(schema, len(source.intercept))


def _all_below(indices: Sequence[int], limit: int) -> bool:
    return all(isinstance(index, int) and 0 <= index < limit for index in indices)


@dataclass(frozen=True, eq=False)
class Sum:
    """bias + the weighted sum of pieces, each with one output. A piece that occurs twice is kept once."""

    weights: dict["Piece", float] = field(default_factory=dict)
    bias: float = 0.0

    @classmethod
    def of(cls, piece: "Piece") -> "Sum":
        if isinstance(piece, TreeModel) and not len(piece.trees):
            return cls(bias=float(piece.intercept[0]))
        return cls({piece: 1.0})

    def __add__(self, other: "Sum | float") -> "Sum":
        if not isinstance(other, Sum):
            return Sum(self.weights, self.bias + float(other))
        weights = {piece: self.weights.get(piece, 0.0) + weight for piece, weight in other.weights.items()}
        return Sum(
            {piece: weight for piece, weight in (self.weights | weights).items() if weight}, self.bias + other.bias
        )

    def __mul__(self, factor: float) -> "Sum":
        factor = float(factor)
        return Sum({piece: weight * factor for piece, weight in self.weights.items() if factor}, self.bias * factor)

    def __sub__(self, other: "Sum") -> "Sum":
        return self + other * -1.0

    def linked(self, link: Link = "identity", low: float = -math.inf, high: float = math.inf) -> "Sum":
        """link(this sum, clipped)."""
        if link == "identity" and (low, high) == (-math.inf, math.inf):
            return self
        return Sum.of(LinkedSum(self, link, float(low), float(high)))


@dataclass(frozen=True, eq=False)
class LinkedSum:
    total: Sum
    link: Link = "identity"
    low: float = -math.inf
    high: float = math.inf


Piece = TreeModel | LinearModel | LinkedSum


def write_formula(outputs: Sequence[Sum]) -> Formula:
    """Tree models that one step alone uses become one source."""
    last_steps = [LinkedSum(output) for output in outputs]
    steps: dict[LinkedSum, None] = {}
    for step in last_steps:
        _list_steps(step, steps)
    uses = Counter(piece for step in steps for piece in step.total.weights)
    inputs = {step: _merge_trees(step.total.weights, uses) for step in steps}
    sources = {piece: None for weights in inputs.values() for piece in weights if not isinstance(piece, LinkedSum)}
    position = {piece: index for index, piece in enumerate([*sources, *steps])}
    written = (
        Step(tuple(map(position.__getitem__, weights)), tuple(weights.values()), s.total.bias, s.link, s.low, s.high)
        for s, weights in inputs.items()
    )
    return Formula(tuple(sources), tuple(written), tuple(position[step] for step in last_steps))


def _list_steps(step: LinkedSum, listed: dict[LinkedSum, None]) -> None:
    """Each after those that it uses."""
    if step not in listed:
        for piece in step.total.weights:
            if isinstance(piece, LinkedSum):
                _list_steps(piece, listed)
        listed[step] = None


def _merge_trees(weights: dict[Piece, float], uses: Counter[Piece]) -> dict[Piece, float]:
    alone = [piece for piece in weights if isinstance(piece, TreeModel) and uses[piece] == 1]
    alike = [model for model in alone if model.binner is alone[0].binner]
    if len(alike) < 2:
        return weights
    trees = [model.trees[index].scaled(weights[model]) for model in alike for index in range(len(model.trees))]
    intercept = np.sum([weights[model] * model.intercept for model in alike], axis=0)
    others = {piece: weight for piece, weight in weights.items() if piece not in alike}
    return others | {TreeModel(alike[0].binner, Trees.gather(trees, 1), intercept): 1.0}
