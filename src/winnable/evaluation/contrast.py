"""One treatment against the control, in the form from which every effect and curve is computed.

An effect is a signed sum of weighted means, one a side. There are two sides, treated and control, or a single
side of doubly robust pseudo-outcomes.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from winnable.arrays import Array, Booleans, Floats, Integers, Label
from winnable.data.experiment import Experiment
from winnable.errors import InputError
from winnable.evaluation.estimate import Estimate, estimate_from
from winnable.nuisance.outcomes import own_arm
from winnable.nuisance.scores import arm_scores, doubly_robust_uplift, overlap_weights

CONTROL, TREATED, OTHER = 0, 1, 2
# With no success in either arm, this makes the interval reach about as far as an exact binomial one.
UNSEEN_OUTCOMES = 2.0
# Tests of whether rows differ pool many outcomes, and hold their stated rate with a lower floor.
TEST_FLOOR_SHARE = 0.25
# The part of the lean that cancels the skew of a t statistic near the 5% points (from its Edgeworth expansion).
LEAN_SHARE = 0.8
# Long sums are off by about this share, which must not pass for evidence when the outcome is constant.
_ROUNDING = 1e-9
_LEAST_REMAINDER = 1e-3
# In an arm this large, a row's pull on the mean changes no digit that is shown.
_MANY_ROWS = 10_000


@dataclass(frozen=True, eq=False)
class Side:
    """`rows` are positions in the contrast. `weight` adds up to 1, and `unit` counts from 0 in the contrast."""

    sign: float
    rows: Integers
    value: Floats
    weight: Floats
    unit: Integers | None
    leverage: Floats | None = None  # each row's pull on what was subtracted from `value`

    def inflation(self, centred: Floats | None = None) -> Floats:
        """The small-sample correction (CR2): a unit's residuals are too small by its own pull on the fit.

        The fit is a mean, or a straight line in a `centred` regressor.
        """
        share = self._by_unit(self.weight)
        remainder = 1 - share
        if self.leverage is not None:
            remainder *= 1 - self.leverage
        if centred is not None and (spread := self.weight @ centred**2) > 0:
            remainder *= 1 - self._by_unit(self.weight * centred) ** 2 / (share * spread)
        np.maximum(remainder, _LEAST_REMAINDER, out=remainder)
        return np.asarray(np.reciprocal(np.sqrt(remainder, out=remainder), out=remainder))

    def _by_unit(self, values: Floats) -> Floats:
        """For each row, the total of its unit."""
        return values if self.unit is None else np.asarray(np.bincount(self.unit, values)[self.unit], dtype=float)


@dataclass(frozen=True, eq=False)
class Contrast:
    """One entry for each row of the experiment, so that scores and folds line up with it."""

    treatment: Label
    outcome: str
    role: Integers  # CONTROL, TREATED or OTHER
    value: Floats  # the outcome less its baseline, or the pseudo-outcome
    weight: Floats | None  # sampling weights
    balanced_weight: Floats | None  # under which each arm resembles the whole population
    unit: Integers | None
    doubly_robust: bool
    randomized: bool  # whether every row had the same chances
    is_rate: bool
    jump: float  # the size of the outcomes that drive the variance: about 1 for rare successes
    leverage: Floats | None = None
    overlap: Floats | None = None  # how much each row can say about these two arms, where that differs

    @classmethod
    def of(cls, experiment: Experiment, arm: int = 1, baseline: Floats | None = None) -> "Contrast":
        """Arm code `arm` against the control.

        `baseline` is a cross-fitted prediction of the outcome: (rows,) to narrow the errors, or (rows, arms),
        control first, for doubly robust estimates.
        """
        roles = np.full(experiment.n_arms, OTHER, dtype=np.uint8)
        roles[[0, arm]] = CONTROL, TREATED
        role = roles[experiment.arm]
        balanced = experiment.weight if experiment.propensity is None else experiment.balancing_weights()
        doubly_robust = baseline is not None and baseline.ndim == 2
        if baseline is None:
            value = residual = experiment.y
        elif doubly_robust:
            value = doubly_robust_uplift(experiment, baseline, arm)
            residual = experiment.y - own_arm(baseline, experiment.arm)
        else:
            value = residual = experiment.y - baseline
        return cls(
            treatment=experiment.arms.labels[arm],
            outcome=experiment.outcome.name,
            role=role,
            value=value,
            weight=experiment.weight,
            balanced_weight=balanced,
            unit=None if experiment.unit is None else _renumber(experiment.unit),
            doubly_robust=doubly_robust,
            randomized=experiment.propensity is None,
            is_rate=experiment.outcome.is_rate,
            jump=1.0 if experiment.outcome.is_rate else _typical_jump(residual, role),
            leverage=_leverage(experiment) if doubly_robust else None,
            overlap=None
            if experiment.propensity is None or experiment.population == "overlap"
            else overlap_weights(experiment.propensity[:, [0, arm]]),
        )

    @classmethod
    def of_arms(cls, experiment: Experiment, coefficients: Floats, outcomes: Floats) -> "Contrast":
        """Any weighted sum of the arms' means whose `coefficients` add up to 0, doubly robust from `outcomes`."""
        roles = np.where(coefficients > 0, TREATED, np.where(coefficients < 0, CONTROL, OTHER)).astype(np.uint8)
        value = sum(
            coefficients[arm] * arm_scores(experiment, outcomes, int(arm)) for arm in np.flatnonzero(coefficients)
        )
        first = cls.of(experiment, int(np.flatnonzero(coefficients)[-1]), outcomes)
        return replace(first, role=roles[experiment.arm], value=np.asarray(value))

    def __len__(self) -> int:
        return len(self.role)

    def negated(self) -> "Contrast":
        """For an outcome that is a harm: gains are then harms prevented. Negate predicted uplift too."""
        return replace(self, value=-self.value)

    def in_overlap(self) -> "Contrast | None":
        """For the overlap population. None where that is this one.

        Among rows that were nearly sure of their arm, the few exceptions carry huge weights and are usually missing.
        A model and its test then see the same false pattern, so a claim that rows differ must hold here too.
        """
        if (factor := self.overlap) is None:
            return None
        weight, balanced = (factor if each is None else each * factor for each in (self.weight, self.balanced_weight))
        return replace(self, weight=weight, balanced_weight=balanced, overlap=None)

    def take(self, rows: Array | slice) -> "Contrast":
        if isinstance(rows, slice) and rows == slice(None):
            return self
        return replace(
            self,
            role=self.role[rows],
            value=self.value[rows],
            weight=None if self.weight is None else self.weight[rows],
            balanced_weight=None if self.balanced_weight is None else self.balanced_weight[rows],
            unit=None if self.unit is None else _renumber(self.unit[rows]),
            leverage=None if self.leverage is None else self.leverage[rows],
            overlap=None if self.overlap is None else self.overlap[rows],
        )

    def population_weight(self) -> Floats:
        """Weights under which the rows that take part stand for the whole population."""
        weight = np.ones(len(self)) if self.weight is None else self.weight
        return weight * (self.role != OTHER) if self.randomized and not self.doubly_robust else weight

    def sides(self) -> Iterator[Side]:
        if self.doubly_robust:
            yield self._side(1.0, np.ones(len(self), dtype=bool), self.weight)
        else:
            yield self._side(1.0, self.role == TREATED, self.balanced_weight)
            yield self._side(-1.0, self.role == CONTROL, self.balanced_weight)

    def _side(self, sign: float, members: Booleans, weight: Floats | None) -> Side:
        rows = np.flatnonzero(members)
        share = np.broadcast_to(1 / len(rows), len(rows)) if weight is None else weight[rows] / weight[rows].sum()
        own = slice(None) if len(rows) == len(self) else rows
        unit, leverage = (
            None if self.unit is None else self.unit[own],
            None if self.leverage is None else self.leverage[own],
        )
        return Side(sign, rows, self.value[own], share, unit, leverage)

    @cached_property
    def arm_rows(self) -> tuple[int, int]:
        """The numbers of control and of treated rows."""
        return int(np.count_nonzero(self.role == CONTROL)), int(np.count_nonzero(self.role == TREATED))

    @cached_property
    def dof(self) -> float:
        """Welch's degrees of freedom, from each arm's effective number of units. 0 if an arm has but one."""
        units = [self._effective_count(self.role == role, self.unit) for role in (CONTROL, TREATED)]
        # Units that hold both arms count once.
        return welch_dof(units, np.inf if self.unit is None else float(self.unit.max(initial=0)))

    @cached_property
    def floor(self) -> float:
        """The variance that the effect would have with just a few large outcomes in each arm."""
        counts = [self._effective_count(self.role == role, None) for role in (CONTROL, TREATED)]
        return least_variance(self.jump, counts, max(self.value.max(), -self.value.min()))

    def _effective_count(self, members: Booleans, unit: Integers | None) -> float:
        """Kish's: small-sample allowances rest on the rows, or units, that carry the weight."""
        weight = None if self.balanced_weight is None else self.balanced_weight[members]
        if unit is not None:
            weight = np.bincount(unit[members], weight).astype(float)
        if weight is None:
            return float(np.count_nonzero(members))
        return float(1 / np.sum((weight / weight.sum()) ** 2))

    def estimate(self, value: float, influence: Floats, level: float, floor_share: float = 1.0) -> Estimate:
        """An estimate, from each row's part in its error. A unit's rows err together."""
        totals = influence if self.unit is None else np.bincount(self.unit, influence)
        floor, lean = floor_share * self.floor, self._lean(influence)
        return estimate_from(value, float(totals @ totals), self.dof, floor=floor, lean=lean, level=level)

    def _lean(self, influence: Floats) -> float:
        """The error's third cumulant over its second, if the arms' outcomes have one shape.

        Pooling the shape lets the larger arm speak for outcomes that the smaller one missed. Equal arms give 0.
        """
        squares = cubes = imbalance = 0.0
        for role, sign in ((TREATED, 1), (CONTROL, -1)):
            members = self.role == role
            totals, count = influence[members], self._effective_count(members, self.unit)
            if self.unit is not None:
                totals = np.bincount(self.unit[members], totals)
            totals *= sign * count
            squares += totals @ totals
            cubes += totals**2 @ totals
            imbalance += sign / count
        return lean_of(squares, cubes, imbalance)


