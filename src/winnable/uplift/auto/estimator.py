"""The default model."""

from collections.abc import Sequence
from copy import copy
from dataclasses import replace
from typing import Any, Self, cast

import numpy as np
import pandas as pd
from scipy.special import stdtrit
from sklearn.utils.validation import check_is_fitted

from winnable.arrays import Floats, Label
from winnable.backend import Partitioned
from winnable.data.doses import Doses
from winnable.data.experiment import Experiment
from winnable.data.folds import sample_arms_evenly
from winnable.data.frames import refuse_dask
from winnable.data.schema import Features
from winnable.data.values import plain_label
from winnable.engine.binning import Binner
from winnable.errors import InputError
from winnable.formula import Formula, Sum, write_formula
from winnable.limits import MAX_ARMS
from winnable.nuisance.outcome_model import combine
from winnable.parameters import RandomState, check_flag, check_level, child_seeds
from winnable.storable import require, storable
from winnable.uplift.auto.blend import CANDIDATE_COLUMNS, fit_blend
from winnable.uplift.auto.refining import fit_corrections, sample_to_choose_on
from winnable.uplift.base import FormulaUplift
from winnable.uplift.intervals import IntervalUplift

# More rows would hardly change which candidates are chosen, and trees can use them far more cheaply.
MOST_ROWS_TO_CHOOSE = 500_000
MOST_ROWS_TO_REFINE = 3_000_000
# With more features or arms than this, both samples shrink in proportion, to bound the memory.
_FEATURES_AT_FULL_SIZE, _ARMS_AT_FULL_SIZE = 75, 11


def sample_share(n_features: int, n_arms: int) -> float:
    return min(1.0, _FEATURES_AT_FULL_SIZE / n_features, _ARMS_AT_FULL_SIZE / n_arms)


