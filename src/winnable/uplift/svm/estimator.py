"""The uplift support vector machine as an estimator."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils.validation import check_is_fitted
from threadpoolctl import threadpool_limits

from winnable.arrays import Array, Floats, Integers, Label
from winnable.data.experiment import Experiment
from winnable.data.schema import Features
from winnable.errors import InputError
from winnable.formula import Formula, LinearModel
from winnable.limits import MAX_SVM_TERMS
from winnable.nuisance.fitting import training_rows
from winnable.nuisance.outcomes import cross_fit_outcomes
from winnable.nuisance.scores import arm_means, doubly_robust_uplift
from winnable.parameters import RandomState, check_choice, check_flag, check_integer, check_number, resolve_seed
from winnable.progress import task
from winnable.storable import require, storable
from winnable.uplift.base import UpliftEstimator
from winnable.uplift.svm.basis import SVMBasis
from winnable.uplift.svm.calibration import calibrate, calibration_folds, out_of_fold_scores
from winnable.uplift.svm.planes import (
    REGIONS,
    Planes,
    SharePath,
    effects,
    planes_for_penalty,
    planes_for_share,
    warn_of_failed_solve,
    warn_of_missed_share,
)
from winnable.uplift.svm.problem import Penalty, Problem, build_problem

_POWERS = {"hinge": 1, "squared_hinge": 2}
# Enough for smooth lines in a plot. Each point is a solve.
_PATH_POINTS = 15


@storable("SVMContrast")
@dataclass(frozen=True, eq=False)
class SVMContrast:
    """One treatment against the control. The score is basis @ coef, and uplift is intercept + slope * score."""

    coef: Floats
    thresholds: Floats
    intercept: float
    slope: float
    c2: float
    shares: Floats
    collapsed: bool

    def __post_init__(self) -> None:
        require((self.coef.ndim, self.thresholds.shape, self.shares.shape) == (1, (2,), (3,)), "a plane is malformed")
        numbers = np.concatenate([self.coef, self.thresholds, [self.intercept, self.slope]])
        require(np.isfinite(numbers).all(), "a plane is not finite")

    @classmethod
    def of(cls, basis: SVMBasis, planes: Planes, intercept: float, slope: float) -> "SVMContrast":
        """From planes and a line that were fitted on the basis's scaled columns."""
        coef, shift = basis.in_own_units(planes.solution.w)
        return cls(
            coef=coef,
            thresholds=np.add(planes.thresholds, shift),
            intercept=intercept - slope * shift,
            slope=slope,
            c2=planes.penalty.c2,
            shares=planes.shares,
            collapsed=planes.solution.collapsed,
        )


