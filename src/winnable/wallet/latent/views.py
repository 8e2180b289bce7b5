"""Which column plays which part in a latent target model, and the families that a view can have."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from scipy.special import expit

from winnable.arrays import Floats
from winnable.data.columns import Column, to_labels, to_numbers
from winnable.data.values import spelling_key
from winnable.errors import InputError, quoted
from winnable.limits import MAX_VIEWS
from winnable.parameters import check_choice, check_number
from winnable.storable import storable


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


def column_names(names: Any, setting: str) -> tuple[str, ...]:
    """One name, several or None, as a tuple without repeats."""
    if names is None or isinstance(names, str):
        return () if names is None else (names,)
    if not isinstance(names, Iterable):
        raise InputError(f"{setting} is {names!r}. Give a list of column names.")
    return tuple(dict.fromkeys(map(str, names)))


@storable("View")
@dataclass(frozen=True)
class View:
    """A response that depends on the target and on its own indirect predictors.

    Parameters
    ----------
    response : str
        The column. A blank means that the row lacks this view.
    indirect : list of str
        Columns that move the response without moving the target.
    family : {"gaussian", "binary"}
        Whether the response is a quantity, or a yes or no.
    loading : float, optional
        Fixes the coefficient on the target, which is otherwise fitted. Where nothing else sets the scale of a
        Gaussian target, the first view's is fixed at 1.
    """

    response: str
    indirect: Sequence[str] = ()
    family: str = "gaussian"
    loading: float | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "response", str(self.response))
        object.__setattr__(self, "indirect", list(column_names(self.indirect, "indirect")))
        check_choice(f"The family of view {self.response!r}", self.family, FAMILIES)
        if self.loading is not None and check_number(f"The loading of view {self.response!r}", self.loading) == 0:
            raise InputError(f"The loading of view {self.response!r} is 0, so it says nothing. Leave the view out.")


@storable("Roles")
@dataclass(frozen=True)
class Roles:
    """The checked parts. Equation 0 is the target's, and equation k is that of view k."""

    direct: tuple[str, ...]
    views: tuple[View, ...]
    target: str = "gaussian"
    known: str | None = None

    def __post_init__(self) -> None:
        if not 1 <= len(self.views) <= MAX_VIEWS:
            raise InputError(f"The model has {len(self.views)} views. Give from 1 to {MAX_VIEWS}.")
        check_choice("target", self.target, [name for name in FAMILIES if name == "gaussian" or FAMILIES[name].support])
        if both := [name for name in self.direct if name in self.indirect]:
            raise InputError(
                f"{quoted(both)} is both a direct and an indirect predictor, so the data cannot tell how much of its "
                "effect belongs to the target. Keep it in [[direct|--direct]] if it changes what a customer spends "
                "in all, or in [[indirect|--indirect]] if it changes only our share."
            )
        observed = [*self.responses, *([self.known] if self.known else [])]
        if repeated := [name for name, count in Counter([*observed, *self.predictors]).items() if count > 1]:
            raise InputError(
                f"{quoted(repeated)} is named twice among the views, the known targets and the predictors. "
                "Give each column one part."
            )

    @property
    def indirect(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(name for view in self.views for name in view.indirect))

    @property
    def predictors(self) -> tuple[str, ...]:
        return self.direct + self.indirect

    @property
    def responses(self) -> tuple[str, ...]:
        return tuple(view.response for view in self.views)

    @property
    def families(self) -> tuple[str, ...]:
        return (self.target, *(view.family for view in self.views))

    @property
    def reference(self) -> int:
        """The equation of the view that sets the target's scale: the first with a fixed loading, or else the first."""
        return next((at for at, view in enumerate(self.views, start=1) if view.loading is not None), 1)

    def needed(self, responses: Iterable[str]) -> set[str]:
        """The predictors without which rows that have these responses cannot be estimated."""
        present = set(responses)
        return {*self.direct, *(name for view in self.views if view.response in present for name in view.indirect)}

    def predictors_of(self, equation: int) -> Sequence[str]:
        return self.views[equation - 1].indirect if equation else self.direct
