"""Weights for the candidates, from their held-out R-loss.

The weights that minimize that loss are very noisy, so these are a posterior mean. Beforehand it is quite likely
that uplift is the same for all. Otherwise a few candidates share a total weight of about 1.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import expit, logsumexp, softmax

from winnable.arrays import Floats
from winnable.uplift.auto.comparison import Comparison
from winnable.uplift.auto.regressions import Candidate

# The odds of varying are even at this many rows. Fewer could not show even a large variation, and more would.
_ROWS_AT_EVEN_ODDS = 1_500
_LOWEST_ODDS, _HIGHEST_ODDS = 0.2, 1.5
_CONCENTRATION = 1.5
_TOTAL_MEAN, _TOTAL_DEVIATION = 0.95, 0.2
_N_BLENDS = 20_000
_SMALLEST_SHARE, _SMALLEST_TOTAL = 0.025, 0.002
_SMALLEST_VARIATION = 0.05  # in squared standard errors of the average


@dataclass(frozen=True, eq=False)
class Stack:
    """uplift = average + the weighted sum of the candidates, each less its own average."""

    average: float
    weights: Floats
    losses: Floats
    constant_loss: float
    log_evidence: float  # the log Bayes factor of the blends against a constant


def stack(comparison: Comparison, candidates: Sequence[Candidate]) -> Stack:
    residuals, weight = comparison.residuals, comparison.weight
    departures = np.column_stack([_centred(candidate.held_out, comparison) for candidate in candidates])
    # What a constant would explain is taken out of both sides.
    lever = residuals.treatment
    mean_of = weight * lever / (weight @ lever**2)
    target = residuals.outcome - lever * (mean_of @ residuals.outcome)
    columns = lever[:, None] * (departures - mean_of * lever @ departures)
    gram, totals = columns.T @ (weight[:, None] * columns), (weight * target) @ columns
    dispersion = comparison.rows.noise(weight * lever * target) / (weight @ lever**2) or math.inf
    priors = np.array([candidate.prior for candidate in candidates])
    odds = float(np.clip(_ROWS_AT_EVEN_ODDS / (4 * lever @ lever), _LOWEST_ODDS, _HIGHEST_ODDS))
    weights, log_evidence = weigh(gram / dispersion, totals / dispersion, priors, odds)
    constant_loss = float(weight @ target**2 / weight.sum())
    losses = constant_loss + (np.diag(gram) - 2 * totals) / weight.sum()
    return Stack(residuals.less(departures @ weights).constant_uplift(), weights, losses, constant_loss, log_evidence)


def weigh(gram: Floats, totals: Floats, priors: Floats, odds_of_varying: float) -> tuple[Floats, float]:
    """The posterior mean of w, where the log likelihood is w @ totals - w @ gram @ w / 2, and the log Bayes factor.

    Shares are drawn from a sparse Dirichlet prior. Their total, with its normal prior, is integrated exactly.
    """
    shares = np.random.default_rng(0).dirichlet(_CONCENTRATION * priors / priors.sum(), _N_BLENDS)
    prior_precision = _TOTAL_DEVIATION**-2
    precision = np.maximum(np.einsum("ij,ij->i", shares @ gram, shares), 0.0) + prior_precision
    pull = shares @ totals + prior_precision * _TOTAL_MEAN
    total = np.maximum(pull / precision, 0.0)
    evidence = (total * pull - prior_precision * _TOTAL_MEAN**2 - np.log(precision / prior_precision)) / 2
    log_evidence = float(logsumexp(evidence)) - math.log(_N_BLENDS)
    weights = expit(log_evidence + math.log(odds_of_varying)) * (softmax(evidence) * total) @ shares
    # A candidate that is itself all but constant keeps its prior weight, which would mean nothing.
    return _without_small(weights * (np.diag(gram) > _SMALLEST_VARIATION)), log_evidence


def _without_small(weights: Floats) -> Floats:
    """Slight shares would lengthen the formula and hardly change it. A faint blend is kept, since it still ranks."""
    total = weights.sum()
    if total < _SMALLEST_TOTAL:
        return np.zeros_like(weights)
    kept = np.where(weights >= _SMALLEST_SHARE * total, weights, 0.0)
    return np.asarray(kept * (total / kept.sum()))


def _centred(held_out: Floats, comparison: Comparison) -> Floats:
    """Within folds, since a fit's level is low just where the fold that it left out is high."""
    fold, weight = comparison.rows.fold, comparison.residuals.weight
    means = np.bincount(fold, weight * held_out) / np.maximum(np.bincount(fold, weight), 1e-300)
    return np.asarray(held_out - means[fold])
