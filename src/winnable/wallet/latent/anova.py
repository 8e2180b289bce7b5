"""The analysis of variance that looks for interactions between direct and indirect predictors.

Model A has main effects, B adds interactions within the direct and within the indirect predictors, and C adds those
between the two groups. F = [(RSS_smaller - RSS_larger) / added rank] / [RSS_C / (n - rank C)].
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import stats

from winnable.arrays import Booleans, Floats, Integers
from winnable.errors import counted, quoted
from winnable.limits import MAX_ANOVA_TERMS
from winnable.row_samples import sampled_rows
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
    """Models A, B and C for one view. `obstacle` says why they could not be compared, and then there are no figures."""

    view: str
    rows: int
    rss: tuple[float, ...] = ()
    rank: tuple[int, ...] = ()
    obstacle: str = ""
    sampled_from: int = 0

    def __post_init__(self) -> None:
        require(len(self.rss) == len(self.rank) == (0 if self.obstacle else 3), "an ANOVA is malformed")

    def compare(self, model: int) -> tuple[float, float]:
        """F and its p-value for a model against the one before it, or NaN if it adds nothing."""
        if self.obstacle or not model or self.rank[model] == self.rank[model - 1]:
            return np.nan, np.nan
        added, residual_df = self.rank[model] - self.rank[model - 1], self.rows - self.rank[2]
        f = (self.rss[model - 1] - self.rss[model]) / added / (self.rss[2] / residual_df)
        return f, float(stats.f.sf(f, added, residual_df))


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
            )
            for view in self.views
            if not view.obstacle
            for at, (name, adds) in enumerate(_MODELS.items())
        ]
        return pd.DataFrame(
            rows, columns=["view", "model", "adds", "rows", "rank", "added_rank", "rss", "F", "p_value"]
        )

    @property
    def p_value(self) -> float:
        """Of C against B, corrected for the number of views (Bonferroni). NaN if there was nothing to test."""
        return min(self._corrected(2).values(), default=np.nan)

    def _corrected(self, model: int) -> dict[str, float]:
        found = {view.view: p for view in self.views if not np.isnan(p := view.compare(model)[1])}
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
    within, between = _pairs(basis, terms[0], terms[view])
    ends = np.cumsum([len(main), len(within), len(between)])

    def untestable(reason: str) -> ViewAnova:
        obstacle = (
            f"The ANOVA was not run for {name!r}: its {ends[2] - ends[0]:,} interaction terms are {reason}. The widest "
            f"predictors are {basis.widest(main)}. Use fewer of them, or merge categories."
        )
        return ViewAnova(name, len(rows), obstacle=obstacle)

    if ends[2] > MAX_ANOVA_TERMS:
        return untestable(f"over the limit of {MAX_ANOVA_TERMS:,}")
    used = rows[sampled_rows(len(rows), max(int(_WORK / ends[2] ** 2), 3 * ends[2]), seed)]
    sums = _sums(sample, np.array_split(used, len(used) // 4_096 + 1), view, main, np.vstack([within, between]))
    gains, adds_rank = gram.explained(sums[:-1, :-1], sums[:-1, -1])
    rss = [float(sums[-1, -1] - gains[:end].sum()) for end in ends]
    rank = [int(adds_rank[:end].sum()) for end in ends]
    if len(used) - rank[2] < _LEAST_RESIDUAL_DF or rss[2] <= 1e-12 * sums[-1, -1]:
        return untestable(f"too many for its {counted(len(used))}, which they fit exactly or nearly so")
    return ViewAnova(name, len(used), tuple(rss), tuple(rank), sampled_from=len(rows) if len(used) < len(rows) else 0)


def _pairs(basis: Basis, direct: Booleans, indirect: Booleans) -> tuple[Integers, Integers]:
    """Pairs of terms from different predictors, within a group and between groups. A spline enters as its line."""
    linear = 1 + np.flatnonzero((direct | indirect)[1 : 1 + len(basis.design)])
    pairs = linear[np.column_stack(np.triu_indices(len(linear), k=1))]
    pairs = pairs[basis.owner[pairs[:, 0]] != basis.owner[pairs[:, 1]]]
    same_group = direct[pairs[:, 0]] == direct[pairs[:, 1]]
    return pairs[same_group], pairs[~same_group]


def _sums(sample: Sample, blocks: Sequence[Integers], view: int, main: Integers, pairs: Integers) -> Floats:
    """Cross-products of the main effects, the products and the response, in that order."""
    basis = sample.basis
    # Indicators go back to 0 and 1, so that a cell without rows is a column of exact zeros.
    offset = np.array([0.0, *(0.0 if term.kind == "value" else term.center for term in basis.design.terms)])
    sums = np.zeros((len(main) + len(pairs) + 1,) * 2)
    for rows in blocks:
        matrix = sample.take(rows).matrix().T
        matrix[: len(offset)] += offset[:, None]
        wide = np.empty((len(sums), len(rows)))
        wide[: len(main)], wide[-1] = matrix[main], matrix[len(basis) + view]
        for position, (first, second) in enumerate(pairs, start=len(main)):
            np.multiply(matrix[first], matrix[second], out=wide[position])
        sums += wide @ wide.T
    return sums
