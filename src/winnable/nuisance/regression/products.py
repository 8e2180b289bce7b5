"""A Bayesian sum of products, sampled by Markov chain Monte Carlo.

The model is target = the sum over terms of coefficient * multiplier * (a product of up to three factors). A factor
is a step, a line or a smooth curve in one feature, or a random effect for each level of a category. Like Bayesian
additive regression trees (Chipman, George and McCulloch, 2010) it averages over many small models, and like Bayesian
MARS (Denison, Mallick and Smith, 1998) its terms may be smooth.
Features that are in use become likelier (Linero, 2018).

Each fold has one chain, which leaves it out, and two more may run on all rows. The model is the mean of their
draws, written as trees.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy.special import expit, ndtri

from winnable.arrays import Array, Floats, Integers
from winnable.engine.binning import MAX_BINS, Binned
from winnable.engine.boosting import Boosting, BoostingRun
from winnable.engine.losses import Objective
from winnable.formula import Sum
from winnable.nuisance.regression.additive import tables_as_trees
from winnable.nuisance.regression.gibbs import EMPTY, Chain, ChainData, Dictionary, Terms
from winnable.nuisance.regression.rows import FULL_FIT, N_FITS, N_FOLDS, FoldedRows, highest
from winnable.nuisance.regression.shapes import LINE, Shapes
from winnable.parameters import child_seeds
from winnable.threads import map_in_threads, row_blocks

# A term needs this many rows for each unit of the noise's kurtosis, or a few large outcomes could pass for it.
_ROWS_A_KURTOSIS, _LARGEST_SUPPORT_ASKED = 4.0, 0.1
# A chain could not visit more features often enough.
_MOST_FEATURES = 150
_N_CURVES = 22
# Near the limit of detection the last fifth of the rows matters much, so the chains on all rows count for most.
_FULL_CHAINS, _FULL_SHARE = 2, 0.7
# They are run only if the others found this much variation, in squared standard errors.
_WORTH_ALL_ROWS = 2.0
# On more rows chains are short, and two more add cost but no accuracy.
_MOST_ROWS_FOR_FULL_CHAINS = 40_000
# From each chain. Together they give a variance to about 15%, and trees then smooth it.
_DRAWS_FOR_VARIANCE = 24

# Trees stand in for the products once they miss less than this many squared standard errors, or this share.
_TOLERANCE, _RELATIVE_TOLERANCE = 0.1, 0.002
_DISTILLING = Boosting(0.6, max_rounds=60, max_depth=5, min_rows_leaf=4, ridge_rows=1.0, row_share=1.0)
_DISTILLING_ROWS = 12_000
# The precision by which a main effect's tree is pruned. It is below 1, since the draws leave small wiggles.
_COARSENESS = 0.25


@dataclass(frozen=True, eq=False)
class Products:
    """The chains' draws of one function of the features for each multiplier."""

    rows: FoldedRows
    features: Integers  # those in the dictionary
    dictionary: Dictionary
    draws: dict[int, list[Terms]]  # by fold
    sample_all_rows: Callable[[], list[list[Terms]]]
    standard_errors: Floats  # of each function's mean, with a sign. They are the units of its coefficients

    def held_out(self) -> Floats:
        """Each row's posterior mean in the chain that left it out, as (rows, multipliers)."""
        scores = np.zeros((len(self.rows), len(self.standard_errors)))
        for fold, draws in self.draws.items():
            _, left_out = self.rows.split(fold)
            terms, codes = Terms.joined(draws), self._codes(self.rows.binned.take(left_out).X_binned)
            scores[left_out] = terms.total(codes, terms.multiplier, scores.shape[1]).T / len(draws)
        return scores * self.standard_errors

    def variance(self, positions: Integers, loadings: Floats) -> Floats:
        """The posterior variance of functions @ loadings at some rows, as (rows, outputs)."""
        codes, scaled = self._codes(self.rows.binned.take(positions).X_binned), loadings.T * self.standard_errors
        chosen = [draw for draws in self.draws.values() for draw in draws[:: -(-len(draws) // _DRAWS_FOR_VARIANCE)]]
        total, squares = np.zeros((2, len(scaled), len(positions)))
        for draw in chosen:
            used, output = np.unique(draw.multiplier, return_inverse=True)
            values = scaled[:, used] @ draw.total(codes, output, len(used))
            total += values / len(chosen)
            squares += values**2 / len(chosen)
        return np.asarray(np.maximum(squares - total**2, 0.0).T)

    def models(self) -> list[Sum]:
        """Each function's posterior mean over all the chains, as trees."""
        groups = [(list(self.draws.values()), 1.0)]
        variation = np.sum(np.var(self.held_out() / self.standard_errors, axis=0))
        if variation > _WORTH_ALL_ROWS and len(self.rows) <= _MOST_ROWS_FOR_FULL_CHAINS:
            groups = [(groups[0][0], 1 - _FULL_SHARE), (self.sample_all_rows(), _FULL_SHARE)]
        share = [
            draw._replace(coefficient=draw.coefficient * weight / (len(draws) * len(chains)))
            for chains, weight in groups
            for draws in chains
            for draw in draws
        ]
        terms = Terms.joined(share)
        alone, X_binned = terms.order == 1, _spread_out(self.rows.binned.X_binned)
        models = []
        for index, error in enumerate(self.standard_errors):
            own = terms.multiplier == index
            interactions = self._distilled(terms.take(own & ~alone), X_binned)
            models.append((self._main_effects(terms.take(own & alone)) + interactions) * error)
        return models

    def _codes(self, X_binned: Array) -> Array:
        return _codes_of(self.dictionary, X_binned, self.features)

    def _main_effects(self, terms: Terms) -> Sum:
        """Curves are written out for every bin, more finely than the chains saw them."""
        place = np.arange(len(terms.feature)), terms.feature.argmax(axis=1)
        position, function, by_bin = terms.feature[place], terms.function[place], {}
        n_curves = self.dictionary.curves.shape[2]
        for index in np.unique(position).tolist():
            shapes, own = self.rows.shapes[self.features[index]], position == index
            stepped, smooth = own & (function >= n_curves), own & (function < n_curves)
            by_code = terms.coefficient[stepped] @ terms.values[place][stepped]
            table = by_code[self.dictionary.code_of_bin[index, : len(shapes.counts)]]
            if smooth.any():
                table += _curves_of(shapes) @ np.bincount(function[smooth], terms.coefficient[smooth], n_curves)
            by_bin[int(self.features[index])] = table
        return Sum.of(tables_as_trees(self.rows, by_bin, -float(terms.coefficient @ terms.mean), _COARSENESS))

    def _distilled(self, terms: Terms, X_binned: Array) -> Sum:
        """Boosted trees that are fitted to the terms' own values, which have no noise."""
        if not len(terms.feature):
            return Sum()
        target = terms.total(self._codes(X_binned), np.zeros_like(terms.multiplier), 1)[0]
        tolerance = max(_TOLERANCE, _RELATIVE_TOLERANCE * target.var())
        if target.var() < 3 * tolerance:
            return Sum(bias=float(target.mean()))
        binned, everyone = Binned(self.rows.binned.binner, X_binned), np.arange(len(target), dtype=np.uint32)
        used = self.features[np.unique(terms.feature[terms.feature != EMPTY])]
        train, checked = everyone[everyone % 8 > 0], everyone[::8].copy()
        run = BoostingRun(binned, Objective.of("squared", target), _DISTILLING, train, checked, 0, features=used)
        while len(run.trees) < _DISTILLING.max_rounds and 2 * run.losses[-1] > tolerance * len(checked):
            run.advance(1)
        return Sum.of(run.model(len(run.trees)))


def fit_products(
    rows: FoldedRows,
    target: Floats,
    precision: Floats,
    multipliers: Floats,
    priors: Floats,
    seed: int,
    n_jobs: int | None,
    is_brief: bool = False,
) -> Products | None:
    """None where no feature varies. The target must already be free of each multiplier's constant effect.

    `precision` is 1 over the variance of each row's noise, `multipliers` is (rows, multipliers), and `priors` has the
    pseudo-count of terms with each multiplier. Several multipliers get longer chains, unless `is_brief`.
    """
    effort = 1.0 if is_brief else min(len(priors), 4) ** 0.5
    root = np.sqrt(precision)
    # With these signs, swapping the arms or negating the outcome leaves every random draw as it was.
    outcome_sign, signs = np.copysign(1.0, target[0]), np.copysign(1.0, multipliers[0])
    standard_errors = signs / np.sqrt(precision @ multipliers**2 + 1e-300)
    # In these units the noise has variance 1, and so has the estimate of a constant.
    residual = target * root * outcome_sign
    scaled = np.ascontiguousarray((multipliers * root[:, None] * standard_errors).T)
    scores = rows.marginal_scores(scaled[0], rows.kept_in(np.ones(len(rows))), rows.kept_in(residual))
    varies = np.array([shapes.varies for shapes in rows.shapes])
    admitted = highest(np.where(varies, scores, -np.inf), min(2 * rows.most_terms, _MOST_FEATURES)) & varies
    if not admitted.any():
        return None
    features = np.flatnonzero(admitted.any(axis=0))
    dictionary = _dictionary([rows.shapes[feature] for feature in features], len(rows))
    codes, seeds = _codes_of(dictionary, rows.binned.X_binned, features), child_seeds(seed, N_FOLDS + _FULL_CHAINS)
    pair_scores = _pair_scores(dictionary, codes, scaled[0] * residual, rows.fold)
    squares = (scaled[0] * residual) ** 2
    smallest = min(_ROWS_A_KURTOSIS * float(squares @ squares / (squares.sum() ** 2 + 1e-300)), _LARGEST_SUPPORT_ASKED)

    def sample(index: int) -> list[Terms]:
        fold = min(index, FULL_FIT)
        train, _ = rows.split(fold)
        own = admitted[fold, features]
        feature_prior = own / np.float64(varies.sum())
        data = ChainData(
            codes.take(train, axis=1), scaled.take(train, axis=1), residual[train], feature_prior, smallest
        )
        chain = Chain(dictionary, data, priors, seeds[index])
        return chain.run(scores[fold, features], pair_scores[fold] * np.outer(own, own), effort)

    folds = np.unique(rows.fold).tolist()
    draws = dict(zip(folds, map_in_threads(sample, folds, n_jobs), strict=True))
    sample_all_rows = partial(map_in_threads, sample, range(N_FOLDS, len(seeds)), n_jobs)
    return Products(rows, features, dictionary, draws, sample_all_rows, standard_errors * outcome_sign)


def _dictionary(features: list[Shapes], n_rows: int) -> Dictionary:
    # More rows can place a step more finely.
    most_codes = int(np.clip(math.sqrt(n_rows) * 0.7, 20, 128))
    code_of_bin = np.array([_merged_bins(shapes, most_codes) for shapes in features])
    n_codes = code_of_bin.max(axis=1).astype(np.int64) + 1
    curves = np.zeros((len(features), n_codes.max(), _N_CURVES))
    for shapes, codes, own in zip(features, code_of_bin, curves, strict=True):
        if shapes.means is not None:
            member = np.eye(len(own))[codes[: len(shapes.counts)]] * (shapes.counts[:, None] + 1e-9)
            own[:] = member.T @ _curves_of(shapes) / (member.sum(axis=0)[:, None] + 1e-300)
    return Dictionary(code_of_bin, n_codes, np.array([shapes.means is None for shapes in features]), curves)


def _line_and_rank(shapes: Shapes) -> tuple[Floats, Floats]:
    share = shapes.counts[1:] / shapes.counts[1:].sum()
    return shapes.bases[LINE][:, 0], np.clip(np.cumsum(share) - share / 2, 1e-6, 1 - 1e-6)


def _merged_bins(shapes: Shapes, most_codes: int) -> Array:
    """Each bin's code. Missing values keep code 0, and a category's levels stay apart."""
    codes = np.arange(len(shapes.counts))
    if shapes.means is not None and len(codes) > most_codes:
        # Mostly by rank, and partly by value so that long tails keep some detail.
        line, rank = _line_and_rank(shapes)
        position = 0.7 * rank + 0.3 * (line - line.min()) / np.ptp(line)
        codes[1:] = 1 + np.unique((position * most_codes).astype(int), return_inverse=True)[1]
    return np.pad(codes, (0, MAX_BINS - len(codes))).astype(np.uint8)


def _curves_of(shapes: Shapes) -> Floats:
    """As (bins, functions), with the two lines first. A missing value gets each function's mean.

    Each varies about as much as a step at the median does, so that one prior suits them all.
    """
    line, rank = _line_and_rank(shapes)
    score = np.clip(ndtri(rank), -3.5, 3.5)
    sides = [side * (score - knot) for knot in (-0.7, 0.0, 0.7) for side in (1, -1)]
    hinges, sigmoids = [0.8 * np.maximum(x, 0) for x in sides], [1.3 * expit(3 * x) for x in sides]
    odd = [0.65 * np.tanh(1.5 * score), 0.7 * np.sin(1.5 * score), np.sign(score) / 2, 1.5 * rank, 1.5 * (1 - rank)]
    even = [0.8 * np.abs(score), (score**2 - 1) / 2.8, 1.4 * np.exp(-(score**2))]
    curves = np.column_stack([line / 2, score / 2, *hinges, *sigmoids, *odd, *even])
    return np.vstack([np.average(curves, axis=0, weights=shapes.counts[1:]), curves])


def _codes_of(dictionary: Dictionary, X_binned: Array, features: Integers) -> Array:
    """As (features, rows), since a move reads only a few features."""
    return np.array([own.take(X_binned[:, f]) for own, f in zip(dictionary.code_of_bin, features, strict=True)])


def _pair_scores(dictionary: Dictionary, codes: Array, gradients: Floats, fold: Integers) -> Floats:
    """Two numbers may matter only together, which shows in the score test of their product. As (fits, pairs...)."""
    totals, variances = np.zeros((2, N_FITS, len(codes), len(codes)))
    for index in range(N_FOLDS):
        members = np.flatnonzero(fold == index)
        for block in row_blocks(len(members), 4_096):
            values = np.take_along_axis(dictionary.curves[:, :, 1], codes[:, members[block]], axis=1)
            weighted = values * gradients[members[block]]
            totals[index] += weighted @ values.T
            variances[index] += weighted**2 @ (values**2).T
    return np.triu((totals.sum(axis=0) - totals) ** 2 / np.maximum(variances.sum(axis=0) - variances, 1e-12), 1)


def _spread_out(X_binned: Array) -> Array:
    """Rows to fit the stand-in trees on. Few rows are joined by blends of them, to fill the gaps between them."""
    rng, n_rows = np.random.default_rng(0), len(X_binned)
    wanted = min(_DISTILLING_ROWS, 6 * n_rows)
    if n_rows >= wanted:
        return X_binned[np.sort(rng.choice(n_rows, wanted, replace=False))]
    first, second = X_binned[rng.integers(n_rows, size=(2, wanted - n_rows))]
    return np.vstack([X_binned, np.where(rng.integers(2, size=first.shape, dtype=bool), first, second)])
