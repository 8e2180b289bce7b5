"""A fitted model as plain arithmetic: the one form that is predicted from, explained and exported."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy.special import expit

from winnable.arrays import Floats
from winnable.data.design import Design
from winnable.data.schema import Features, Schema
from winnable.engine.trees import TreeModel
from winnable.storage.registry import require, storable
from winnable.threads import map_in_threads, row_blocks

Link = Literal["identity", "logistic", "exp"]
LINKS = {"identity": np.positive, "logistic": expit, "exp": np.exp}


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

    def squash(self, total: Floats) -> Floats:
        return np.asarray(LINKS[self.link](np.clip(total, self.low, self.high)))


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

    def clipped(self, low: float, high: float) -> "Formula":
        first = self.n_source_values + len(self.steps)
        clips = tuple(Step((output,), (1.0,), low=low, high=high) for output in self.outputs)
        return Formula(self.sources, self.steps + clips, tuple(range(first, first + len(clips))))

    def predict(self, features: Features, n_jobs: int | None = 1) -> Floats:
        """As (rows, outputs)."""
        out = np.empty((features.n_rows, len(self.outputs)))

        def predict_block(block: slice) -> None:
            rows = features.take(block)
            values = [column for source in self.sources for column in source.predict(rows).T]
            for step in self.steps:
                values.append(step.squash(step.total(values, rows.n_rows)))
            out[block] = np.column_stack([values[index] for index in self.outputs])

        map_in_threads(predict_block, row_blocks(features.n_rows, 8_192), n_jobs)
        return out

    def check(self, schema: Schema, n_outputs: int) -> None:
        require(len(self.outputs) == n_outputs, "it has the wrong number of outputs")
        for source in self.sources:
            source.check(schema, len(source.intercept))


def _all_below(indices: Sequence[int], limit: int) -> bool:
    return all(isinstance(index, int) and 0 <= index < limit for index in indices)
