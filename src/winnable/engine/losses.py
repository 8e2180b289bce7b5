"""What boosting minimizes: the deviance of y under the mean link^-1(offset + multiplier * f(x)).

With no offset and no multiplier, f is an outcome or a propensity. With the expected outcome as the offset and
treatment minus propensity as the multiplier, f is the effect, and the squared loss is the R-loss.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from winnable.arrays import Array, Floats, Integers
from winnable.backend import Parts, whole
from winnable.engine.intrinsics import keep_loops_plain
from winnable.engine.jit import in_place_kernel, inlined, inner_kernel

_SQUARED, _LOGISTIC, _POISSON = range(3)
LOSSES = {"squared": _SQUARED, "logistic": _LOGISTIC, "poisson": _POISSON}

# exp(30) is beyond any rate or odds in data, and far from overflowing a sum.
_LARGEST_LINK = 30.0
# A Newton step divides by the hessian, which vanishes at a certain prediction.
_SMALLEST_HESSIAN = 1e-9
# Steps are at most 1 long, so this reaches a probability of 1e-9 with steps to spare for converging.
_MOST_NEWTON_STEPS = 25


class Objective(NamedTuple):
    loss: int
    y: Floats
    weight: Floats  # empty for 1 each, though `of` always fills it
    offset: Floats  # empty for none
    multiplier: Floats  # empty for none
    scale: float  # the size of a typical step, by which the trees' single-precision targets are divided

    @classmethod
    def of(
        cls,
        loss: str,
        y: Floats,
        weight: Floats | None = None,
        *,
        offset: Floats | None = None,
        multiplier: Floats | None = None,
    ) -> "Objective":
        def own(values: Floats | None) -> Floats:
            return np.empty(0) if values is None else np.array(values, dtype=np.float64)

        mean_weight, scale = objective_scales(loss, y if offset is None else y - offset, weight)
        weight = np.ones(len(y)) if weight is None else weight / mean_weight
        return cls(LOSSES[loss], own(y), own(weight), own(offset), own(multiplier), scale)

    @property
    def loss_name(self) -> str:
        return list(LOSSES)[self.loss]

    def best_constant(self, rows: Integers) -> tuple[float, float]:
        """The constant f that fits `rows` best, and the average row's hessian there."""
        return best_constant(whole((self, rows)))

    def total_loss(self, score: Floats, rows: Integers) -> float:
        return _total_loss(self, score, rows)


def objective_scales(loss: str, y: Floats, weight: Floats | None) -> tuple[float, float]:
    """The mean weight, and the size of a typical step. Partitions whose sums are to be added must share them."""
    return 1.0 if weight is None else weight.mean(), (float(np.std(y)) if loss == "squared" else 1.0) or 1.0


def best_constant(parts: Parts[tuple[Objective, Integers]]) -> tuple[float, float]:
    """By Newton's method, for the given rows of each partition. Also returns the average row's hessian."""
    loss, has_offset = parts.first().ask(lambda part: (part[0].loss, len(part[0].offset) > 0))
    constant, n_rows = 0.0, parts.map(lambda part: len(part[1])).sum().get()
    if loss == _POISSON and not has_offset:
        total = parts.map(lambda part: part[0].y[part[1]].sum()).sum().get()
        constant = math.log(total / n_rows) if total > 0 else 0.0
    for _ in range(_MOST_NEWTON_STEPS):
        negative_gradient, hessian = (
            parts.map(lambda part, at: _newton_sums(part[0], at, part[1]), constant).sum().get()
        )
        step = negative_gradient / hessian if hessian > 0 else 0.0
        if loss != _SQUARED:
            step = min(max(step, -1.0), 1.0)
        constant += step
        if loss == _SQUARED or abs(step) < 1e-8:
            break
    return constant, max(hessian / n_rows, 1e-30)


def inverse_link(loss: str, link: Floats) -> Floats:
    if loss == "squared":
        return link
    return np.asarray(expit(link) if loss == "logistic" else np.exp(np.minimum(link, _LARGEST_LINK)))


def variance_at(loss: str, mean: Floats) -> Floats:
    """The variance that a loss supposes around a mean, up to a factor. It is also the loss's hessian."""
    if loss == "squared":
        return np.ones_like(mean)
    return np.maximum(mean * (1 - mean) if loss == "logistic" else mean, _SMALLEST_HESSIAN)


@inlined
def _weight_of(weight: Floats, row: int) -> float:
    return weight[row] if len(weight) else 1.0


@inner_kernel
def _residual_and_hessian(loss: int, y: float, link: float) -> tuple[float, float]:
    if loss == _SQUARED:
        return y - link, 1.0
    odds = math.exp(min(link, _LARGEST_LINK))
    if loss == _POISSON:
        return y - odds, max(odds, _SMALLEST_HESSIAN)
    chance = odds / (1 + odds)
    return y - chance, max(chance * (1 - chance), _SMALLEST_HESSIAN)


@in_place_kernel
def newton_entries(objective: Objective, score: Floats, rows: Integers, entries: Array) -> None:
    """Each row's hessian as its weight and its own Newton step as its target, so a leaf's step is their mean."""
    loss, y, weight, offset, multiplier, scale = objective
    for index in range(len(rows)):
        row = rows[index]
        factor = multiplier[row] if len(multiplier) else 1.0
        link = (offset[row] if len(offset) else 0.0) + factor * score[row]
        residual, hessian = _residual_and_hessian(loss, y[row], link)
        entry = entries[index]
        entry.row, entry.cell = row, 0
        entry.weight = _weight_of(weight, row) * hessian * factor * factor
        entry.target = residual / (hessian * factor * scale) if factor != 0 else 0.0


@in_place_kernel
def _newton_sums(objective: Objective, constant: float, rows: Integers) -> tuple[float, float]:
    keep_loops_plain()
    loss, y, weight, offset, multiplier, _ = objective
    negative_gradient = total_hessian = 0.0
    for index in range(len(rows)):
        row = rows[index]
        factor = multiplier[row] if len(multiplier) else 1.0
        link = (offset[row] if len(offset) else 0.0) + factor * constant
        residual, hessian = _residual_and_hessian(loss, y[row], link)
        negative_gradient += _weight_of(weight, row) * factor * residual
        total_hessian += _weight_of(weight, row) * hessian * factor * factor
    return negative_gradient, total_hessian


@in_place_kernel
def _total_loss(objective: Objective, score: Floats, rows: Integers) -> float:
    keep_loops_plain()
    loss, y, weight, offset, multiplier, _ = objective
    total = 0.0
    for index in range(len(rows)):
        row = rows[index]
        link = (offset[row] if len(offset) else 0.0) + (multiplier[row] if len(multiplier) else 1.0) * score[row]
        if loss == _SQUARED:
            total += _weight_of(weight, row) * (y[row] - link) * (y[row] - link) / 2
        else:
            link = min(link, _LARGEST_LINK)
            total += _weight_of(weight, row) * (
                (math.log1p(math.exp(link)) if loss == _LOGISTIC else math.exp(link)) - y[row] * link
            )
    return total
