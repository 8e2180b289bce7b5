"""From an experiment to each treatment's blend of candidates, and what is said about it.

The weights that minimize the held-out loss are very noisy, so these are a posterior mean. Beforehand it is quite likely
that uplift is the same for all. Otherwise a few candidates share a total weight of about 1.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy.special import expit, logsumexp, softmax

from winnable import progress
from winnable.arrays import Floats, Label
from winnable.data.experiment import Experiment
from winnable.engine.binning import Binner
from winnable.engine.boosting import Boosting
from winnable.formula import Sum, write_formula
from winnable.nuisance.outcome_model import OutcomeModel, treatments_as_they_appear
from winnable.nuisance.regression.boosted import rows_in_leaf
from winnable.nuisance.regression.rows import FoldedRows
from winnable.parameters import child_seeds
from winnable.threads import map_in_threads, row_blocks
from winnable.uplift.auto.candidates import Candidate, fit_candidates
from winnable.uplift.auto.comparison import Comparison, precision_of, relative_variance
from winnable.uplift.auto.intervals import error_models, error_variance
from winnable.uplift.auto.pooling import Pooling

# The odds of varying are even at this many rows. Fewer could not show even a large variation, and more would.
_ROWS_AT_EVEN_ODDS = 600
_LOWEST_ODDS, _HIGHEST_ODDS = 0.15, 1.5
# Of the Dirichlet prior on the shares. It is small, so that two or three candidates hold most of the weight.
_CONCENTRATION = 1.0
# The candidates are shrunk already, so their weights should total about 1.
_TOTAL_DEVIATION = 0.15
_N_BLENDS = 20_000
# The prior probability that another treatment is best served by the same blend.
_ALIKE = 0.7
# Slighter shares would lengthen the formula and hardly change it. A faint blend is kept, since it still ranks.
_SMALLEST_SHARE, _SMALLEST_TOTAL = 0.025, 0.002
_SMALLEST_VARIATION = 0.05  # in squared standard errors of the average
CANDIDATE_COLUMNS = ["treatment", "candidate", "held_out_loss", "weight"]
_MOST_NAMED = 3
# A Bayes factor of 20 is "strong" on the scale of Kass and Raftery (1995).
_CLEAR_EVIDENCE = math.log(20)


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
    noise: Floats  # the sandwich covariance of the totals, which would be `gram` if rows were as noisy as supposed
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
        columns *= (weight * target / dispersion)[:, None]
        if (unit := comparison.rows.unit) is not None:
            columns = np.column_stack([np.bincount(unit, column) for column in columns.T])
        return cls(
            gram / dispersion,
            totals / dispersion,
            columns.T @ columns,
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
    n_rows = np.array([one.n_rows for one in likelihoods])
    odds = np.clip((_ROWS_AT_EVEN_ODDS / n_rows) ** 1.5, _LOWEST_ODDS, _HIGHEST_ODDS)
    pull = np.array([shares @ one.totals for one in likelihoods]) + prior_precision
    totals = np.maximum(pull / precision, 0.0)
    evidence = (totals * pull - prior_precision - np.log(precision / prior_precision)) / 2
    # Treatments share the control's noise, so together they count for no more than a few independent ones.
    votes = np.log(_ALIKE * _N_BLENDS * softmax(evidence, axis=1) + 1 - _ALIKE) / len(likelihoods) ** 0.5
    stacks = []
    for likelihood, own, vote, total, own_odds in zip(likelihoods, evidence, votes, totals, odds, strict=True):
        log_prior = votes.sum(axis=0) - vote
        blend, variation = (softmax(own + log_prior) * total) @ shares, np.diag(likelihood.gram)
        log_evidence = float(logsumexp(own + log_prior) - logsumexp(log_prior))
        # A blend that varies just where the outcome is wildest would otherwise be borne out by chance.
        excess = float(blend @ likelihood.noise @ blend / (blend @ likelihood.gram @ blend + 1e-300))
        log_evidence = min(log_evidence, log_evidence / max(excess, 1.0))
        weights = expit(log_evidence + math.log(own_odds)) * blend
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


@dataclass(frozen=True, eq=False)
class Blend:
    """Lists and arrays go by treatment, apart from `outcomes`, which goes by arm."""

    uplifts: list[Sum]
    standard_errors: list[Sum]
    outcomes: list[Sum]
    averages: Floats
    deviations: Floats  # of the predicted uplift, over the rows
    names: list[str]  # of the candidates
    stacks: list[Stack]
    binner: Binner

    def candidate_table(self, treatments: Sequence[Label]) -> pd.DataFrame:
        """Within each treatment, the heaviest first. The constant gets 1 less the other weights, or else 0."""
        rows = []
        for label, stacked in zip(treatments, self.stacks, strict=True):
            own = [("constant", stacked.constant_loss, max(1 - stacked.weights.sum(), 0.0))]
            own += zip(self.names, stacked.losses, stacked.weights, strict=True)
            rows += [(label, *row) for row in sorted(own, key=lambda row: (-row[2], row[1]))]
        return pd.DataFrame(rows, columns=CANDIDATE_COLUMNS)

    def reason(self, index: int, treatment: Label) -> str:
        stacked, opening = self.stacks[index], f"For {treatment!r}, uplift averages {self.averages[index]:+.3g}."
        if not stacked.weights.any():
            return f"{opening} No candidate clearly beat a constant on held-out rows, so everyone gets that score."
        spread = f"a standard deviation of {self.deviations[index]:.2g}"
        if stacked.log_evidence < _CLEAR_EVIDENCE:
            return (
                f"{opening} No candidate clearly beat a constant on held-out rows, so scores are held near that "
                f"average, with {spread}, and their differences may be noise."
            )
        heaviest = sorted(zip(stacked.weights, self.names, strict=True), reverse=True)[:_MOST_NAMED]
        named = "; ".join(f"{name} ({weight:.2f})" for weight, name in heaviest if weight)
        return (
            f"{opening} Scores vary around that with {spread}, since a blend beat a constant on held-out rows. "
            f"Most weight went to: {named}."
        )


def fit_blend(experiment: Experiment, seed: int, n_jobs: int | None) -> Blend:
    """Cross-fit the outcome, fit the candidates, weigh them, and measure the error of the result."""
    fold_seed, outcome_seed, effect_seed = child_seeds(seed, 3)
    with progress.task("Predicting outcomes"):
        rows = FoldedRows.of(experiment, fold_seed, n_jobs)
        outcomes = OutcomeModel.fit(experiment, rows, outcome_seed, n_jobs)
        precision = precision_of(relative_variance(experiment, rows, outcomes))
    plain = Comparison.in_outcome_units(experiment, rows, outcomes.held_out, precision)
    pooling = Pooling.of(experiment.arms, treatments_as_they_appear(experiment))

    candidates = [
        _centred(one, experiment, rows)
        for one in fit_candidates(experiment, plain, outcomes, pooling, effect_seed, n_jobs)
    ]
    stacks = stack(plain, candidates, together=pooling.doses is not None)
    weights = np.transpose([stacked.weights for stacked in stacks])
    held_out = np.asarray(sum(one.held_out * own for one, own in zip(candidates, weights, strict=True)))
    averages, covariance = pooling.averages(*_average_effects(replace(plain, weight=experiment.weights()), held_out))
    of_averages = np.diag(covariance)

    varying = _weighted_models(candidates, weights, n_jobs)
    means, deviations = _moments(varying, rows, experiment.weights(), n_jobs)
    return Blend(
        uplifts=[model + shift for model, shift in zip(varying, averages - means, strict=True)],
        standard_errors=error_models(
            rows, error_variance(candidates, weights, held_out, of_averages, plain.balanced_rows)
        ),
        outcomes=outcomes.means,
        averages=averages,
        deviations=deviations,
        names=[one.name for one in candidates],
        stacks=stacks,
        binner=rows.binned.binner,
    )


def _centred(candidate: Candidate, experiment: Experiment, rows: FoldedRows) -> Candidate:
    """Within folds, since a fit's level is low just where the fold that it left out is high."""
    weight, fold = experiment.weights(), rows.fold
    totals = np.column_stack([np.bincount(fold, weight * column) for column in candidate.held_out.T])
    means = totals / np.maximum(np.bincount(fold, weight), 1e-300)[:, None]
    candidate.held_out[:] -= means[fold]
    return candidate


