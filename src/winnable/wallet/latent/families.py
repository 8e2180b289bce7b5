"""The distributions that a view or the target may have. A new one is a subclass of `Family`, listed in `FAMILIES`."""

from abc import ABC, abstractmethod
from typing import ClassVar

import numpy as np
from scipy.special import expit

from winnable.arrays import Floats
from winnable.data.columns import Column, to_labels, to_numbers
from winnable.data.values import spelling_key
from winnable.errors import InputError, quoted


class Family(ABC):
    """A density of a response that is log-concave in its linear predictor, eta."""

    # The values that a target of this family can take, where they are few enough to sum over.
    support: ClassVar[tuple[float, ...]] = ()
    # The variance of the noise on eta's scale, for a family that has no variance to fit.
    noise_variance: ClassVar[float] = 1.0

    def read(self, column: Column) -> Floats:
        """A column's values, with NaN where a row has none."""
        return to_numbers(column)

    @abstractmethod
    def log_density(self, response: Floats, eta: Floats, variance: float) -> Floats:
        """log p(response | eta)."""

    @abstractmethod
    def derivatives(self, response: Floats, eta: Floats, variance: float) -> tuple[Floats, Floats]:
        """The slope of the log density in eta, and minus its curvature."""


class Gaussian(Family):
    def log_density(self, response: Floats, eta: Floats, variance: float | Floats) -> Floats:
        return -0.5 * (np.log(2 * np.pi * variance) + (response - eta) ** 2 / variance)

    def derivatives(self, response: Floats, eta: Floats, variance: float) -> tuple[Floats, Floats]:
        slope = (response - eta) / variance
        return slope, np.full_like(slope, 1 / variance)


class Binary(Family):
    support = (0.0, 1.0)
    noise_variance = np.pi**2 / 3
    _SPELLINGS: ClassVar = {"0": 0.0, "false": 0.0, "no": 0.0, "1": 1.0, "true": 1.0, "yes": 1.0}

    def read(self, column: Column) -> Floats:
        codes, labels = to_labels(column)
        if others := [label for label in labels if spelling_key(label) not in self._SPELLINGS]:
            raise InputError(
                f"Column {column.name!r} is declared binary, but holds {quoted(others, most=3)}. "
                "Code it as 0 and 1, False and True, or no and yes, or else use the family 'gaussian'."
            )
        return np.array([*(self._SPELLINGS[spelling_key(label)] for label in labels), np.nan])[codes]

    def log_density(self, response: Floats, eta: Floats, variance: float) -> Floats:  # noqa: ARG002
        # Spelled out because np.logaddexp is several times slower.
        return response * eta - np.maximum(eta, 0) - np.log1p(np.exp(-np.abs(eta)))

    def derivatives(self, response: Floats, eta: Floats, variance: float) -> tuple[Floats, Floats]:  # noqa: ARG002
        chance = expit(eta)
        return response - chance, chance * (1 - chance)


GAUSSIAN = Gaussian()
FAMILIES: dict[str, Family] = {"gaussian": GAUSSIAN, "binary": Binary()}
