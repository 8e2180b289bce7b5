"""The analysis of variance that looks for interactions between direct and indirect predictors.

Model A has main effects, B adds interactions within the direct and within the indirect predictors, and C adds those
between the two groups. F = [(RSS_smaller - RSS_larger) / added rank] / [RSS_C / (n - rank C)].

F assumes equal variances, and spend is noisier for small customers. So the verdict rests on a robust test: the same
fall in RSS, against the mean and variance that it has when the smaller model's residuals take random signs (the wild
bootstrap, in closed form), as a scaled chi-square (Satterthwaite).
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats
from scipy.linalg import solve_triangular

from winnable.arrays import Booleans, Floats, Integers, sampled_rows
from winnable.errors import counted, quoted
from winnable.limits import MAX_ANOVA_TERMS
from winnable.storable import require, storable
from winnable.wallet.latent import gram
from winnable.wallet.latent.basis import Basis
from winnable.wallet.latent.sample import Sample
from winnable.wallet.latent.terms import with_constant
from winnable.wallet.latent.views import Roles

SIGNIFICANCE = 0.05
_MODELS = {"A": "main effects", "B": "within-group interactions", "C": "direct-by-indirect interactions"}
_LEAST_RESIDUAL_DF = 5
# Rows times terms squared. Past it the test runs on a random sample of rows, which keeps its error rate.
_WORK = 1.5e10


@storable("ViewAnova")
@dataclass(frozen=True)
class ViewAnova:
    """Models A, B and C for one view. `obstacle` says why they could not be compared, and then there are no figures.

    `robust` has the robust p-values of B and C.
    """

    view: str
    rows: int
    rss: tuple[float, ...] = ()
    rank: tuple[int, ...] = ()
    obstacle: str = ""
    sampled_from: int = 0
    robust: tuple[float, ...] = ()

    def __post_init__(self) -> None:
        require(len(self.rss) == len(self.rank) == (0 if self.obstacle else 3), "an ANOVA is malformed")

    def compare(self, model: int) -> tuple[float, float]:
        """F and its p-value for a model against the one before it, or NaN if it adds nothing."""
        if self.obstacle or not model or self.rank[model] == self.rank[model - 1]:
            return np.nan, np.nan
        added, residual_df = self.rank[model] - self.rank[model - 1], self.rows - self.rank[2]
        f = (self.rss[model - 1] - self.rss[model]) / added / (self.rss[2] / residual_df)
        return f, float(stats.f.sf(f, added, residual_df))

    def robust_p_value(self, model: int) -> float:
        """NaN where `compare` gives it, and in a model file that has only the classical test."""
        return self.robust[model - 1] if model and self.robust else np.nan


@storable("Anova")
@dataclass(frozen=True, repr=False)
class Anova:
    """`table` has a row for each view and model, and `verdict` says what it means."""

    views: tuple[ViewAnova, ...]

    @property
    def table(self) -> pd.DataFrame:
        rows = [
            (
                view.view,
                name,
                adds,
                view.rows,
                view.rank[at],
                np.diff([0, *view.rank])[at],
                view.rss[at],
                *view.compare(at),
                view.robust_p_value(at),
            )
            for view in self.views
            if not view.obstacle
            for at, (name, adds) in enumerate(_MODELS.items())
        ]
        return pd.DataFrame(
            rows,
            columns=["view", "model", "adds", "rows", "rank", "added_rank", "rss", "F", "p_value", "robust_p_value"],
        )

    @property
    def p_value(self) -> float:
        """Of the robust test of C against B, corrected for the number of views (Bonferroni), or NaN if untested."""
        return min(self._corrected(2).values(), default=np.nan)

    def _corrected(self, model: int) -> dict[str, float]:
        tests = {
            view.view: view.robust_p_value(model) if view.robust else view.compare(model)[1] for view in self.views
        }
        found = {view: p for view, p in tests.items() if not np.isnan(p)}
        return {view: min(p * len(found), 1.0) for view, p in found.items()}

    @property
    def verdict(self) -> str:
        sentences = [view.obstacle for view in self.views if view.obstacle]
        rejected, curved = ([view for view, p in self._corrected(at).items() if p < SIGNIFICANCE] for at in (2, 1))
        if rejected:
            sentences.append(
                f"The data speak against the model (p = {self.p_value:.2g}): in {quoted(rejected)}, the effect of the "
                "indirect predictors depends on the direct ones, and the model assumes that it does not. Treat the "
                "estimates with caution, and leave out indirect predictors that depend on the customer's size."
            )
        elif not np.isnan(self.p_value):
            sentences.append(
                f"There is no evidence against the model (p = {self.p_value:.2g}): direct and indirect predictors do "
                "not seem to interact. That does not prove that they are independent."
            )
        elif not sentences:
            sentences.append("Independence cannot be tested: that needs both direct and indirect predictors.")
        if curved:
            sentences.append(
                f"In {quoted(curved)}, predictors of one group interact with each other. That does not break the "
                "model, but their products, added as columns, would improve it."
            )
        if sampled := [view for view in self.views if view.sampled_from]:
            sentences.append(f"The test used a random {sampled[0].rows:,} of {counted(sampled[0].sampled_from)}.")
        return " ".join(sentences)

    def to_frame(self) -> pd.DataFrame:
        return self.table

    def __repr__(self) -> str:
        table = self.table
        return f"{table.to_string(index=False, na_rep='')}\n\n{self.verdict}" if len(table) else self.verdict


def anova(sample: Sample, roles: Roles, terms: Booleans, seed: int) -> Anova:
    """Test every Gaussian view. `terms` marks those that each equation uses."""
    views = [view for view, family in enumerate(roles.families) if view and family == "gaussian"]
    return Anova(tuple(_of_view(sample, view, roles.responses[view - 1], terms, seed) for view in views))


def _of_view(sample: Sample, view: int, name: str, terms: Booleans, seed: int) -> ViewAnova:
    basis, rows = sample.basis, np.flatnonzero(~np.isnan(sample.responses[view]))
    main = with_constant(basis, terms[0] | terms[view])
    ends = np.cumsum([len(main), *_count_pairs(basis, terms[0], terms[view])])

    def untestable(reason: str) -> ViewAnova:
        obstacle = (
            f"The ANOVA was not run for {name!r}: its {ends[2] - ends[0]:,} interaction terms are {reason}. The widest "
            f"predictors are {basis.widest(main)}. Use fewer of them, or merge categories."
        )
        return ViewAnova(name, len(rows), obstacle=obstacle)

    if ends[2] > MAX_ANOVA_TERMS:
        return untestable(f"over the limit of {MAX_ANOVA_TERMS:,}")
    used = rows[sampled_rows(len(rows), max(int(_WORK / ends[2] ** 2), 3 * ends[2]), seed)]
    pairs = np.vstack(_pairs(basis, terms[0], terms[view]))
    blocks = partial(_blocks, sample, np.array_split(used, len(used) // 4_096 + 1), view, main, pairs)
    sums: Any = sum(wide @ wide.T for wide in blocks())
    # Products of indicators are dependent in long chains, which leave more rounding than main effects do.
    factor, adds_rank = gram.ordered_cholesky(sums[:-1, :-1], tolerance=1e-8)
    factor, gains = factor[np.ix_(adds_rank, adds_rank)], np.zeros(len(adds_rank))
    effects = solve_triangular(factor, sums[:-1, -1][adds_rank], lower=True)
    gains[adds_rank] = effects**2
    rss = [float(sums[-1, -1] - gains[:end].sum()) for end in ends]
    rank = [int(adds_rank[:end].sum()) for end in ends]
    if len(used) - rank[2] < _LEAST_RESIDUAL_DF or rss[2] <= 1e-12 * sums[-1, -1]:
        return untestable(f"too many for its {counted(len(used))}, which they fit exactly or nearly so")
    orthonormal = ((solve_triangular(factor, wide[:-1][adds_rank], lower=True), wide[-1]) for wide in blocks())
    robust = _robust_p_values(orthonormal, effects, rank)
    return ViewAnova(name, len(used), tuple(rss), tuple(rank), "", len(rows) if len(used) < len(rows) else 0, robust)


def _robust_p_values(
    blocks: Iterable[tuple[Floats, Floats]], effects: Floats, rank: Sequence[int]
) -> tuple[float, ...]:
    """Of B and C. A block has orthonormal terms, a row each, and the response. `effects` are its coefficients on them.

    With P the projection on the added terms and r the smaller model's residuals, corrected for leverage, the fall in
    RSS has the mean sum P_ii r_i^2 and the variance 2 sum over i != j of P_ij^2 r_i^2 r_j^2.
    """
    added = [slice(smaller, larger) for smaller, larger in pairwise(rank)]
    products, diagonal = [np.zeros((terms.stop - terms.start,) * 2) for terms in added], np.zeros(len(added))
    for basis, response in blocks:
        for at, terms in enumerate(added):
            smaller = basis[: terms.start]
            room = np.maximum(1 - np.einsum("ij,ij->j", smaller, smaller), 1e-8)
            weighted = basis[terms] * ((response - effects[: terms.start] @ smaller) / np.sqrt(room))
            products[at] += weighted @ weighted.T
            diagonal[at] += np.sum(np.einsum("ij,ij->j", weighted, weighted) ** 2)

    def p_value(terms: slice, product: Floats, own: float) -> float:
        mean, variance = np.trace(product), 2 * (np.sum(product**2) - own)
        if variance <= 1e-9 * mean**2:  # a term that one row alone has cannot be tested
            return 1.0 if len(product) else np.nan
        return float(stats.chi2.sf(np.sum(effects[terms] ** 2) * 2 * mean / variance, 2 * mean**2 / variance))

    return tuple(map(p_value, added, products, diagonal))


def _count_pairs(basis: Basis, direct: Booleans, indirect: Booleans) -> tuple[int, int]:
    """How many `_pairs` gives, without the memory that a wide basis would need to list them."""
    linear = slice(1, 1 + len(basis.design))
    sizes = [np.bincount(basis.owner[linear][group[linear]]) for group in (direct, indirect & ~direct)]
    return int(sum(size.sum() ** 2 - size @ size for size in sizes) // 2), int(sizes[0].sum() * sizes[1].sum())


def _pairs(basis: Basis, direct: Booleans, indirect: Booleans) -> tuple[Integers, Integers]:
    """Pairs of terms from different predictors, within a group and between groups. A spline enters as its line."""
    linear = 1 + np.flatnonzero((direct | indirect)[1 : 1 + len(basis.design)])
    pairs = linear[np.column_stack(np.triu_indices(len(linear), k=1))]
    pairs = pairs[basis.owner[pairs[:, 0]] != basis.owner[pairs[:, 1]]]
    same_group = direct[pairs[:, 0]] == direct[pairs[:, 1]]
    return pairs[same_group], pairs[~same_group]


def _blocks(sample: Sample, blocks: Sequence[Integers], view: int, main: Integers, pairs: Integers) -> Iterator[Floats]:
    """The main effects, the products and the response, in that order, with a column for each customer."""
    basis = sample.basis
    # Indicators go back to 0 and 1, so that a cell without rows is a column of exact zeros.
    offset = np.array([0.0, *(0.0 if term.kind == "value" else term.center for term in basis.design.terms)])
    for rows in blocks:
        matrix = sample.take(rows).matrix().T
        matrix[: len(offset)] += offset[:, None]
        wide = np.empty((len(main) + len(pairs) + 1, len(rows)))
        wide[: len(main)], wide[-1] = matrix[main], matrix[len(basis) + view]
        for position, (first, second) in enumerate(pairs, start=len(main)):
            np.multiply(matrix[first], matrix[second], out=wide[position])
        yield wide
