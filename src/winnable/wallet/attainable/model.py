"""Attainable spend: what similar customers with the best relationship spend with us. It is not the wallet."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from winnable.arrays import Booleans, Floats, sampled_rows
from winnable.data.frames import as_table
from winnable.data.schema import warn_of_novelties
from winnable.errors import InputError, warn
from winnable.parameters import RandomState, check_choice, check_share, resolve_seed
from winnable.storable import require, storable
from winnable.threads import row_blocks
from winnable.wallet.attainable.frontier import SHORTFALLS, fit_frontier, fit_quantile, scales
from winnable.wallet.base import TableEstimator, fitting_frame
from winnable.wallet.latent.basis import AUTO, Basis, least_positive, note_on_logs
from winnable.wallet.latent.least_squares import ViewRegression
from winnable.wallet.latent.sample import BLOCK_ROWS, Sample, absent, sums_by_equation
from winnable.wallet.latent.terms import usable_terms
from winnable.wallet.latent.views import Roles, View, column_names
from winnable.wallet.money.customers import SpendCounts, amounts, log_of_positive

METHODS = ("quantile", "frontier")
# Both fits iterate on a matrix of rows, so they take a random sample that keeps it within these sizes.
_MOST_ROWS = 200_000
_MOST_CELLS = 20_000_000
# A log likelihood ratio below this is no evidence of a shortfall (5%, for a parameter on its boundary).
_LEAST_EVIDENCE = 2.71 / 2


@storable("AttainableFit")
@dataclass(frozen=True, eq=False)
class AttainableFit:
    """coef[0] predicts log attainable spend and, for a frontier, coef[1] the log scale of the shortfall."""

    roles: Roles
    basis: Basis
    coef: Floats
    sd: float = 0.0
    shortfall: str | None = None

    def __post_init__(self) -> None:
        require(self.coef.shape == (2, len(self.basis)) and np.isfinite(self.coef).all(), "its terms are malformed")
        require(self.shortfall is None or (self.shortfall in SHORTFALLS and self.sd > 0), "its frontier is malformed")

    def predict(self, matrix: Floats, spend: Floats) -> Floats:
        level, log_scale = self.coef @ matrix.T
        attainable = np.fmax(np.exp(level + self.sd**2 / 2), spend)
        if self.shortfall is not None:
            has = spend > 0
            e = np.log(spend[has]) - level[has]
            ratio = SHORTFALLS[self.shortfall].expected_ratio(e, np.array(self.sd), scales(log_scale[has]))
            attainable[has] = spend[has] * np.maximum(ratio, 1)
        return attainable


@storable("AttainableSpend")
class AttainableSpend(TableEstimator):
    """Estimate what each customer could spend with us, judging by the best of similar customers.

    It needs no anchor, and is far below the wallet wherever nobody gives us most of theirs.

    Parameters
    ----------
    direct : list of str
        The columns that make customers similar.
    spend : str
        The column of what each customer spends with us.
    indirect : list of str
        For the frontier, columns that drive how far a customer falls short.
    method : {"quantile", "frontier"}
        A high quantile of spend given the direct predictors, or a stochastic frontier.
    quantile : float
        For the method "quantile".
    shortfall : {"exponential", "half_normal"}
        For the method "frontier", the distribution of the shortfall in log spend.
    log : "auto" or list of str
        Predictors that enter as logs. "auto" takes those that are skewed amounts and explain spend better so.
    splines : list of str
        Numeric predictors whose effect may bend.
    random_state : int, optional
        Fixes the sample that is drawn from a large table.
    """

    fit_: AttainableFit

    def __init__(
        self,
        direct: Sequence[str] = (),
        spend: str | None = None,
        indirect: Sequence[str] = (),
        *,
        method: str = "quantile",
        quantile: float = 0.9,
        shortfall: str = "exponential",
        log: Sequence[str] = AUTO,
        splines: Sequence[str] = (),
        random_state: RandomState = 0,
    ) -> None:
        self.direct = direct
        self.spend = spend
        self.indirect = indirect
        self.method = method
        self.quantile = quantile
        self.shortfall = shortfall
        self.log = log
        self.splines = splines
        self.random_state = random_state

    def fit(self, table: Any, y: None = None) -> Self:
        """Learn from a table with a row for each customer.

        Parameters
        ----------
        table : data frame
            Holds the predictors and the spend.
        y : None
            Refused, since the spend is in the table.

        Returns
        -------
        AttainableSpend
            This model, fitted.
        """
        roles = self._roles()
        frame = fitting_frame(table, y, {"the predictors": roles.predictors, "the spend": roles.responses})
        spend = amounts(frame, self.spend)
        counts = SpendCounts.of(roles.responses[0], spend)
        logs = log_of_positive(spend) if self.method == "frontier" else self._ranked_logs(spend, counts)
        splines, log = column_names(self.splines, "splines"), column_names(self.log, "log")
        sample = Sample.learn(frame, roles, [absent(len(frame)), logs], splines, log=log)
        usable, most = np.flatnonzero(~np.isnan(logs)), min(_MOST_ROWS, _MOST_CELLS // len(sample.basis))
        sample = sample.take(usable[sampled_rows(len(usable), most, resolve_seed(self.random_state))])
        sums = sums_by_equation(sample)
        terms, notes = usable_terms(sample.basis, roles, sums)
        regression = ViewRegression.of(sample.basis, sums[1], terms[0], 1, counts.column)
        terms[:, 0] = True
        if self.method == "quantile":
            self.fit_ = self._fit_quantile(sample, roles, terms)
        else:
            self.fit_, doubts = self._fit_frontier(sample, roles, terms, regression.variance)
            notes += doubts
        if counts.unusable:
            kept = "were left out of the fit" if self.method == "frontier" else "count as the lowest, unless blank"
            notes.append(f"For attainable spend, {counts.column!r} is {counts.unusable}. Those rows {kept}.")
        for note in [*note_on_logs(list(sample.basis.logs), log), *notes]:
            warn(note)
        return self

    def _roles(self) -> Roles:
        check_choice("method", self.method, METHODS)
        check_choice("shortfall", self.shortfall, SHORTFALLS)
        check_share("quantile", self.quantile)
        if not isinstance(self.spend, str):
            raise InputError(f"spend is {self.spend!r}. Name one column of spend.")
        view = View(self.spend, self.indirect)
        if view.indirect and self.method == "quantile":
            raise InputError(
                "A quantile is taken over every kind of relationship, so it has no use for indirect predictors. "
                "Leave them out, or use method='frontier'."
            )
        return Roles(column_names(self.direct, "direct"), (view,))

    def _ranked_logs(self, spend: Floats, counts: SpendCounts) -> Floats:
        """A high quantile is the same whatever the lowest values are, so zero can stand at the least positive spend."""
        if counts.positive <= (1 - self.quantile) * (len(spend) - counts.blank):
            raise InputError(
                f"Column {counts.column!r} is above zero in only {counts.positive:,} of {len(spend):,} rows, so its "
                f"{self.quantile:g} quantile is zero. Use a higher quantile, or only customers who spend."
            )
        return np.log(np.maximum(spend, least_positive(spend)))

    def _fit_quantile(self, sample: Sample, roles: Roles, terms: Booleans) -> AttainableFit:
        matrix, coef = sample.basis.matrix(sample.features), np.zeros(terms.shape)
        coef[0, terms[0]] = fit_quantile(matrix[:, terms[0]], sample.responses[1], self.quantile)
        return AttainableFit(roles, sample.basis, coef)

    def _fit_frontier(
        self, sample: Sample, roles: Roles, terms: Booleans, residual_variance: float
    ) -> tuple[AttainableFit, list[str]]:
        matrix, coef, logs = sample.basis.matrix(sample.features), np.zeros(terms.shape), sample.responses[1]
        shortfall = SHORTFALLS[self.shortfall]
        found = fit_frontier(shortfall, matrix[:, terms[0]], matrix[:, terms[1]], logs)
        coef[0, terms[0]], coef[1, terms[1]], sd, converged = found
        likelihood = shortfall.log_density(logs - matrix @ coef[0], np.array(sd), scales(matrix @ coef[1])).sum()
        doubts = [] if converged else ["The frontier's fit did not converge. Use the quantile, or fewer predictors."]
        if likelihood + len(logs) * (np.log(2 * np.pi * residual_variance) + 1) / 2 < _LEAST_EVIDENCE:
            doubts.append(
                f"The log of {self.spend!r} has no long lower tail, so the frontier finds no shortfall and attainable "
                "spend is about the same as spend. Use the quantile."
            )
        return AttainableFit(roles, sample.basis, coef, sd, self.shortfall), doubts

    def predict(self, table: Any) -> Floats:
        """What each customer could spend with us.

        Parameters
        ----------
        table : data frame or list of dicts
            The customers. Without the spend column, it needs only the direct predictors.

        Returns
        -------
        ndarray
            Amounts of money, which are never below the customer's spend.
        """
        attainable, novelties = self.predict_quietly(table)
        warn_of_novelties(novelties)
        return attainable

    def predict_quietly(self, table: Any) -> tuple[Floats, dict[str, int]]:
        """The same, with a count of the values that fitting never saw in place of a warning."""
        self._require_fit()
        fit, roles = self.fit_, self.fit_.roles
        frame = as_table(table, [*roles.predictors, *roles.responses])
        spend = amounts(frame, roles.responses[0])
        features, novelties = fit.basis.encode(frame, roles.predictors if (spend > 0).any() else roles.direct)
        attainable = np.empty(len(frame))
        for rows in row_blocks(len(frame), BLOCK_ROWS):
            attainable[rows] = fit.predict(fit.basis.matrix(features.take(rows)), spend[rows])
        return attainable, novelties

    @property
    def direct_coef_(self) -> pd.Series:
        """The change in log attainable spend for one unit of each column."""
        return self.fit_.basis.in_own_units(self.fit_.coef[0], self.fit_.roles.direct)

    def _check_fitted_state(self) -> None:
        require(isinstance(self.fit_, AttainableFit), "it holds no fitted equations")
