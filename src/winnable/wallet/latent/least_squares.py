"""One Gaussian view: the maximum likelihood fit is the regression of the response on all the predictors."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import stats

from winnable.arrays import Booleans, Floats
from winnable.errors import InputError, quoted
from winnable.evaluation.estimate import critical_value
from winnable.parameters import check_level
from winnable.storable import require, storable
from winnable.wallet.latent import gram
from winnable.wallet.latent.basis import Basis
from winnable.wallet.latent.terms import with_constant


@dataclass(frozen=True, eq=False)
class ViewRegression:
    """A view's response on its direct and indirect terms, in the basis. Other terms have a coefficient of 0."""

    coef: Floats
    variance: float
    response_variance: float

    @classmethod
    def of(cls, basis: Basis, sums: Floats, terms: Booleans, view: int, response: str) -> "ViewRegression":
        column, n_rows = len(basis) + view, sums[0, 0]
        columns, coef = gram.independent(sums, with_constant(basis, terms)), np.zeros(len(basis))
        coef[columns], rss = gram.regress(sums, columns, column)
        spread = sums[column, column] - sums[0, column] ** 2 / n_rows
        if spread <= 1e-12 * sums[column, column]:
            raise InputError(f"Column {response!r} has the same value on every usable row. Use another view.")
        if rss <= 1e-11 * sums[column, column]:
            causes = basis.features_of(gram.spanning(sums, columns, column))
            raise InputError(
                f"Column {response!r} is an exact function of {quoted(causes)}, so its variance collapses to zero. "
                "Leave out the predictors that restate it."
            )
        return cls(coef, rss / n_rows, spread / n_rows)


@storable("LeastSquares")
@dataclass(frozen=True, eq=False, repr=False)
class LeastSquares:
    """The reduced regression, in the columns' own units. Its intercept is the sum of the two equations'."""

    terms: tuple[str, ...]
    estimate: Floats
    standard_error: Floats
    rss: float
    r_squared: float
    rows: int

    def __post_init__(self) -> None:
        require(self.estimate.shape == self.standard_error.shape == (len(self.terms),), "a regression is malformed")

    @classmethod
    def of(cls, basis: Basis, sums: Floats, terms: Booleans, center: float) -> "LeastSquares":
        columns, response, n_rows = with_constant(basis, terms), len(basis) + 1, int(sums[0, 0])
        coef, rss = gram.regress(sums, columns, response)
        to_own_units, shift = np.diag(1 / basis.scale[columns]), np.zeros(len(columns))
        total = sums[response, response]
        if basis.has_intercept:
            to_own_units[0], shift[0] = basis.origin[columns], center
            total -= sums[0, response] ** 2 / n_rows
        unscaled = np.diagonal(to_own_units @ gram.solve(sums[np.ix_(columns, columns)], to_own_units.T))
        errors = np.sqrt(unscaled * rss / (n_rows - len(columns)))
        names = tuple(basis.names[column] for column in columns)
        return cls(names, to_own_units @ coef + shift, errors, rss, float(1 - rss / total), n_rows)

    @property
    def residual_df(self) -> int:
        return self.rows - len(self.terms)

    def table(self, level: float = 0.95) -> pd.DataFrame:
        """A row a term: its estimate, standard error, p-value and confidence interval."""
        return inference(self.estimate, self.standard_error, self.residual_df, level).set_axis(list(self.terms))

    def __repr__(self) -> str:
        return f"Least squares on {self.rows:,} rows, R-squared {self.r_squared:.3f}\n{self.table().to_string()}"


def inference(estimate: Floats, standard_error: Floats, df: int, level: float) -> pd.DataFrame:
    margin = critical_value(check_level(level), df) * standard_error
    return pd.DataFrame(
        {
            "estimate": estimate,
            "standard_error": standard_error,
            "p_value": 2 * stats.t.sf(np.abs(estimate / standard_error), df),
            "lower": estimate - margin,
            "upper": estimate + margin,
        }
    )
