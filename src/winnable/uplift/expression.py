"""Arithmetic on fitted pieces, from which a compact `Formula` is written."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from winnable.engine.trees import TreeModel, Trees
from winnable.uplift.formula import Formula, LinearModel, Link, Step

LINK_OF_LOSS: dict[str, Link] = {"squared": "identity", "logistic": "logistic", "poisson": "exp"}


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

    def squashed(self, link: Link = "identity", low: float = -math.inf, high: float = math.inf) -> "Sum":
        """link(this sum, clipped)."""
        if link == "identity" and (low, high) == (-math.inf, math.inf):
            return self
        return Sum.of(Squashed(self, link, float(low), float(high)))


@dataclass(frozen=True, eq=False)
class Squashed:
    total: Sum
    link: Link = "identity"
    low: float = -math.inf
    high: float = math.inf


Piece = TreeModel | LinearModel | Squashed


def write_formula(outputs: Sequence[Sum]) -> Formula:
    """Tree models that one step alone uses become one source."""
    last_steps = [Squashed(output) for output in outputs]
    steps: dict[Squashed, None] = {}
    for step in last_steps:
        _list_steps(step, steps)
    uses = Counter(piece for step in steps for piece in step.total.weights)
    inputs = {step: _merge_trees(step.total.weights, uses) for step in steps}
    sources = {piece: None for weights in inputs.values() for piece in weights if not isinstance(piece, Squashed)}
    position = {piece: index for index, piece in enumerate([*sources, *steps])}
    written = (
        Step(tuple(map(position.__getitem__, weights)), tuple(weights.values()), s.total.bias, s.link, s.low, s.high)
        for s, weights in inputs.items()
    )
    return Formula(tuple(sources), tuple(written), tuple(position[step] for step in last_steps))


def _list_steps(step: Squashed, listed: dict[Squashed, None]) -> None:
    """Each after those that it uses."""
    if step not in listed:
        for piece in step.total.weights:
            if isinstance(piece, Squashed):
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
