"""A Bayesian sum of products, sampled by Markov chain Monte Carlo.

The model is target = the sum over terms of coefficient * multiplier * (a product of up to three factors). A factor
is a step, a line or a smooth curve in one feature, or a random effect for each level of a category. Like Bayesian
additive regression trees (Chipman, George and McCulloch, 2010) it averages over many small models, and like Bayesian
MARS (Denison, Mallick and Smith, 1998) its terms may be smooth.
Features that are in use become likelier (Linero, 2018).

Every chain sees all the rows. The model is the mean of their draws, written as trees. What it would have said of a row
without seeing it comes from reweighting the draws (importance-sampled leave-one-out; Gelfand, Dey and Chang, 1992).
"""

import math
from dataclasses import dataclass

import numpy as np
from scipy.special import expit, ndtri

from winnable.arrays import Array, Floats, Integers
from winnable.engine.binning import MAX_BINS, Binned
from winnable.engine.boosting import Boosting, BoostingRun
from winnable.engine.losses import Objective
from winnable.formula import Sum
from winnable.nuisance.regression.additive import tables_as_trees
from winnable.nuisance.regression.gibbs import Chain, ChainData, Dictionary, Terms
from winnable.nuisance.regression.moves import EMPTY
from winnable.nuisance.regression.rows import FULL_FIT, FoldedRows, highest
from winnable.nuisance.regression.shapes import Shapes
from winnable.parameters import child_seeds
from winnable.threads import map_in_threads, row_blocks

