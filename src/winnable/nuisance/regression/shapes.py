"""The spike-and-slab prior on one feature's term of an additive model, and the evidence for each of its shapes.

A term is zero, a line, a gentle or a rough curve, or one step. For a category it is zero, a random effect for each
level, or one level apart from the rest. Each shape comes with a range of prior variances, here called sizes. Given
the sums of precision and of precision * residual by bin, the Bayes factors and posterior means have closed forms.

Arrays have a leading axis for the fits. Residuals are centred, so no shape has to explain their mean.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from winnable.arrays import Booleans, Floats
from winnable.data.schema import Features
from winnable.engine.binning import MISSING_BIN, Binned

# A term's prior variance, in units of the variance with which the overall mean is known.
SIZES = 4.0 ** np.arange(10)
LINE, GENTLE, ROUGH, STEP, LEVELS, ONE_LEVEL = range(6)
N_SHAPES = 6

# Cosines in a rough curve. More could not be told apart from noise on any but huge tables.
_N_WAVES = 14
# A line is flat beyond this many standard deviations, so that a few extreme values cannot set its slope.
_FARTHEST_DEVIATIONS = 4.0
# In a smaller group, one large outcome would pass for overwhelming evidence.
_SMALLEST_GROUP_SHARE = 0.015
_TINY = 1e-300

# Pseudo-counts of the hyperprior: terms that are zero, terms of each size, and terms of each shape.
_PRIOR_ZEROS = 3.0
_PRIOR_SIZES = 0.4 * 0.75 ** np.arange(len(SIZES))
_PRIOR_SHAPES = np.array([1.5, 0.75, 0.25, 1.0, 1.0, 0.5])
_EM_ITERATIONS = 15
# Log Bayes factors of a shape that a feature cannot have, and of a term that a fit has screened out.
_IMPOSSIBLE, _SCREENED_OUT = -1e30, -50.0


Spectrum = tuple[Floats, Floats]  # eigenvalues and eigenvectors, by fit


class Evidence(NamedTuple):
    log_factor: Floats  # (fits, sizes): the log Bayes factor against nothing
    mean: Callable[[Floats], Floats]  # from each size's weight, as (fits, sizes), to values as (fits, bins)


@dataclass(frozen=True, eq=False)
class Shapes:
    """What a feature's bins hold, from which its shapes are built."""

    is_category: bool
    counts: Floats  # rows by bin
    means: Floats | None  # of a number's bins without the missing one, in any unit. None unless it varies

    @classmethod
    def of(cls, binned: Binned, feature: int, values: Floats) -> "Shapes":
        bins, n_bins = binned.X_binned[:, feature], int(binned.binner.n_bins[feature])
        counts, is_category = np.bincount(bins, minlength=n_bins).astype(np.float64), binned.binner.is_category[feature]
        if is_category or np.count_nonzero(counts[1:]) < 2:
            return cls(bool(is_category), counts, None)
        means = np.bincount(bins, values / np.float64(np.nanmax(np.abs(values))), n_bins)[1:] / np.maximum(
            counts[1:], 1
        )
        return cls(False, counts, means)

    @cached_property
    def line(self) -> Floats:
        """A number's standardized value in each bin but the missing one. It is flat far out."""
        share = self.counts[1:] / self.counts[1:].sum()
        line = _unit_variance(np.asarray(self.means)[:, None], share)
        return _unit_variance(np.clip(line, -_FARTHEST_DEVIATIONS, _FARTHEST_DEVIATIONS), share)[:, 0]

    @cached_property
    def rank(self) -> Floats:
        """The share of the known values that lie below the middle of each of those bins."""
        return np.asarray((np.cumsum(self.counts[1:]) - self.counts[1:] / 2) / self.counts[1:].sum())

    @cached_property
    def bases(self) -> dict[int, Floats]:
        """Each smooth shape's basis as (bins, functions), for a number's bins without the missing one."""
        return {} if self.means is None else _smooth_bases(self)

    @property
    def has_missing_term(self) -> bool:
        return not self.is_category and 0 < self.counts[MISSING_BIN] < self.counts.sum()

    def diagonalize(self, precision: Floats) -> dict[int, Spectrum]:
        """Each smooth shape's information, relative to that of a mean. It is most of the work, and seldom changes."""
        share = precision / (precision.sum(axis=1, keepdims=True) + _TINY)
        spectra: dict[int, Spectrum] = {}
        for shape, basis in self.bases.items():
            means = share @ basis
            spectra[shape] = np.linalg.eigh((basis.T * share[:, None]) @ basis - means[:, :, None] * means[:, None])
        return spectra

    def weigh(self, precision: Floats, total: Floats, spectra: dict[int, Spectrum]) -> dict[int, Evidence]:
        """The evidence for each shape, from sums by bin. A number's sums leave out the missing bin."""
        if self.is_category:
            return {LEVELS: weigh_levels(precision, total), ONE_LEVEL: _weigh_one_level(precision, total)}
        shapes = {shape: _weigh_basis(basis, spectra[shape], precision, total) for shape, basis in self.bases.items()}
        return shapes | {STEP: _weigh_step(precision, total)} if len(shapes) > 1 else shapes