def _average_effects(comparison: Comparison, departures: Floats) -> tuple[Floats, Floats]:
    """The constants that the departures leave to explain, and their sandwich covariance, clustered by unit."""
    left = comparison.outcome_residual - comparison.explained_by(departures)
    estimates, unit = comparison.regress(left), comparison.rows.unit
    residual = left - comparison.arm_residuals @ estimates
    influence = (comparison.weight * residual)[:, None] * comparison.arm_residuals @ comparison.inverse_gram
    if unit is not None:
        influence = np.column_stack([np.bincount(unit, column) for column in influence.T])
    n_independent = len(left) if unit is None else len(np.unique(unit))
    return estimates, influence.T @ influence * n_independent / max(n_independent - len(estimates) - 1, 1)


def _weighted_models(candidates: Sequence[Candidate], weights: Floats, n_jobs: int | None) -> list[Sum]:
    used = np.flatnonzero(weights.any(axis=1)).tolist()
    models = map_in_threads(lambda index: candidates[index].models(), used, n_jobs)
    return [
        sum((model[treatment] * weight for model, weight in zip(models, own[used], strict=True)), Sum())
        for treatment, own in enumerate(weights.T)
    ]


def _moments(models: list[Sum], rows: FoldedRows, weight: Floats, n_jobs: int | None) -> tuple[Floats, Floats]:
    """Each model's mean and standard deviation over the rows."""
    formula, blocks = write_formula(models), row_blocks(len(rows), 8_192)
    predicted = np.vstack(map_in_threads(lambda block: formula.predict(rows.features(block)), blocks, n_jobs))
    means = np.average(predicted, axis=0, weights=weight)
    return means, np.sqrt(np.average((predicted - means) ** 2, axis=0, weights=weight))


def effect_boosting(n_rows: int) -> Boosting:
    """Shallow trees with large leaves and a slow rate, since an effect is faint beside its noise."""
    leaf = rows_in_leaf(n_rows, 0.7)
    return Boosting(0.07, max_rounds=200, max_depth=3, min_rows_leaf=leaf, ridge_rows=20.0, row_share=0.5, patience=20)
