"""EM for a Gaussian target with Gaussian views. It works on cross-products, so no step touches a row.

Given the predictors, a row's responses are jointly normal with covariance var_w lam lam' + diag(d). A known target
is one more response, with a loading of 1 and no noise.
"""

from dataclasses import replace

import numpy as np

from winnable.arrays import Floats
from winnable.wallet import gram
from winnable.wallet.sample import CrossProducts
from winnable.wallet.structure import Parameters, Structure


class GaussianEM:
    def __init__(self, products: CrossProducts, structure: Structure) -> None:
        self.structure = structure
        self.n_equations, self.n_terms = structure.free.shape
        self.has, self.sums = products.stacked(self.n_equations)
        self.counts = self.sums[:, 0, 0]
        self.by_equation = products.by_equation(self.n_equations)
        self.columns = [np.flatnonzero(free) for free in structure.free]

    def step(self, packed: Floats) -> tuple[float, Floats]:
        """The penalized log likelihood, and the parameters after one step."""
        parameters = self.structure.unpack(packed)
        precision, log_determinant = self._precision(parameters)
        residual = self._residual(parameters)
        with_residual = self.sums @ residual
        squares = np.sum(precision * (residual.T @ with_residual))
        constant = self.counts @ (log_determinant + self.has.sum(axis=1) * np.log(2 * np.pi))
        improved = self._maximize(parameters, precision, residual)
        if self.n_equations > 2 or self.has[:, 0].any():
            # EM alone crawls where a variance is small or few targets are known (Liu and Rubin's ECME).
            improved = self._with_best_coefficients(improved)
        return float(-(constant + squares) / 2 - self.structure.penalty(parameters)), self.structure.pack(improved)

    def _precision(self, parameters: Parameters) -> tuple[Floats, Floats]:
        """For each pattern, the inverse covariance of its responses, padded with zeros, and its log determinant."""
        noise = np.r_[0.0, parameters.variance[1:]]
        covariance = parameters.variance[0] * np.outer(parameters.loading, parameters.loading) + np.diag(noise)
        both = self.has[:, :, None] & self.has[:, None, :]
        padded = np.where(both, covariance, np.eye(self.n_equations))
        return np.linalg.inv(padded) * both, np.linalg.slogdet(padded)[1]

    def _residual(self, parameters: Parameters) -> Floats:
        """A row of the sample's matrix times this is each response minus its mean."""
        mean = np.outer(parameters.loading, parameters.coef[0])
        mean[1:] += parameters.coef[1:]
        return np.vstack([-mean.T, np.eye(self.n_equations)])

    def _maximize(self, parameters: Parameters, precision: Floats, residual: Floats) -> Parameters:
        """The E-step fills in the target's cross-products, and the M-step is then a regression an equation."""
        gain = parameters.variance[0] * precision @ parameters.loading
        mean = gain @ residual.T
        mean[:, : self.n_terms] += parameters.coef[0]
        with_target = np.einsum("pij,pj->pi", self.sums, mean)
        uncertainty = self.counts * parameters.variance[0] * (1 - gain @ parameters.loading)
        target_squares = np.sum(with_target * mean, axis=1) + uncertainty

        coef, loading = np.zeros_like(parameters.coef), parameters.loading.copy()
        squares = np.empty(self.n_equations)
        target = self.n_terms
        for k, columns in enumerate(self.columns):
            rows = self.has[:, k] if k else slice(None)
            sums = self.by_equation[k].copy()
            sums[target] = sums[:, target] = with_target[rows].sum(axis=0)
            sums[target, target] = target_squares[rows].sum()
            if k:
                loading[k], coef[k, columns], squares[k] = self._view_regression(k, sums, parameters.variance[k])
            else:
                coef[0, columns], squares[0] = gram.regress(sums, columns, target)
        variance = self.structure.variances(squares, self.by_equation[:, 0, 0])
        return Parameters(parameters.families, coef, loading, variance)

    def _view_regression(self, view: int, sums: Floats, variance: float) -> tuple[float, Floats, float]:
        """The loading, the coefficients and the squared noise, with the indirect predictors partialled out first."""
        structure, columns, pair = self.structure, self.columns[view], [self.n_terms, self.n_terms + view]
        slopes = gram.solve(sums[np.ix_(columns, columns)], sums[np.ix_(columns, pair)])
        left = sums[np.ix_(pair, pair)] - sums[np.ix_(pair, columns)] @ slopes
        loading = structure.fixed_loading[view]
        if structure.free_loading[view]:
            pull = structure.loading_precision[view] * variance
            loading = (left[0, 1] + pull * structure.loading_center[view]) / (left[0, 0] + pull)
        noise = np.array([-loading, 1.0])
        return float(loading), slopes @ noise, float(noise @ left @ noise)

    def _with_best_coefficients(self, parameters: Parameters) -> Parameters:
        """Generalized least squares: the exact maximum for these loadings and variances."""
        precision, _ = self._precision(parameters)
        directions = self._directions(parameters)
        with_residual = self.sums[:, : self.n_terms] @ self._residual(parameters)
        slope = ((with_residual @ precision).sum(axis=0) @ directions).T
        coef = parameters.coef.copy()
        coef[self.structure.free] += gram.solve(self._information(precision, directions), slope[self.structure.free])
        return replace(parameters, coef=coef)

    def _directions(self, parameters: Parameters) -> Floats:
        """Column k is how the responses move with equation k's predictor."""
        directions = np.eye(self.n_equations)
        directions[:, 0] = parameters.loading
        return directions

    def _information(self, precision: Floats, directions: Floats) -> Floats:
        weight = directions.T @ precision @ directions
        return np.block(
            [
                [
                    np.tensordot(weight[:, i, j], self.sums[:, rows[:, None], columns], axes=1)
                    for j, columns in enumerate(self.columns)
                ]
                for i, rows in enumerate(self.columns)
            ]
        )

    def standard_errors(self, parameters: Parameters) -> Floats:
        """Of the coefficients, from Fisher's information, allowing for the fitted loadings and variances."""
        structure, terms = self.structure, slice(self.n_terms)
        precision, _ = self._precision(parameters)
        directions, views = self._directions(parameters), np.flatnonzero(structure.free_loading)
        # A loading moves its view's mean in proportion to the target's predictor.
        with_prior = self.sums[:, terms, terms] @ parameters.coef[0]
        crossed = np.einsum("pkv,pt->ktv", (directions.T @ precision)[:, :, views], with_prior)[structure.free]
        own = np.tensordot(with_prior @ parameters.coef[0], precision, axes=1)[np.ix_(views, views)]
        own += np.diag(structure.loading_precision[views])

        moved = np.einsum("pij,ajk->paik", precision, self._covariance_slopes(parameters))
        information = np.einsum("p,paij,pbji->ab", self.counts / 2, moved, moved, optimize=True)
        information[: len(views), : len(views)] += own
        crossed = np.pad(crossed, ((0, 0), (0, len(information) - len(views))))
        whole = np.block([[self._information(precision, directions), crossed], [crossed.T, information]])
        errors = np.full(structure.free.shape, np.nan)
        errors[structure.free] = np.sqrt(np.abs(np.diagonal(gram.solve(whole, np.eye(len(whole))))))[: len(crossed)]
        return errors

    def _covariance_slopes(self, parameters: Parameters) -> Floats:
        """How the responses' covariance moves with each free loading, then with each free log variance."""
        structure, loading, axes = self.structure, parameters.loading, np.eye(self.n_equations)
        by_loading = [np.outer(axis, loading) + np.outer(loading, axis) for axis in axes[structure.free_loading]]
        by_variance = [np.outer(axis, axis) for axis in (loading, *axes[1:])] * parameters.variance[:, None, None]
        if structure.split is not None:
            by_variance[0] += by_variance[structure.reference]
            by_variance = np.delete(by_variance, structure.reference, axis=0)
        return np.array([*(parameters.variance[0] * slope for slope in by_loading), *by_variance])