# A term needs this many rows for each unit of the noise's kurtosis, or a few large outcomes could pass for it.
_ROWS_A_KURTOSIS, _LARGEST_SUPPORT_ASKED = 4.0, 0.1
# A chain could not visit more features often enough.
_MOST_FEATURES = 150
_N_CURVES = 22
_N_CHAINS = 4
# Reweighting needs a pass over the rows for each draw.
_DRAWS_REWEIGHTED = 64
# No draw counts for more than e to this power times another, which keeps the weights finite.
_LARGEST_LOG_WEIGHT = 30.0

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
    data: ChainData
    target: Floats
    draws: list[Terms]
    standard_errors: Floats  # of each function's mean, with a sign. They are the units of its coefficients

    def held_out(self) -> Floats:
        """Each row's posterior mean without that row, or without its unit, as (rows, multipliers)."""
        data, unit, first_loss = self.data, self.rows.unit, None
        totals, weights = np.zeros(data.multipliers.shape), np.zeros(len(self.rows))
        for draw in self.draws[:: -(-len(self.draws) // _DRAWS_REWEIGHTED)]:
            used, output = np.unique(draw.multiplier, return_inverse=True)
            values = draw.total(data.codes, output, len(used))
            loss = (self.target - np.einsum("ij,ij->j", values, data.multipliers[used])) ** 2 / 2
            loss = loss if unit is None else np.bincount(unit, loss)[unit]
            first_loss = loss if first_loss is None else first_loss
            weight = np.exp(np.clip(loss - first_loss, -_LARGEST_LOG_WEIGHT, _LARGEST_LOG_WEIGHT))
            totals[used] += values * weight
            weights += weight
        return np.asarray((totals / weights).T * self.standard_errors)

    def variance(self, positions: Integers, loadings: Floats) -> Floats:
        """The posterior variance of functions @ loadings at some rows, as (rows, outputs)."""
        codes, scaled = self.data.codes.take(positions, axis=1), loadings.T * self.standard_errors
        total, squares = np.zeros((2, len(scaled), len(positions)))
        for draw in self.draws:
            used, output = np.unique(draw.multiplier, return_inverse=True)
            values = scaled[:, used] @ draw.total(codes, output, len(used))
            total += values / len(self.draws)
            squares += values**2 / len(self.draws)
        return np.asarray(np.maximum(squares - total**2, 0.0).T)

    def models(self) -> list[Sum]:
        """Each function's posterior mean, as trees."""
        terms = Terms.joined(self.draws)
        terms.coefficient[:] /= len(self.draws)
        alone, X_binned = terms.order == 1, _spread_out(self.rows.binned.X_binned)
        models = []
        for index, error in enumerate(self.standard_errors):
            own = terms.multiplier == index
            interactions = self._distilled(terms.take(own & ~alone), X_binned)
            models.append((self._main_effects(terms.take(own & alone)) + interactions) * error)
        return models

    def _main_effects(self, terms: Terms) -> Sum:
        """Curves are written out for every bin, more finely than the chains saw them."""
        place = np.arange(len(terms.feature)), terms.feature.argmax(axis=1)
        position, function, by_bin = terms.feature[place], terms.function[place], {}
        n_curves = self.dictionary.curves.shape[1]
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
        target = terms.total(_codes_of(self.dictionary, X_binned, self.features), np.zeros_like(terms.multiplier), 1)[0]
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
) -> Products | None:
    """None where no feature varies. The target must already be free of each multiplier's constant effect.

    `precision` is 1 over the variance of each row's noise, `multipliers` is (rows, multipliers), and `priors` has the
    pseudo-count of terms with each multiplier.
    """
    root = np.sqrt(precision)
    # With these signs, swapping the arms or negating the outcome leaves every random draw as it was.
    outcome_sign, signs = np.copysign(1.0, target[0]), np.copysign(1.0, multipliers[0])
    standard_errors = signs / np.sqrt(precision @ multipliers**2 + 1e-300)
    # In these units the noise has variance 1, and so has the estimate of a constant.
    residual = target * root * outcome_sign
    scaled = np.ascontiguousarray((multipliers * root[:, None] * standard_errors).T)
    scores = rows.marginal_scores(scaled[0], rows.kept_in(np.ones(len(rows))), rows.kept_in(residual))[FULL_FIT]
    varying = np.flatnonzero(rows.shapes.varies)
    if not len(varying):
        return None
    features = varying[highest(scores[None, varying], min(2 * rows.most_terms, _MOST_FEATURES))[0]]
    dictionary = _dictionary([rows.shapes[feature] for feature in features], len(rows))
    codes, gradients = _codes_of(dictionary, rows.binned.X_binned, features), scaled[0] * residual
    pair_scores, squares = _pair_scores(dictionary, codes, gradients), gradients**2
    smallest = min(_ROWS_A_KURTOSIS * float(squares @ squares / (squares.sum() ** 2 + 1e-300)), _LARGEST_SUPPORT_ASKED)
    data = ChainData(codes, scaled, 1 / len(varying), priors, smallest)

    def sample(chain_seed: int) -> list[Terms]:
        return Chain(dictionary, data, residual, chain_seed).run(scores[features], pair_scores)

    draws = [draw for chain in map_in_threads(sample, child_seeds(seed, _N_CHAINS), n_jobs) for draw in chain]
    return Products(rows, features, dictionary, data, residual, draws, standard_errors * outcome_sign)


def _dictionary(features: list[Shapes], n_rows: int) -> Dictionary:
    # More rows can place a step more finely.
    most_codes = int(np.clip(math.sqrt(n_rows) * 0.7, 20, 128))
    code_of_bin = np.array([_merged_bins(shapes, most_codes) for shapes in features])
    n_codes = code_of_bin.max(axis=1).astype(np.int64) + 1
    curves = np.zeros((len(features), _N_CURVES, n_codes.max()))
    for shapes, codes, own in zip(features, code_of_bin, curves, strict=True):
        if shapes.means is not None:
            member = np.eye(own.shape[1])[codes[: len(shapes.counts)]] * (shapes.counts[:, None] + 1e-9)
            own[:] = _curves_of(shapes).T @ member / (member.sum(axis=0) + 1e-300)
    return Dictionary(code_of_bin, n_codes, np.array([shapes.means is None for shapes in features]), curves)


def _merged_bins(shapes: Shapes, most_codes: int) -> Array:
    """Each bin's code. Missing values keep code 0, and a category's levels stay apart."""
    codes = np.arange(len(shapes.counts))
    if shapes.means is not None and len(codes) > most_codes:
        # Mostly by rank, and partly by value so that long tails keep some detail.
        position = 0.7 * shapes.rank + 0.3 * (shapes.line - shapes.line.min()) / np.ptp(shapes.line)
        codes[1:] = 1 + np.unique((position * most_codes).astype(int), return_inverse=True)[1]
    return np.pad(codes, (0, MAX_BINS - len(codes))).astype(np.uint8)


def _curves_of(shapes: Shapes) -> Floats:
    """As (bins, functions), with the two lines first. A missing value gets each function's mean.

    Each varies about as much as a step at the median does, so that one prior suits them all.
    """
    line, rank = shapes.line, shapes.rank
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


def _pair_scores(dictionary: Dictionary, codes: Array, gradients: Floats) -> Floats:
    """Two numbers may matter only together, which shows in the score test of their product."""
    totals, variances = np.zeros((2, len(codes), len(codes)))
    for block in row_blocks(len(gradients), 4_096):
        values = np.take_along_axis(dictionary.curves[:, 1], codes[:, block], axis=1)
        weighted = values * gradients[block]
        totals += weighted @ values.T
        variances += weighted**2 @ (values**2).T
    return np.triu(totals**2 / np.maximum(variances, 1e-12), 1)


def _spread_out(X_binned: Array) -> Array:
    """Rows to fit the stand-in trees on. Few rows are joined by blends of them, to fill the gaps between them."""
    rng, n_rows = np.random.default_rng(0), len(X_binned)
    wanted = min(_DISTILLING_ROWS, 6 * n_rows)
    if n_rows >= wanted:
        return X_binned[np.sort(rng.choice(n_rows, wanted, replace=False))]
    first, second = X_binned[rng.integers(n_rows, size=(2, wanted - n_rows))]
    from_first = rng.integers(2, size=first.shape, dtype=bool)
    return np.vstack([X_binned, first * from_first + second * ~from_first])