def welch_dof(counts: Sequence[float], most: float = np.inf) -> float:
    if min(counts) < 1 + 1e-9:
        return 0.0
    welch = sum(1 / count for count in counts) ** 2 / sum(1 / (count**2 * (count - 1)) for count in counts)
    return max(1.0, min(welch, most))


def least_variance(jump: float, counts: Sequence[float], largest_value: float) -> float:
    unseen = UNSEEN_OUTCOMES * sum((jump / count) ** 2 for count in counts)
    return float(max(unseen, (_ROUNDING * largest_value) ** 2))


def lean_of(squares: float, cubes: float, imbalance: float) -> float:
    return float(LEAN_SHARE * imbalance * cubes / squares) if squares else 0.0


@dataclass(frozen=True, eq=False)
class Fold:
    """`share` is the fold's part of the weight of all the folds in use."""

    rows: Array | slice
    contrast: Contrast
    share: float


def split_folds(contrast: Contrast, fold: Integers | None) -> list[Fold]:
    """The folds that can be used, in order. Rows with a negative fold are left out.

    So is a fold that lacks an arm and, if others remain, one whose error cannot be told.
    """
    selections: list[Array | slice] = [slice(None)]
    if fold is not None:
        selections = [np.flatnonzero(fold == code) for code in np.unique(fold) if code >= 0]
    parts = [(rows, part) for rows in selections if min((part := contrast.take(rows)).arm_rows)]
    if not parts:
        raise InputError(
            f"No fold holds both the control and {contrast.treatment!r}, so they cannot be compared. "
            "Use fewer folds, or more rows."
        )
    if len(parts) == 1:
        return [Fold(*parts[0], 1.0)]
    parts = [(rows, part) for rows, part in parts if part.dof > 0] or parts
    sizes = [float(part.population_weight().sum()) for _, part in parts]
    return [Fold(rows, part, size / sum(sizes)) for (rows, part), size in zip(parts, sizes, strict=True)]