class ShapesByFeature:
    """Each is made when it is first asked for, since most features of a wide table never are."""

    def __init__(self, binned: Binned, features: Features) -> None:
        self._binned, self._features = binned, features
        self._made: dict[int, Shapes] = {}
        self.varies: Booleans = np.ptp(binned.X_binned, axis=0) > 0

    def __len__(self) -> int:
        return len(self.varies)

    def __getitem__(self, feature: int) -> Shapes:
        if feature not in self._made:
            self._made[feature] = Shapes.of(self._binned, feature, self._features.columns[feature])
        return self._made[feature]


def _smooth_bases(shapes: Shapes) -> dict[int, Floats]:
    line, share = shapes.line[:, None], shapes.counts[1:] / shapes.counts[1:].sum()
    if len(share) == 2:
        return {LINE: line}
    # Halfway between rank and value, so that both the crowded middle and the long tails get some detail.
    position = (shapes.rank + (shapes.line - line.min()) / np.ptp(line)) / 2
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


def _mixed(weights: Floats, by_size: Floats) -> Floats:
    return np.asarray((weights[:, None] @ by_size)[:, 0])


def _weigh_basis(basis: Floats, spectrum: Spectrum, precision: Floats, total: Floats) -> Evidence:
    (information, rotation), whole = spectrum, np.maximum(precision.sum(axis=1, keepdims=True), 1e-12)
    projected = _mixed(total @ basis, rotation)
    log_factors, means = weigh_directions(SIZES[:, None] / whole[:, None], whole * information, projected)
    return Evidence(log_factors.sum(axis=2), lambda weights: _mixed(_mixed(weights, means), rotation.mT) @ basis.T)


def weigh_levels(precision: Floats, total: Floats) -> Evidence:
    """Each bin has a value of its own, around a common mean that is not known either."""
    variance = _prior_variances(precision)
    log_factors, means = weigh_directions(variance, precision, total)
    kept = precision[:, None] / (1 + variance * precision[:, None])
    mean_precision, mean_total = kept.sum(axis=2) + _TINY, (means / variance).sum(axis=2)
    common = mean_total / mean_precision
    of_mean = common * mean_total - np.log(mean_precision / (precision.sum(axis=1, keepdims=True) + _TINY))
    return Evidence(
        log_factors.sum(axis=2) + of_mean / 2,
        lambda weights: _mixed(weights, means - variance * kept * common[:, :, None]),
    )