@storable("UpliftSVM")
class UpliftSVM(UpliftEstimator):
    """The uplift support vector machine (Zaniewicz and Jaroszewicz, 2013).

    Two parallel hyperplanes divide rows into those whom a treatment helps, leaves unmoved and harms. With z = +1 for
    treated successes and control failures and -1 for the rest, it minimizes
    |w|^2 / 2 + sum_i sum_j c_ij max(0, 1 - z_i (w.x_i - b_j))^p. The cost c is the row's weight times C1 for the far
    plane, and times C2 for the near one. Each treatment gets its own planes.

    Parameters
    ----------
    C1 : float, default 1.0
        The penalty of an ordinary SVM. A smaller one gives a smoother model.
    C2 : float, optional
        At least C1. The larger C2/C1, the more rows are neutral. If given, it overrides `neutral_share`.
    neutral_share : float, default 0.2
        C2 is chosen to leave this share of the fitted rows neutral, or as near as tied scores allow.
    loss : {"squared_hinge", "hinge"}, default "squared_hinge"
        The power p is 2 or 1. The hinge often collapses to w = 0, which raises a warning.
    center : bool, default True
        Measure outcomes from the middle of the arms' means, which takes most of the noise out of z.
    standardize : bool, default True
        Penalize coefficients as if numbers and dates had unit variance.
    kernel : {"linear", "rbf"}, default "linear"
        With "rbf" (the Gaussian kernel), the boundaries may curve.
    gamma : float, optional
        The RBF kernel is proportional to exp(-gamma |x - x'|^2). The default is 1 over the columns' total variance.
    n_components : int, default 200
        The most landmarks in the RBF kernel's Nystroem map.
    control : label, optional
        The control arm. It may be left out only for 0/1 or boolean arms.
    positive : label, optional
        The outcome that counts as a success, where that is not 1, True or "yes".
    assignment : {"check", "random", "observational"}, default "check"
        Stop if a feature predicts the arm, trust the randomization, or correct with estimated propensities.
    vouch : sequence of str, default ()
        Columns that all but restate the outcome, and that you know were measured before treatment.
    random_state : int, optional
        Fixes the result, on any number of threads.
    n_jobs : int, optional
        Threads. The default is every core that the process may use.

    Attributes
    ----------
    coef_ : ndarray
        w, in the columns' own units. Here and below, several treatments have a row each.
    thresholds_ : ndarray
        (b1, b2).
    C2_ : float or ndarray
        The C2 that was used.
    shares_ : pandas.DataFrame
        The positive, neutral and negative shares of the fitted rows.
    collapsed_ : bool or ndarray
        Whether w is 0.
    """

    basis_: SVMBasis
    contrasts_: tuple[SVMContrast, ...]

    def __init__(
        self,
        *,
        C1: float = 1.0,
        C2: float | None = None,
        neutral_share: float = 0.2,
        loss: str = "squared_hinge",
        center: bool = True,
        standardize: bool = True,
        kernel: str = "linear",
        gamma: float | None = None,
        n_components: int = 200,
        control: Label | None = None,
        positive: Label | None = None,
        assignment: str = "check",
        vouch: Sequence[str] = (),
        random_state: RandomState = None,
        n_jobs: int | None = None,
    ) -> None:
        self.C1 = C1
        self.C2 = C2
        self.neutral_share = neutral_share
        self.loss = loss
        self.center = center
        self.standardize = standardize
        self.kernel = kernel
        self.gamma = gamma
        self.n_components = n_components
        self.control = control
        self.positive = positive
        self.assignment = assignment
        self.vouch = vouch
        self.random_state = random_state
        self.n_jobs = n_jobs

    def decision_function(self, X: Any) -> Floats:
        """The score w.x, which `thresholds_` divide.

        Parameters
        ----------
        X : table or array
            Rows with the features that the model was fitted on.

        Returns
        -------
        ndarray
            The scores, shaped as `predict` is.
        """
        return self._as_returned(self._scores(self._encode(X)))

    def predict_effect(self, X: Any) -> Integers:
        """Which of the three regions each row lies in.

        Parameters
        ----------
        X : table or array
            Rows with the features that the model was fitted on.

        Returns
        -------
        ndarray of int
            +1 where the treatment raises the outcome, -1 where it lowers it, and 0 between the planes.
        """
        return effects(self.decision_function(X), *self.thresholds_.T)

    def coefficients(self) -> pd.DataFrame:
        """`predict` as a linear formula. It needs the linear kernel.

        Returns
        -------
        pandas.DataFrame
            The intercept, and then the uplift per unit of each column, with a column for each treatment.
        """
        linear = self._linear_model()
        if linear is None:
            raise InputError("An SVM with an RBF kernel has no coefficient for a column. Use kernel='linear'.")
        return pd.DataFrame(
            np.vstack([linear.intercept, linear.coefficients]),
            index=pd.Index(["(intercept)", *self.basis_.design.names], name="term"),
            columns=list(self.arms_.treatments),
        )

    def share_path(
        self,
        X: Any,
        y: Any,
        *,
        treatment: Any,
        ratios: Sequence[float] | None = None,
        sample_weight: Any = None,
        propensity: Any = None,
        unit: Any = None,
        strata: Any = None,
        adjust_for: Any = None,
        count: Any = None,
        population: str = "all",
    ) -> SharePath:
        """Refit at several values of C2/C1. The estimator itself is not changed, and need not be fitted.

        Parameters
        ----------
        X : table or array
            The features.
        y : array-like or str
            The outcome. This and the other arguments of `fit` are values, or the name of a column of X.
        treatment : array-like or str
            Each row's arm.
        ratios : sequence of float, optional
            Values of C2/C1. The default is 15, from 1 to where nearly every row is neutral.
        sample_weight : array-like or str, optional
            Sampling weights.
        propensity : array-like or str, optional
            Each row's probability of treatment.
        unit : array-like or str, optional
            The group that was randomized, if rows were not.
        strata, adjust_for, count, population : optional
            The rest of the design, as for `fit`.

        Returns
        -------
        SharePath
            The positive, neutral and negative shares at each ratio, with `to_frame()` and `plot()`.
        """
        penalty, seed = self._check_parameters(), resolve_seed(self.random_state)
        given = None if ratios is None else sorted(check_number("A ratio C2/C1", ratio, 1) for ratio in ratios)
        roles = {"treatment": treatment, "sample_weight": sample_weight, "propensity": propensity, "unit": unit}
        design = {"strata": strata, "adjust_for": adjust_for, "count": count, "population": population}
        experiment = training_rows(self._settled_experiment(X, y, roles | design, seed), seed, self.n_jobs)
        matrix = self._learn_basis(experiment, seed).matrix(experiment.features, self.n_jobs)
        rows = []
        for code, label in enumerate(experiment.arms.treatments, start=1):
            problem = build_problem(experiment, matrix, code, center=self.center)
            for ratio in _default_ratios(problem, penalty, experiment.weight) if given is None else given:
                planes = planes_for_penalty(problem, replace(penalty, c2=ratio * penalty.c1), experiment.weight)
                rows.append((label, ratio, *planes.shares, planes.solution.collapsed))
        return SharePath(pd.DataFrame(rows, columns=["treatment", "ratio", *REGIONS, "collapsed"]))

    @property
    def coef_(self) -> Floats:
        return self._by_treatment("coef")

    @property
    def thresholds_(self) -> Floats:
        return self._by_treatment("thresholds")

    @property
    def C2_(self) -> Floats:
        return self._by_treatment("c2")

    @property
    def collapsed_(self) -> Array:
        return self._by_treatment("collapsed")

    @property
    def shares_(self) -> pd.DataFrame:
        return pd.DataFrame(self._stacked("shares"), index=list(self.arms_.treatments), columns=list(REGIONS))

    def _fit(self, experiment: Experiment, seed: int) -> None:
        penalty = self._check_parameters()
        basis = self._learn_basis(experiment, seed)
        folds = calibration_folds(experiment, seed)
        expected = self._expected_outcomes(experiment, seed)
        matrix = basis.matrix(experiment.features, self.n_jobs)
        contrasts = []
        # Blocks are too small for BLAS's own threads, which would only spin against ours.
        with task("Fitting the SVM", experiment.n_arms - 1) as advance, threadpool_limits(1, user_api="blas"):
            for code, label in enumerate(experiment.arms.treatments, start=1):
                problem = build_problem(experiment, matrix, code, center=self.center)
                if self.C2 is None:
                    planes = planes_for_share(problem, penalty, experiment.weight, self.neutral_share)
                    warn_of_missed_share(planes, label, self.neutral_share)
                else:
                    planes = planes_for_penalty(problem, penalty, experiment.weight)
                warn_of_failed_solve(planes, label)
                held_out_scores = out_of_fold_scores(problem, planes, folds, self.n_jobs)
                pseudo_outcome = doubly_robust_uplift(experiment, expected, code)
                line = calibrate(experiment, planes.solution.scores, held_out_scores, pseudo_outcome)
                contrasts.append(SVMContrast.of(basis, planes, *line))
                advance(1)
        self.basis_, self.contrasts_ = basis.unscaled(), tuple(contrasts)

    def _expected_outcomes(self, experiment: Experiment, seed: int) -> Floats:
        """Only where arms differ in who is in them does the level of uplift need a model of the outcome."""
        if experiment.propensity is None:
            return arm_means(experiment)
        return cross_fit_outcomes(experiment, seed, self.n_jobs)

    def _check_parameters(self) -> Penalty:
        check_choice("loss", self.loss, _POWERS)
        check_choice("kernel", self.kernel, ("linear", "rbf"))
        check_flag("center", self.center)
        check_flag("standardize", self.standardize)
        check_integer("n_components", self.n_components, 1, MAX_SVM_TERMS)
        if self.gamma is not None:
            check_number("gamma", self.gamma, 0, closed="neither")
        c1 = c2 = check_number("C1", self.C1, 0, closed="neither")
        if self.C2 is None:
            check_number("neutral_share", self.neutral_share, 0, 1, closed="left")
        elif (c2 := check_number("C2", self.C2)) < c1:
            raise InputError(
                f"C2 is {c2:g}, below C1 = {c1:g}, which would reverse the two planes. Use a C2 of at least C1, "
                "or leave it out and give neutral_share."
            )
        return Penalty(c1, c2, _POWERS[self.loss])

    def _learn_basis(self, experiment: Experiment, seed: int) -> SVMBasis:
        basis = SVMBasis.learn(experiment.features, experiment.weight, standardize=self.standardize)
        if self.kernel == "linear":
            return basis
        return basis.with_rbf(experiment.features, self.n_components, self.gamma, seed)

    def _predict(self, features: Features) -> Floats:
        return np.asarray(self._stacked("intercept") + self._stacked("slope") * self._scores(features))

    def _formula(self) -> Formula:
        linear = self._linear_model()
        return super()._formula() if linear is None else Formula.of(linear)

    def _linear_model(self) -> LinearModel | None:
        coefficients = self._stacked("coef").T * self._stacked("slope")
        if self.basis_.kernel_map is not None:
            return None
        return LinearModel(self.basis_.design, coefficients, self._stacked("intercept"))

    def _scores(self, features: Features) -> Floats:
        return self.basis_.scores(features, self._stacked("coef"))

    def _stacked(self, field: str) -> Array:
        check_is_fitted(self, "contrasts_")
        return np.array([getattr(contrast, field) for contrast in self.contrasts_])

    def _by_treatment(self, field: str) -> Any:
        values = self._stacked(field)
        return values[0] if len(values) == 1 else values

    def _check_learned(self) -> None:
        self.basis_.check(self.schema_)
        require(all(isinstance(contrast, SVMContrast) for contrast in self.contrasts_), "a plane is malformed")
        shape = (len(self.arms_.treatments), self.basis_.width)
        require(self._stacked("coef").shape == shape, "the planes do not fit the features and the arms")


def _default_ratios(problem: Problem, penalty: Penalty, population: Floats | None) -> list[float]:
    widest = planes_for_share(problem, penalty, population, 0.99).penalty.c2 / penalty.c1
    return list(np.geomspace(1.0, widest if widest > 1 else 2.0, _PATH_POINTS))
