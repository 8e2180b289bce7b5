"""What one feature's part of an additive model may look like, and the evidence for each look.

A part is nothing, a line, a gentle or a rough curve, or one step. For a category it is nothing, a value for each
level, or one level apart from the rest. Each look comes in a range of sizes. Given the sums of precision and of
precision * residual by bin, every look's Bayes factor and posterior mean have closed forms.

Arrays have a leading axis for the fits. Residuals are centred, so no look has to explain their mean.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from winnable.arrays import Floats
from winnable.engine.binning import MISSING_BIN, Binned

# A part's prior variance, in units of the variance with which the overall mean is known.
SIZES = 4.0 ** np.arange(10)
LINE, GENTLE, ROUGH, STEP, LEVELS, ONE_LEVEL = range(6)
N_LOOKS = 6

_N_WAVES = 14
_FARTHEST_DEVIATIONS = 4.0
# In a smaller group, one large outcome would pass for overwhelming evidence.
_SMALLEST_GROUP_SHARE = 0.015
_TINY = 1e-300


class Evidence(NamedTuple):
    log_factor: Floats  # (fits, sizes): the log Bayes factor against nothing
    mean: Floats  # (fits, sizes, bins)


@dataclass(frozen=True, eq=False)
class Shapes:
    """`bases` maps each smooth look to (bins, functions), for a number's bins without the blank."""

    is_category: bool
    counts: Floats  # rows by bin
    bases: dict[int, Floats]

    @classmethod
    def of(cls, binned: Binned, feature: int, values: Floats) -> "Shapes":
        bins, n_bins = binned.X_binned[:, feature], int(binned.binner.n_bins[feature])
        counts, is_category = np.bincount(bins, minlength=n_bins).astype(np.float64), binned.binner.is_category[feature]
        if is_category or np.count_nonzero(counts[1:]) < 2:
            return cls(bool(is_category), counts, {})
        means = np.bincount(bins, values / np.float64(np.nanmax(np.abs(values))), n_bins)[1:] / np.maximum(
            counts[1:], 1
        )
        return cls(False, counts, _smooth_bases(means, counts[1:] / counts[1:].sum()))

    @property
    def has_blank_part(self) -> bool:
        return not self.is_category and 0 < self.counts[MISSING_BIN] < self.counts.sum()

    @property
    def varies(self) -> bool:
        return bool(np.count_nonzero(self.counts) > 1)

    def weigh(self, precision: Floats, total: Floats) -> dict[int, Evidence]:
        """The evidence for each look, from sums by bin. A number's sums leave out the blank."""
        if self.is_category:
            return {LEVELS: weigh_levels(precision, total), ONE_LEVEL: _weigh_one_level(precision, total)}
        looks = {look: _weigh_basis(basis, precision, total) for look, basis in self.bases.items()}
        return looks | {STEP: _weigh_step(precision, total)} if len(looks) > 1 else looks


def _smooth_bases(means: Floats, share: Floats) -> dict[int, Floats]:
    line = _unit_variance(means[:, None], share)
    line = _unit_variance(np.clip(line, -_FARTHEST_DEVIATIONS, _FARTHEST_DEVIATIONS), share)
    if len(share) == 2:
        return {LINE: line}
    # Halfway between rank and value, so that both the crowded middle and the long tails get some detail.
    position = (np.cumsum(share) - share / 2 + (line[:, 0] - line.min()) / np.ptp(line)) / 2
    order = np.arange(1.0, min(_N_WAVES, len(share) - 1) + 1)
    waves = np.cos(np.pi * np.outer(position, order))
    gentle = np.hstack([line / 2, (waves * np.minimum(1, (order / 2) ** -2.0))[:, : _N_WAVES // 2]])
    rough = np.hstack([line / 3, waves / order**0.75])
    return {LINE: line, GENTLE: _unit_variance(gentle, share), ROUGH: _unit_variance(rough, share)}


def _unit_variance(basis: Floats, share: Floats) -> Floats:
    centred = basis - share @ basis
    return np.asarray(centred / np.sqrt(share @ (centred**2).sum(axis=1) + _TINY))


def _prior_variances(precision: Floats) -> Floats:
    """As (fits, sizes, 1)."""
    return np.asarray(SIZES[:, None] / np.maximum(precision.sum(axis=1), 1e-12)[:, None, None])


def weigh_directions(variance: Floats, information: Floats, total: Floats) -> tuple[Floats, Floats]:
    """Log Bayes factors and posterior means of independent normal coefficients, as (fits, sizes, directions)."""
    spread = 1 + variance * np.maximum(information, 0.0)[:, None]
    mean = variance * total[:, None] / spread
    return (mean * total[:, None] - np.log(spread)) / 2, mean


def _weigh_basis(basis: Floats, precision: Floats, total: Floats) -> Evidence:
    centred = basis - (precision @ basis / (precision.sum(axis=1, keepdims=True) + _TINY))[:, None]
    information, rotation = np.linalg.eigh((centred * precision[:, :, None]).mT @ centred)
    directions = centred @ rotation
    projected = (total[:, None] @ directions)[:, 0]
    log_factors, means = weigh_directions(_prior_variances(precision), information, projected)
    return Evidence(log_factors.sum(axis=2), means @ directions.mT)


def weigh_levels(precision: Floats, total: Floats) -> Evidence:
    """Each bin has a value of its own, around a common mean that is not known either."""
    variance = _prior_variances(precision)
    log_factors, means = weigh_directions(variance, precision, total)
    kept = precision[:, None] / (1 + variance * precision[:, None])
    mean_precision, mean_total = kept.sum(axis=2) + _TINY, (means / variance).sum(axis=2)
    common = mean_total / mean_precision
    of_mean = common * mean_total - np.log(mean_precision / (precision.sum(axis=1, keepdims=True) + _TINY))
    return Evidence(log_factors.sum(axis=2) + of_mean / 2, means - variance * kept * common[:, :, None])


def _weigh_groups(in_group: Floats, total: Floats, precision: Floats) -> Evidence:
    """Exactly one of some groups differs from the rest. The mean is each group's chance times its difference."""
    share = in_group / (precision.sum(axis=1, keepdims=True) + _TINY)
    allowed = np.minimum(share, 1 - share) >= _SMALLEST_GROUP_SHARE
    log_factors, heights = weigh_directions(
        4 * _prior_variances(precision), allowed * in_group * (1 - share), allowed * total
    )
    largest = log_factors.max(axis=2, keepdims=True)
    factors = np.exp(np.maximum(log_factors - largest, -50.0)) * (allowed + 1e-12)[:, None]
    summed = factors.sum(axis=2, keepdims=True)
    log_factor = (largest + np.log(summed))[:, :, 0] - np.log((allowed + 1e-12).sum(axis=1, keepdims=True))
    return Evidence(log_factor, factors / summed * heights)


def _weigh_one_level(precision: Floats, total: Floats) -> Evidence:
    return _weigh_groups(precision, total, precision)


def _weigh_step(precision: Floats, total: Floats) -> Evidence:
    above, total_above = (np.cumsum(sums[:, ::-1], axis=1)[:, ::-1] for sums in (precision, total))
    log_factor, rises = _weigh_groups(above, total_above, precision)
    return Evidence(log_factor, np.cumsum(rises, axis=2))
