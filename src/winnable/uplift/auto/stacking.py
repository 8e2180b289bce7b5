"""Weights for the candidates from their held-out R-loss (R-stacking: Nie and Wager, 2021).

The weights that minimize that loss are very noisy, so these are a posterior mean. Beforehand it is quite likely
that uplift is the same for all. Otherwise a few candidates share a total weight of about 1.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import expit, logsumexp, softmax

from winnable.arrays import Floats
from winnable.uplift.auto.candidates import Candidate
from winnable.uplift.auto.comparison import Comparison

# The odds of varying are even at this many rows. Fewer could not show even a large variation, and more would.
_ROWS_AT_EVEN_ODDS = 2_000
_LOWEST_ODDS, _HIGHEST_ODDS = 0.2, 3.0
# Of the Dirichlet prior on the shares. It is small, so that two or three candidates hold most of the weight.
_CONCENTRATION = 1.5
# The candidates are shrunk already, so their weights should total about 1. On few rows they are a little too timid.
_TOTAL_DEVIATION, _TOTAL_EXCESS = 0.15, 0.2
_N_BLENDS = 20_000
# The prior probability that another treatment is best served by the same blend.
_ALIKE = 0.7
# Slighter shares would lengthen the formula and hardly change it. A faint blend is kept, since it still ranks.
_SMALLEST_SHARE, _SMALLEST_TOTAL = 0.025, 0.002
_SMALLEST_VARIATION = 0.05  # in squared standard errors of the average


@dataclass(frozen=True, eq=False)
class Stack:
    """One treatment's uplift is its average + the weighted sum of the candidates, each less its own average."""

    weights: Floats
    losses: Floats
    constant_loss: float
    log_evidence: float  # the log Bayes factor of the blends against a constant


@dataclass(frozen=True, eq=False)
class Likelihood:
    """The log likelihood of the weights w is w @ totals - w @ gram @ w / 2."""

    gram: Floats
    totals: Floats
    n_rows: float  # that two equal arms would need to be as informative
    constant_loss: float = 0.0
    loss_unit: float = 1.0

    @classmethod
    def of(cls, comparison: Comparison, effects: Sequence[Floats]) -> "Likelihood":
        weight, target, arms = comparison.weight, comparison.target, comparison.arm_residuals
        columns = np.column_stack([comparison.explained_by(effect) for effect in effects])
        # What constant effects would explain is taken out of both sides.
        columns -= arms @ comparison.regress(columns)
        gram, totals = columns.T @ (weight[:, None] * columns), (weight * target) @ columns
        noise = sum(comparison.rows.noise(weight * target * column) for column in arms.T)
        dispersion = noise / np.sum(weight @ arms**2) or math.inf
        loss_unit = dispersion / weight.sum() if noise else 0.0
        return cls(
            gram / dispersion,
            totals / dispersion,
            comparison.balanced_rows,
            float(weight @ target**2 / weight.sum()),
            loss_unit,
        )


def stack(comparison: Comparison, candidates: Sequence[Candidate], together: bool) -> list[Stack]:
    """By treatment. With `together`, as for doses, all treatments get the same weights."""
    priors, effects = np.array([one.prior for one in candidates]), [one.held_out for one in candidates]
    if together:
        return weigh([Likelihood.of(comparison, effects)], priors) * comparison.n_treatments
    pairs = (comparison.pair(index + 1) for index in range(comparison.n_treatments))
    likelihoods = [
        Likelihood.of(pair, [effect[kept, index, None] for effect in effects])
        for index, (kept, pair) in enumerate(pairs)
    ]
    return weigh(likelihoods, priors)


def weigh(likelihoods: Sequence[Likelihood], priors: Floats) -> list[Stack]:
    """Shares are drawn from a sparse Dirichlet prior. Their total, with its normal prior, is integrated exactly.

    The evidence of the other treatments tilts each one's prior towards the blends that serve them.
    """
    shares = np.random.default_rng(0).dirichlet(_CONCENTRATION * priors / priors.sum(), _N_BLENDS)
    prior_precision = _TOTAL_DEVIATION**-2
    quadratic = np.array([np.einsum("ij,ij->i", shares @ one.gram, shares) for one in likelihoods])
    precision = np.maximum(quadratic, 0.0) + prior_precision
    fewness = np.array([[_ROWS_AT_EVEN_ODDS / one.n_rows] for one in likelihoods])
    prior_total, odds = 1 + _TOTAL_EXCESS * fewness / (1 + fewness), np.clip(fewness[:, 0], _LOWEST_ODDS, _HIGHEST_ODDS)
    pull = np.array([shares @ one.totals for one in likelihoods]) + prior_precision * prior_total
    totals = np.maximum(pull / precision, 0.0)
    evidence = (totals * pull - prior_precision * prior_total**2 - np.log(precision / prior_precision)) / 2
    # Treatments share the control's noise, so together they count for no more than a few independent ones.
    votes = np.log(_ALIKE * _N_BLENDS * softmax(evidence, axis=1) + 1 - _ALIKE) / len(likelihoods) ** 0.5
    stacks = []
    for likelihood, own, vote, total, own_odds in zip(likelihoods, evidence, votes, totals, odds, strict=True):
        log_prior = votes.sum(axis=0) - vote
        log_evidence = float(logsumexp(own + log_prior) - logsumexp(log_prior))
        varies = expit(log_evidence + math.log(own_odds))
        weights, variation = varies * (softmax(own + log_prior) * total) @ shares, np.diag(likelihood.gram)
        # A candidate that is itself all but constant keeps its prior weight, which would mean nothing.
        weights = _without_small(weights * (variation > _SMALLEST_VARIATION))
        losses = likelihood.constant_loss + (variation - 2 * likelihood.totals) * likelihood.loss_unit
        stacks.append(Stack(weights, losses, likelihood.constant_loss, log_evidence))
    return stacks


def _without_small(weights: Floats) -> Floats:
    total = weights.sum()
    if total < _SMALLEST_TOTAL:
        return np.zeros_like(weights)
    kept = np.where(weights >= _SMALLEST_SHARE * total, weights, 0.0)
    return np.asarray(kept * (total / kept.sum()))