def _weigh_groups(in_group: Floats, total: Floats, precision: Floats) -> Evidence:
    """Exactly one of some groups differs from the rest. The mean is each group's probability times its difference."""
    share = in_group / (precision.sum(axis=1, keepdims=True) + _TINY)
    allowed = np.minimum(share, 1 - share) >= _SMALLEST_GROUP_SHARE
    log_factors, heights = weigh_directions(
        4 * _prior_variances(precision), allowed * in_group * (1 - share), allowed * total
    )
    largest = log_factors.max(axis=2, keepdims=True)
    factors = np.exp(np.maximum(log_factors - largest, -50.0)) * (allowed + 1e-12)[:, None]
    summed = factors.sum(axis=2, keepdims=True)
    log_factor = (largest + np.log(summed))[:, :, 0] - np.log((allowed + 1e-12).sum(axis=1, keepdims=True))
    return Evidence(log_factor, lambda weights: _mixed(weights / summed[:, :, 0], factors * heights))


def _weigh_one_level(precision: Floats, total: Floats) -> Evidence:
    return _weigh_groups(precision, total, precision)


def _weigh_step(precision: Floats, total: Floats) -> Evidence:
    above, total_above = (np.cumsum(sums[:, ::-1], axis=1)[:, ::-1] for sums in (precision, total))
    log_factor, rises = _weigh_groups(above, total_above, precision)
    return Evidence(log_factor, lambda weights: np.cumsum(rises(weights), axis=1))


class ShapePrior:
    """How likely each shape and size is, learned from all the features together (empirical Bayes, by EM).

    Where few features matter the prior becomes sparse, and where many matter a little it becomes a ridge. It
    remembers each term's latest evidence. Every fit has a prior of its own.
    """

    def __init__(self, n_fits: int) -> None:
        self._log_factors: dict[int, Floats] = {}  # by term, as (fits, shapes, sizes)
        self._set(np.zeros((n_fits, N_SHAPES, len(SIZES))), n_terms=0)

    def posterior_mean(self, term: int, shapes: dict[int, Evidence], kept: Booleans) -> Floats:
        """The term's values as (fits, bins), averaged over all shapes and sizes. It is zero in fits not `kept`."""
        log_factors = self._log_factors[term] = np.full((len(kept), N_SHAPES, len(SIZES)), _IMPOSSIBLE)
        for shape, evidence in shapes.items():
            log_factors[:, shape] = np.where(kept[:, None], evidence.log_factor, _SCREENED_OUT)
        posterior = self._posterior(log_factors[None])[0]
        means = [evidence.mean(posterior[:, shape]) for shape, evidence in shapes.items()]
        return np.asarray(np.sum(means, axis=0))

    def learn(self, n_screened_out: int) -> None:
        """`n_screened_out` counts the features that no fit looked at, which are taken to be zero."""
        if self._log_factors:
            seen = np.array(list(self._log_factors.values()))
            largest = np.maximum(seen.max(axis=(2, 3), keepdims=True), 0.0)
            factors = np.exp(np.maximum(seen - largest, -100.0))
            for _ in range(_EM_ITERATIONS):
                posterior = self._normalized(factors, np.exp(-largest), seen[..., 0] > _IMPOSSIBLE)
                self._set(posterior.sum(axis=0), len(seen) + n_screened_out)

    def _set(self, counts: Floats, n_terms: int) -> None:
        sizes = counts.sum(axis=1) + _PRIOR_SIZES
        self._size_odds = sizes / (n_terms - counts.sum(axis=(1, 2)) + _PRIOR_ZEROS)[:, None]
        self._shape_counts = counts.sum(axis=2) + _PRIOR_SHAPES

    def _posterior(self, log_factors: Floats) -> Floats:
        """As (terms, fits, shapes, sizes). The rest of the probability is that of the term being zero."""
        largest = np.maximum(log_factors.max(axis=(2, 3), keepdims=True), 0.0)
        factors = np.exp(np.maximum(log_factors - largest, -100.0))
        return self._normalized(factors, np.exp(-largest), log_factors[..., 0] > _IMPOSSIBLE)

    def _normalized(self, factors: Floats, of_zero: Floats, possible: Booleans) -> Floats:
        shapes = self._shape_counts * possible
        shapes /= shapes.sum(axis=2, keepdims=True)
        odds = factors * shapes[..., None] * self._size_odds[:, None]
        return np.asarray(odds / (odds.sum(axis=(2, 3), keepdims=True) + of_zero))
