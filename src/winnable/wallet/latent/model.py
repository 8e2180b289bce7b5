"""The general latent target model (Merugu, Rosset and Perlich)."""

from collections.abc import Callable, Sequence
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.utils.validation import check_is_fitted

from winnable.arrays import Floats
from winnable.data.frames import Table, as_table, is_dask, predict_lazily
from winnable.data.schema import warn_of_novelties
from winnable.errors import InputError, quoted, warn
from winnable.parameters import RandomState, check_choice, check_integer, check_level, check_number, resolve_seed
from winnable.storable import require, storable
from winnable.threads import row_blocks
from winnable.wallet.base import TableEstimator, new_sample
from winnable.wallet.latent.anova import Anova, anova
from winnable.wallet.latent.fitting import LatentFit
from winnable.wallet.latent.least_squares import LeastSquares
from winnable.wallet.latent.partitioned import frames_of, read_samples
from winnable.wallet.latent.posterior import Posterior, posterior_of, read_block
from winnable.wallet.latent.sample import Sample, absent
from winnable.wallet.latent.structure import Options, checked_split
from winnable.wallet.latent.terms import SELECTORS
from winnable.wallet.latent.views import FAMILIES, Roles, View, column_names


@storable("LatentTargetModel")
class LatentTargetModel(TableEstimator):
    """Estimate a target W that is never, or seldom, observed.

    W depends on the direct predictors X, and each view's response S_k on W and its own indirect predictors Y_k.
    The fit maximizes sum log integral p(W | X) prod_k p(S_k | W, Y_k) dW, over the views that each row has.

    Parameters
    ----------
    direct : list of str
        Columns that drive the target. Text, categories, dates and blanks work as they are.
    views : list of View
        The observed responses that depend on the target.
    target : {"gaussian", "binary"}
        Whether the target is a quantity, or a yes or no.
    known_target : str, optional
        A column that holds the target where it is known, and is blank elsewhere.
    variance_split : float
        The Gaussian target's share of a view's unexplained variance. It is used where the data cannot tell: with
        one view and no known targets.
    splines : list of str
        Numeric predictors, direct or indirect, whose effect may bend.
    select : {None, "stepwise", "lasso"}
        Choose predictors by BIC. For Gaussian models.
    fit_intercept : bool
        Whether the equations have intercepts.
    ridge : float
        The penalty on standardized coefficients that keeps binary equations finite. Gaussian models have none.
    solver : {"auto", "em"}
        "auto" solves one Gaussian view by least squares, and otherwise starts EM from the views' regressions,
        from a flat target, and at random. "em" always runs EM, from random starts only.
    n_starts : int
        The number of starting points for EM.
    max_iter : int
        The most accelerated EM iterations.
    random_state : int, optional
        Fixes the random starts, and any sample that is drawn from a large table.
    """

    fit_: LatentFit

    def __init__(
        self,
        direct: Sequence[str] = (),
        views: Sequence[View] = (),
        target: str = "gaussian",
        *,
        known_target: str | None = None,
        variance_split: float = 0.5,
        splines: Sequence[str] = (),
        select: str | None = None,
        fit_intercept: bool = True,
        ridge: float = 1.0,
        solver: str = "auto",
        n_starts: int = 4,
        max_iter: int = 1_000,
        random_state: RandomState = 0,
    ) -> None:
        self.direct = direct
        self.views = views
        self.target = target
        self.known_target = known_target
        self.variance_split = variance_split
        self.splines = splines
        self.select = select
        self.fit_intercept = fit_intercept
        self.ridge = ridge
        self.solver = solver
        self.n_starts = n_starts
        self.max_iter = max_iter
        self.random_state = random_state

    def fit(self, table: Any, y: None = None) -> Self:
        """Learn by maximum likelihood.

        Parameters
        ----------
        table : data frame
            A pandas, polars, Arrow or Dask table that holds the predictors and the responses.
        y : None
            Refused, since the responses are in the table.

        Returns
        -------
        LatentTargetModel
            This model, fitted.
        """
        roles, options = self._roles(), self._options()
        needed = {
            "the predictors": roles.predictors,
            "a view's response": roles.responses,
            "the known targets": column_names(roles.known, "known_target"),
        }
        splines, intercept = column_names(self.splines, "splines"), bool(self.fit_intercept)
        _, fitter = read_samples(frames_of(table, y, needed), roles, _responses, splines, intercept=intercept)
        self.fit_ = fitter.ask(lambda fit: fit(roles, options))
        for note in self.fit_.notes:
            warn(note)
        return self

    def _roles(self) -> Roles:
        views = [self.views] if isinstance(self.views, View) else self.views
        if not isinstance(views, list | tuple) or not all(isinstance(view, View) for view in views):
            raise InputError(f"views is {self.views!r}. Give a list such as [View('spend', indirect=['tenure'])].")
        return Roles(column_names(self.direct, "direct"), tuple(views), self.target, self.known_target)

    def _options(self) -> Options:
        check_choice("select", self.select, [None, *SELECTORS])
        check_choice("solver", self.solver, ["auto", "em"])
        return Options(
            variance_split=checked_split(self.variance_split),
            ridge=check_number("ridge", self.ridge, 0),
            select=self.select,
            solver=self.solver,
            n_starts=check_integer("n_starts", self.n_starts, 1, 1_000),
            max_iter=check_integer("max_iter", self.max_iter, 1),
            seed=resolve_seed(self.random_state),
        )

    def predict(self, table: Any) -> Floats:
        """The target's posterior mean, from whichever views each row has.

        Parameters
        ----------
        table : data frame or list of dicts
            Rows with the predictors, and whichever views they have.

        Returns
        -------
        ndarray
            A value for each row. For a binary target it is the probability of a 1.
        """
        return self._summarize(table, lambda posterior: [posterior.mean])[0]

    def predict_mode(self, table: Any) -> Floats:
        """The target's most likely value.

        Parameters
        ----------
        table : data frame or list of dicts
            Rows with the predictors, and whichever views they have.

        Returns
        -------
        ndarray
            The posterior mode of each row.
        """
        return self._summarize(table, lambda posterior: [posterior.mode])[0]

    def predict_interval(self, table: Any, level: float = 0.95) -> tuple[Floats, Floats]:
        """The central posterior interval of each row's target. It takes `assumptions_` as true.

        Parameters
        ----------
        table : data frame or list of dicts
            Rows with the predictors, and whichever views they have.
        level : float, default 0.95
            The probability that the interval holds the target.

        Returns
        -------
        lower, upper : ndarray
            The interval's ends.
        """
        tail = (1 - check_level(level)) / 2

        def ends(posterior: Posterior) -> list[Floats]:
            quantiles = [posterior.quantile(tail), posterior.quantile(1 - tail)]
            if FAMILIES[self.fit_.roles.target].support:
                return quantiles
            return [posterior.mean + np.sqrt(self.fit_.widening) * (end - posterior.mean) for end in quantiles]

        lower, upper = self._summarize(table, ends, count=2)
        return lower, upper

    def _summarize(self, table: Any, summarize: Callable[[Posterior], list[Floats]], count: int = 1) -> Any:
        if is_dask(table):
            found = predict_lazily(self, table, lambda model, rows: model._summarize(rows, summarize, count).T)
            return [found[name].rename("target") for name in found.columns]
        sample, parameters = self._sample(table), self.fit_.parameters
        summaries = np.empty((count, sample.n_rows))
        for rows in row_blocks(sample.n_rows, 4_096):
            prior, known, views = read_block(parameters, sample.take(rows).matrix())
            summaries[:, rows] = np.where(np.isnan(known), summarize(posterior_of(parameters, prior, views)), known)
        return summaries

    def _sample(self, table: Any) -> Sample:
        self._require_fit()
        roles = self.fit_.roles
        frame = as_table(table, [*roles.predictors, *roles.responses, *column_names(roles.known, "known_target")])
        sample, novelties = new_sample(self.fit_, frame, _responses(frame, roles))
        warn_of_novelties(novelties)
        return sample

    def anova(self, table: Any) -> Anova:
        """Test each Gaussian view for interactions of direct with indirect predictors.

        Parameters
        ----------
        table : data frame
            The rows to test on, with the predictors and the responses.

        Returns
        -------
        Anova
            Its `table` has a row for each view and model, and its `verdict` says what that means.
        """
        sample, roles = self._sample(table), self.fit_.roles
        if not any(view.family == "gaussian" for view in roles.views):
            raise InputError(f"The ANOVA needs a Gaussian view, and {quoted(roles.responses)} is not. Add one.")
        return anova(sample.centered(roles), roles, self.fit_.terms, resolve_seed(self.random_state))

    def coefficients(self, level: float = 0.95) -> pd.DataFrame:
        """Every equation's slopes.

        Parameters
        ----------
        level : float, default 0.95
            The confidence level of the intervals.

        Returns
        -------
        pandas.DataFrame
            The slopes. A Gaussian model's come with standard errors, p-values and intervals.
        """
        check_is_fitted(self)
        return self.fit_.coefficients(level)

    @property
    def direct_coef_(self) -> pd.Series:
        """By column name, in the columns' own units. A category's is against the commonest category."""
        return self.fit_.coef_of(0)

    @property
    def indirect_coef_(self) -> dict[str, pd.Series]:
        return {name: self.fit_.coef_of(view) for view, name in enumerate(self.fit_.roles.responses, start=1)}

    @property
    def intercept_(self) -> float:
        """The target's."""
        return float(self.fit_.parameters.coef[0] @ self.fit_.basis.origin)

    @property
    def loadings_(self) -> pd.Series:
        return pd.Series(self.fit_.parameters.loading[1:], index=list(self.fit_.roles.responses))

    @property
    def variances_(self) -> pd.Series:
        """Of the target given its predictors, and of each view's noise, for those that are Gaussian."""
        variances = pd.Series(self.fit_.parameters.variance, index=["target", *self.fit_.roles.responses])
        return variances[[family == "gaussian" for family in self.fit_.roles.families]]

    @property
    def least_squares_(self) -> LeastSquares | None:
        """The reduced regression, for one Gaussian view without known targets."""
        return self.fit_.least_squares

    @property
    def log_likelihood_(self) -> float:
        return self.fit_.log_likelihood

    @property
    def log_likelihood_trace_(self) -> Floats:
        """At each iteration from the best start, less the ridge penalty where there is one."""
        return self.fit_.trace

    @property
    def converged_(self) -> bool:
        return self.fit_.converged

    @property
    def notes_(self) -> list[str]:
        """What fitting warned of."""
        return list(self.fit_.notes)

    @property
    def assumptions_(self) -> list[str]:
        """What the estimates rest on that the data could not decide."""
        fit, assumptions = self.fit_, []
        if fit.roles.target == "gaussian" and fit.basis.has_intercept and not fit.terms[0, 0]:
            reference = fit.roles.responses[fit.roles.reference - 1]
            assumptions.append(f"The level: {reference!r} is taken to have no intercept of its own.")
        if fit.roles.families == ("binary", "binary") and fit.roles.known is None:
            assumptions.append(
                "The level: one binary view says little about how common the target is, so the ridge holds its chance "
                "at the average row near a half, and the loading near 1."
            )
        if fit.assumed_split is not None:
            assumptions.append(f"The split: {fit.assumed_split:.0%} of the unexplained variance is the target's.")
        return assumptions

    def _check_fitted_state(self) -> None:
        require(isinstance(self.fit_, LatentFit), "it holds no fitted equations")


def _responses(frame: Table, roles: Roles) -> list[Floats]:
    return [
        FAMILIES[family].read(frame[name]) if name and name in frame.columns else absent(len(frame))
        for name, family in zip((roles.known, *roles.responses), roles.families, strict=True)
    ]
