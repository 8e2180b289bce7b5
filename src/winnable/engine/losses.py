"""What boosting minimizes: the deviance of y under the mean link^-1(offset + multiplier * f(x)).

With no offset and no multiplier, f is an outcome or a propensity. With the expected outcome as the offset and
treatment minus propensity as the multiplier, f is the effect, and the squared loss is the R-loss.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from winnable.arrays import Array, Floats, Integers
from winnable.engine.jit import inner_kernel, kernel

_SQUARED, _LOGISTIC, _POISSON = range(3)
LOSSES = {"squared": _SQUARED, "logistic": _LOGISTIC, "poisson": _POISSON}

_LARGEST_LINK = 30.0
_SMALLEST_CURVATURE = 1e-9


class Objective(NamedTuple):
    loss: int
    y: Floats
    weight: Floats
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

        weight = np.ones(len(y)) if weight is None else weight / weight.mean()
        scale = float(np.std(y if offset is None else y - offset)) if loss == "squared" else 1.0
        return cls(LOSSES[loss], own(y), own(weight), own(offset), own(multiplier), scale or 1.0)

    @property
    def loss_name(self) -> str:
        return list(LOSSES)[self.loss]

    def best_constant(self, rows: Integers) -> tuple[float, float]:
        """The constant f that fits `rows` best, and the average row's curvature there."""
        constant = 0.0
        if self.loss == _POISSON and not len(self.offset) and (mean := self.y[rows].mean()) > 0:
            constant = math.log(mean)
        for _ in range(25):
            descent, curvature = _newton_sums(self, constant, rows)
            step = descent / curvature if curvature > 0 else 0.0
            if self.loss != _SQUARED:
                step = min(max(step, -1.0), 1.0)
            constant += step
            if self.loss == _SQUARED or abs(step) < 1e-8:
                break
        return constant, max(curvature / len(rows), 1e-30)

    def total_loss(self, score: Floats, rows: Integers) -> float:
        return _total_loss(self, score, rows)


def inverse_link(loss: str, link: Floats) -> Floats:
    if loss == "squared":
        return link
    return np.asarray(expit(link) if loss == "logistic" else np.exp(np.minimum(link, _LARGEST_LINK)))


def variance_at(loss: str, mean: Floats) -> Floats:
    """The variance that a loss supposes around a mean, up to a factor. It is also the loss's curvature."""
    if loss == "squared":
        return np.ones_like(mean)
    return np.maximum(mean * (1 - mean) if loss == "logistic" else mean, _SMALLEST_CURVATURE)


@inner_kernel
def _residual_and_curvature(loss: int, y: float, link: float) -> tuple[float, float]:
    if loss == _SQUARED:
        return y - link, 1.0
    odds = math.exp(min(link, _LARGEST_LINK))
    if loss == _POISSON:
        return y - odds, max(odds, _SMALLEST_CURVATURE)
    chance = odds / (1 + odds)
    return y - chance, max(chance * (1 - chance), _SMALLEST_CURVATURE)


@kernel
def newton_entries(objective: Objective, score: Floats, rows: Integers, entries: Array) -> None:
    """Each row's curvature as its weight and its own Newton step as its target, so a leaf's step is their mean."""
    loss, y, weight, offset, multiplier, scale = objective
    for index in range(len(rows)):
        row = rows[index]
        factor = multiplier[row] if len(multiplier) else 1.0
        link = (offset[row] if len(offset) else 0.0) + factor * score[row]
        residual, curvature = _residual_and_curvature(loss, y[row], link)
        entry = entries[index]
        entry.row, entry.cell = row, 0
        entry.weight = weight[row] * curvature * factor * factor
        entry.target = residual / (curvature * factor * scale) if factor != 0 else 0.0


@kernel
def _newton_sums(objective: Objective, constant: float, rows: Integers) -> tuple[float, float]:
    loss, y, weight, offset, multiplier, _ = objective
    descent = total_curvature = 0.0
    for index in range(len(rows)):
        row = rows[index]
        factor = multiplier[row] if len(multiplier) else 1.0
        link = (offset[row] if len(offset) else 0.0) + factor * constant
        residual, curvature = _residual_and_curvature(loss, y[row], link)
        descent += weight[row] * factor * residual
        total_curvature += weight[row] * curvature * factor * factor
    return descent, total_curvature


@kernel
def _total_loss(objective: Objective, score: Floats, rows: Integers) -> float:
    loss, y, weight, offset, multiplier, _ = objective
    total = 0.0
    for index in range(len(rows)):
        row = rows[index]
        link = (offset[row] if len(offset) else 0.0) + (multiplier[row] if len(multiplier) else 1.0) * score[row]
        if loss == _SQUARED:
            total += weight[row] * (y[row] - link) ** 2 / 2
        else:
            link = min(link, _LARGEST_LINK)
            total += weight[row] * (
                (math.log1p(math.exp(link)) if loss == _LOGISTIC else math.exp(link)) - y[row] * link
            )
    return total