@storable("AutoUplift")
class AutoUplift(FormulaUplift, IntervalUplift):
    """A blend of several models of uplift, weighted by how they do on held-out rows. There is nothing to tune.

    It cross-fits the outcome, fits linear, additive and sampled Bayesian candidates for the effects, and stacks them
    by their held-out R-loss (Nie and Wager, 2021). Unless they clearly beat a constant, it predicts nearly a constant.
    Several treatments share what they have in common, and every row gets an interval.

    Parameters
    ----------
    dose : bool, default False
        The arms are amounts of one treatment, whose effect changes smoothly with the amount. `predict` then has a
        column for each level in rising order, and `predict_dose` gives any dose between. A continuous amount is
        grouped into up to ten levels. The control is dose 0, or else the lowest level.
    control : label, optional
        The control arm. It may be left out for 0/1 or boolean arms, and for doses.
    positive : label, optional
        The outcome that counts as a success, where that is not 1, True or "yes".
    assignment : {"check", "random", "observational"}, default "check"
        "check" stops if a feature predicts the arm, "random" trusts the design, and "observational" corrects
        with cross-fitted propensities. A `propensity` given to `fit` replaces all three.
    vouch : sequence of str
        Columns that all but restate the outcome, and that you know were measured before treatment.
    random_state : int, optional
        Fixes the result, whatever `n_jobs` is.
    n_jobs : int, optional
        Threads. The default is every core that the process may use.

    Attributes
    ----------
    candidates_ : DataFrame
        Each treatment's candidates, with their held-out losses and their weights.
    """

    candidates_: pd.DataFrame
    reasons_: tuple[str, ...]
    baseline_: Formula  # the expected outcome, averaged over the arms by `arm_shares_`
    arm_shares_: Floats
    standard_error_: Formula  # of each treatment's uplift; a file of release 0.1 lacks it
    degrees_of_freedom_: float

    def __init__(
        self,
        *,
        dose: bool = False,
        control: Label | None = None,
        positive: Label | None = None,
        assignment: str = "check",
        vouch: Sequence[str] = (),
        random_state: RandomState = None,
        n_jobs: int | None = None,
    ) -> None:
        self.dose = dose
        self.control = control
        self.positive = positive
        self.assignment = assignment
        self.vouch = vouch
        self.random_state = random_state
        self.n_jobs = n_jobs

    @property
    def takes_doses(self) -> bool:
        """Whether the arms are read as amounts of one treatment."""
        check_flag("dose", self.dose)
        return bool(self.dose)

    def _fit(self, experiment: Experiment, seed: int) -> None:
        self._fit_partitions(Partitioned.whole(experiment, experiment.n_rows), seed)

    def _fit_partitions(self, rows: Partitioned[Experiment], seed: int) -> None:
        sample_seed, blend_seed, refining_seed = child_seeds(seed, 3)
        size, chosen = sample_share(len(self.schema_), len(self.arms_)), copy(self)
        chosen.n_jobs = rows.threads(self.n_jobs)
        chosen, (uplifts, binner), n_sampled = sample_to_choose_on(
            rows, round(size * MOST_ROWS_TO_CHOOSE), sample_seed
        ).ask(lambda sample, model: (model, model.choose(sample, blend_seed), sample.n_rows), chosen)
        self.__dict__.update(vars(chosen), n_jobs=self.n_jobs)
        if n_sampled == rows.n_rows:
            return
        # A cluster refines on every row. One machine would gain too little for the time.
        if rows.parts.is_whole:
            larger = sample_arms_evenly(rows.sample.get(), round(size * MOST_ROWS_TO_REFINE), sample_seed)
            rows = Partitioned.whole(larger, larger.n_rows)
        expected = rows.map(lambda own: chosen.outcomes_of(own.features, chosen._predict(own.features)))
        corrections = fit_corrections(rows, expected, binner, refining_seed, self.n_jobs)
        self.uplift_ = write_formula(list(map(Sum.__add__, uplifts, corrections)))
        refined = f"{'' if rows.parts.is_whole else 'all '}{rows.n_rows:,}"
        self.reasons_ += (f"That was chosen on a sample of {n_sampled:,} rows, and then refined on {refined}.",)

    def choose(self, sample: Experiment, seed: int) -> tuple[list[Sum], Binner]:
        """Make the blend of these rows the model. Returns what refining it needs."""
        blend = fit_blend(sample, seed, self.n_jobs)
        treatments, self.arm_shares_ = sample.arms.treatments, sample.arm_shares()
        self.candidates_ = blend.candidate_table(treatments)
        self.reasons_ = tuple(blend.reason(index, label) for index, label in enumerate(treatments))
        self.baseline_ = write_formula(combine(blend.outcomes, self.arm_shares_[:, None]))
        self.uplift_, self.standard_error_ = write_formula(blend.uplifts), write_formula(blend.standard_errors)
        n_independent = sample.n_rows if sample.unit is None else len(np.unique(sample.unit))
        self.degrees_of_freedom_ = float(max(n_independent - sample.n_arms, 1))
        return blend.uplifts, blend.binner

    def describe(self) -> str:
        """What was chosen and why. `candidates_` has the figures.

        Returns
        -------
        str
            A line for each treatment.
        """
        check_is_fitted(self, "schema_")
        return "\n".join(self.reasons_)

    def predict_outcomes(self, X: Any) -> pd.DataFrame:
        """Each row's expected outcome under each arm.

        Parameters
        ----------
        X : table or array
            Rows with the features that the model was fitted on.

        Returns
        -------
        DataFrame
            A column for each arm, with the control first. A treatment's column minus the control's is `predict`,
            unless a probability had to be cut off at 0 or 1.
        """
        features = self._encode(X)
        return self._outcome_frame(X, self.outcomes_of(features, self.predict_features(features)))

    def outcomes_of(self, features: Features, uplift: Floats) -> Floats:
        """Expected outcomes as (rows, arms), for encoded rows whose uplift is known."""
        control = self.baseline_.predict(features, self.n_jobs) - uplift @ self.arm_shares_[1:, None]
        return np.hstack([control, control + uplift])

    def predict_dose(self, X: Any, dose: Any) -> Floats:
        """Each row's uplift at any dose within the range that the model was fitted on. It needs `dose=True`.

        Parameters
        ----------
        X : table or array
            Rows with the features that the model was fitted on.
        dose : float or array
            One dose for all rows, or one for each.

        Returns
        -------
        ndarray of shape (rows,)
            The outcome at that dose minus the outcome at the control's.
        """
        refuse_dask(X)
        features, weights = self._encode(X), self._interpolation(self._doses().checked(dose))
        if len(weights) not in (1, features.n_rows):
            raise InputError(
                f"There are {len(weights):,} doses for {features.n_rows:,} rows. Pass one dose, or one for each row. "
                "For every row at several doses, use at_doses(doses).predict(X)."
            )
        largest = self.outcome_.largest_uplift
        return np.asarray(np.clip(np.sum(self._predict(features) * weights, axis=1), -largest, largest))

    def at_doses(self, doses: Sequence[float]) -> Self:
        """The same fitted model with other doses as its treatments. It needs `dose=True`.

        Parameters
        ----------
        doses : sequence of float
            Doses within the range that the model was fitted on, other than the control's.

        Returns
        -------
        AutoUplift
            A copy whose predictions, intervals, explanations and SQL have a column for each dose, in rising order.
        """
        known = self._doses()
        wanted = np.unique(known.checked(doses))
        if not 0 < len(wanted) < MAX_ARMS or known.control in wanted:
            raise InputError(f"Give 1 to {MAX_ARMS - 1} doses, without the control's ({known.control:g}).")
        weights, uplifts, other = self._interpolation(wanted), self.uplift_.sums(), copy(self)
        other.arms_ = replace(self.arms_, treatments=tuple(map(plain_label, wanted)))
        other.uplift_ = write_formula(combine(uplifts, weights.T))
        # The levels' errors move together, so they are interpolated as the uplift is. None may offset another.
        other.standard_error_ = write_formula(combine(self.standard_error_.sums(), np.abs(weights.T)))
        other.baseline_ = write_formula([self.baseline_.sums()[0] - combine(uplifts, self.arm_shares_[1:, None])[0]])
        other.arm_shares_ = np.eye(len(wanted) + 1)[0]
        return other

    def _doses(self) -> Doses:
        check_is_fitted(self, "schema_")
        if self.arms_.doses is None:
            raise InputError("The model's arms are not doses. Fit it with [[dose=True|--dose]].")
        return self.arms_.doses

    def _interpolation(self, doses: Floats) -> Floats:
        return self._doses().interpolation(doses, np.array(self.arms_.treatments, dtype=np.float64))

    def require_intervals(self) -> None:
        """Raise an `InputError` if the model comes from a file that holds no intervals."""
        if not hasattr(self, "standard_error_"):
            raise InputError("This model has no intervals, because winnable 0.1 fitted it. Fit it again to get them.")

    def _interval(self, features: Features, level: float) -> Floats:
        uplift, margin = (
            self._predict(features),
            self._quantile(level) * self.standard_error_.predict(features, self.n_jobs),
        )
        return np.array([uplift - margin, uplift + margin])

    def interval_formula(self, level: float = 0.95) -> Formula:
        """What `predict` and `predict_interval` compute, as plain arithmetic for SQL.

        Parameters
        ----------
        level : float, default 0.95
            As for `predict_interval`.

        Returns
        -------
        Formula
            Its outputs are each treatment's uplift, then the lower ends, and then the upper ends.
        """
        check_is_fitted(self, "schema_")
        self.require_intervals()
        quantile, largest = self._quantile(check_level(level)), self.outcome_.largest_uplift
        pairs = list(zip(self.uplift_.sums(), self.standard_error_.sums(), strict=True))
        ends = [uplift + error * (side * quantile) for side in (0, -1, 1) for uplift, error in pairs]
        return write_formula([end.linked(low=-largest, high=largest) for end in ends])

    def _quantile(self, level: float) -> float:
        return cast(float, stdtrit(self.degrees_of_freedom_, (1 + level) / 2))

    def _check_learned(self) -> None:
        super()._check_learned()
        require(isinstance(self.baseline_, Formula), "its model of the outcome is missing")
        self.baseline_.check(self.schema_, 1)
        shares = self.arm_shares_
        require(shares.shape == (len(self.arms_),) and np.isfinite(shares).all(), "its arms' shares are malformed")
        is_text = all(isinstance(line, str) for line in self.reasons_)
        is_table = list(self.candidates_.columns) == CANDIDATE_COLUMNS
        require(is_text and is_table, "its description of the candidates is malformed")
        if hasattr(self, "standard_error_"):
            require(
                isinstance(self.standard_error_, Formula) and self.degrees_of_freedom_ >= 1, "its errors are malformed"
            )
            self.standard_error_.check(self.schema_, len(self.arms_.treatments))
