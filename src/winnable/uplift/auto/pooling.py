"""What several treatments may have in common: who responds to them, and how large their average effects are.

A pooled effect is a function of the features times a loading for each treatment. For doses, the loadings are smooth
curves in the dose.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import softmax

from winnable.arrays import Floats
from winnable.data.arms import Arms

# The prior variance of the averages around what they share, over their mean sampling variance.
_SPREADS = 4.0 ** np.arange(-1, 10)
# How far along the range of doses the response stays alike.
_LENGTH_SCALES = (1.5, 0.7, 0.3, 0.1)
# Diminishing returns, as 1 - exp(-rate * dose): from a gentle bend to a plateau that comes early.
_RATES = (1.2, 2.5, 5.0)
# Pseudo-counts of terms that follow the likeliest pattern, another pooled one, or a single treatment or dose.
_PRIOR_LIKELIEST, _PRIOR_OTHER_POOLED, _PRIOR_OWN, _PRIOR_OWN_DOSE = 1.0, 0.6, 1.5, 0.05
# Averages of this many standard errors count for as much as the usual pattern does.
_PRIOR_PATTERN = 3.0
# The prior variance of what the averages share, in the same unit as the spreads.
_VAGUE = 1e4


@dataclass(frozen=True, eq=False)
class Pooling:
    own: Floats  # the identity over treatments, with its rows in an order that their names do not change
    doses: Floats | None  # each treatment's dose less the control's, over the largest such distance

    @classmethod
    def of(cls, arms: Arms, own: Floats) -> "Pooling":
        if arms.doses is None:
            return cls(own, None)
        return cls(own, _unit(np.array(arms.treatments, dtype=np.float64) - arms.doses.control))

    def components(self, estimates: Floats, covariance: Floats) -> Floats:
        """Two orthogonal loadings, as (2, treatments): the likeliest pattern, and the likeliest departure from it.

        The treatments that do most on average are likely to differ most between people too. Where the averages are too
        faint to show a pattern, treatments are taken to be alike, and a dose to have diminishing returns.
        """
        averages, _ = self.averages(estimates, covariance)
        usual = np.ones(len(averages)) if self.doses is None else _saturating(self.doses, _RATES[0])
        doubt = _PRIOR_PATTERN * np.sqrt(np.trace(covariance) / len(averages))
        first = _unit(averages * np.copysign(1.0, averages @ usual) + doubt * usual)
        second = usual if self.doses is None else self.doses**2
        return np.array([first, _unit(second - first * (first @ second) / (first @ first or 1.0))])

    def patterns(self, likeliest: Floats) -> tuple[Floats, Floats]:
        """Every loading that a term may have, as (patterns, treatments), and each one's pseudo-count."""
        pooled: list[Floats] = [np.ones(len(self.own))]
        own_prior = _PRIOR_OWN
        if (doses := self.doses) is not None:
            pooled += [doses, _saturating(doses, _RATES[1]), doses**2, _unit(doses * (1.2 - np.abs(doses)))]
            own_prior = _PRIOR_OWN_DOSE
        shared = [_PRIOR_LIKELIEST, *[_PRIOR_OTHER_POOLED / len(pooled)] * len(pooled)]
        return np.vstack([likeliest, pooled, self.own]), np.array(shared + [own_prior / len(self.own)] * len(self.own))

    def averages(self, estimates: Floats, covariance: Floats) -> tuple[Floats, Floats]:
        """The posterior mean and covariance of the average effects, under a Gaussian process over the treatments.

        Its kernel is averaged over by the marginal likelihood, so treatments that clearly differ are left as they are.
        """
        unit = np.sqrt(np.trace(covariance) / len(estimates))
        if len(estimates) == 1 or not unit:
            return estimates, covariance
        estimates, noise = estimates / unit, covariance / unit**2 + 1e-6 * np.eye(len(estimates))
        trends, kernels = self._kernels()
        vague = max(_VAGUE, float(estimates @ estimates))
        departures = [spread * kernel + noise for kernel in kernels for spread in _SPREADS]
        totals = np.array([vague * np.outer(trend, trend) + other for trend in trends for other in departures])
        inverses = np.linalg.inv(totals)
        weights = softmax(-(np.linalg.slogdet(totals)[1] + estimates @ inverses @ estimates) / 2)
        means = estimates - inverses @ estimates @ noise
        mean = weights @ means
        within = noise - noise @ np.tensordot(weights, inverses, 1) @ noise
        return mean * unit, (within + (means - mean).T * weights @ (means - mean)) * unit**2

    def _kernels(self) -> tuple[list[Floats], list[Floats]]:
        """The trends, any one of which is free, and the covariances that departures from it may have."""
        if self.doses is None:
            return [np.ones(len(self.own))], [np.eye(len(self.own))]
        doses, kernels = np.append(0.0, self.doses), []
        for length in _LENGTH_SCALES:
            distance = np.sqrt(5) * np.abs(doses[:, None] - doses) / length
            matern = (1 + distance + distance**2 / 3) * np.exp(-distance)
            kernels.append(matern[1:, 1:] - matern[1:, :1] - matern[:1, 1:] + 1)
        return [self.doses, *(_saturating(self.doses, rate) for rate in _RATES)], kernels


def _saturating(doses: Floats, rate: float) -> Floats:
    return _unit(np.sign(doses) * -np.expm1(-rate * np.abs(doses)))


def _unit(loading: Floats) -> Floats:
    return np.asarray(loading / (np.abs(loading).max() or 1.0))