def _leverage(experiment: Experiment) -> Floats | None:
    """A residual is taken from its arm's mean and its stratum's, each of which its own unit has pulled towards it."""
    if experiment.unit is None and not experiment.is_weighted and np.bincount(experiment.arm).min() > _MANY_ROWS:
        return experiment.leverage
    weight = own = experiment.balancing_weights()
    if experiment.unit is not None:
        cell = _renumber(experiment.unit * np.int64(experiment.n_arms) + experiment.arm)
        own = np.bincount(cell, weight).astype(float)[cell]
    # The side allows for the mean of all rows itself.
    remainder = (1 - own / np.bincount(experiment.arm, weight)[experiment.arm]) / (1 - own / weight.sum())
    return np.asarray(1 - remainder * (1 if experiment.leverage is None else 1 - experiment.leverage))


def _typical_jump(residual: Floats, role: Integers) -> float:
    """The root of half the fourth moment over the second, about each arm's own mean.

    That ratio already leans on the largest outcomes, so one unseen of its size is allowed for, and not two.
    """
    means = np.bincount(role, residual) / np.maximum(np.bincount(role), 1)
    squares = ((residual - means[role]) ** 2)[role != OTHER]
    return float(np.sqrt(squares @ (squares / squares.sum()) / UNSEEN_OUTCOMES)) if squares.any() else 0.0


def _renumber(unit: Integers) -> Integers:
    return np.unique(unit, return_inverse=True)[1]
