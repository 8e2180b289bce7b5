"""The default model."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils.validation import check_is_fitted

from winnable.arrays import Floats, Label
from winnable.backend import Partitioned
from winnable.data.experiment import Experiment
from winnable.data.schema import Features
from winnable.data.subsampling import sample_arms_evenly
from winnable.engine.binning import Binner
from winnable.formula import Formula, Sum, write_formula
from winnable.parameters import RandomState, child_seeds
from winnable.storable import require, storable
from winnable.uplift.auto.blend import fit_blends, fit_corrections
from winnable.uplift.auto.description import COLUMNS, candidate_table, reason
from winnable.uplift.auto.partitioned import fit_on_partitions
from winnable.uplift.formula_based import FormulaUplift

MOST_ROWS_TO_CHOOSE = 500_000
MOST_ROWS_TO_REFINE = 3_000_000
# With more features than this, both samples shrink in proportion.
_FEATURES_AT_FULL_SIZE = 75


def sample_share(n_features: int) -> float:
    return min(1.0, _FEATURES_AT_FULL_SIZE / n_features)


@storable("AutoUplift")
class AutoUplift(FormulaUplift):
    """A blend of several models of uplift, weighted by how they do on held-out rows. There is nothing to tune.

    It cross-fits the outcome, fits linear, additive and boosted candidates for each treatment's effect, and weighs
    them by their held-out R-loss. Unless they clearly beat a constant, it predicts nearly a constant. `control`,
    `positive`, `assignment`, `vouch` and `random_state` are as for every estimator.

    Parameters
    ----------
    n_jobs : int, optional
        Threads. The default is every core that the process may use.

    Attributes
    ----------
    candidates_ : data frame with each treatment's candidates, their held-out losses and their weights
    """

    candidates_: pd.DataFrame
    reasons_: tuple[str, ...]
    baseline_: Formula  # the expected outcome, averaged over the arms by `arm_shares_`
    arm_shares_: Floats

    def __init__(
        self,
        *,
        control: Label | None = None,
        positive: Label | None = None,
        assignment: str = "check",
        vouch: Sequence[str] = (),
        random_state: RandomState = None,
        n_jobs: int | None = None,
    ) -> None:
        self.control = control
        self.positive = positive
        self.assignment = assignment
        self.vouch = vouch
        self.random_state = random_state
        self.n_jobs = n_jobs

    def _fit(self, experiment: Experiment, seed: int) -> None:
        sample_seed, blend_seed, refining_seed = child_seeds(seed, 3)
        size = sample_share(len(self.schema_))
        sample = sample_arms_evenly(experiment, round(size * MOST_ROWS_TO_CHOOSE), sample_seed)
        uplifts, binner = self.choose(sample, blend_seed)
        if sample is not experiment:
            larger = sample_arms_evenly(experiment, round(size * MOST_ROWS_TO_REFINE), sample_seed)
            expected = self.outcomes_of(larger.features, self._predict(larger.features))
            corrections = fit_corrections(larger, expected, binner, refining_seed, self.n_jobs)
            self.uplift_ = write_formula(list(map(Sum.__add__, uplifts, corrections)))
            self.reasons_ += (
                f"That was chosen on a sample of {sample.n_rows:,} rows, and then refined on {larger.n_rows:,}.",
            )

    def _fit_partitions(self, rows: Partitioned[Experiment], seed: int) -> None:
        fit_on_partitions(self, rows, round(sample_share(len(self.schema_)) * MOST_ROWS_TO_CHOOSE), seed)

    def choose(self, sample: Experiment, seed: int) -> tuple[list[Sum], Binner]:
        """Make the blend of these rows the model. Returns what refining it needs."""
        blends = fit_blends(sample, seed, self.n_jobs)
        treatments, uplifts = sample.arms.treatments, [blend.uplift for blend in blends.by_treatment]
        self.candidates_ = candidate_table(treatments, blends.by_treatment)
        self.reasons_ = tuple(map(reason, treatments, blends.by_treatment))
        self.arm_shares_ = sample.arm_shares()
        by_arm = zip(blends.outcomes, self.arm_shares_, strict=True)
        self.baseline_ = write_formula([sum((outcome * share for outcome, share in by_arm), Sum())])
        self.uplift_ = write_formula(uplifts)
        return uplifts, blends.binner

    def describe(self) -> str:
        """What was chosen and why, a line for each treatment. `candidates_` has the figures."""
        check_is_fitted(self, "schema_")
        return "\n".join(self.reasons_)

    def predict_outcomes(self, X: Any) -> pd.DataFrame:
        """Each row's expected outcome under each arm: a column an arm, control first.

        A treatment's column minus the control's is `predict`, unless a chance had to be cut off at 0 or 1.
        """
        features = self._encode(X)
        return self._outcome_frame(X, self.outcomes_of(features, self.predict_features(features)))

    def outcomes_of(self, features: Features, uplift: Floats) -> Floats:
        control = self.baseline_.predict(features, self.n_jobs) - uplift @ self.arm_shares_[1:, None]
        return np.hstack([control, control + uplift])

    def _check_learned(self) -> None:
        super()._check_learned()
        require(isinstance(self.baseline_, Formula), "its model of the outcome is missing")
        self.baseline_.check(self.schema_, 1)
        shares = self.arm_shares_
        require(shares.shape == (len(self.arms_),) and np.isfinite(shares).all(), "its arms' shares are malformed")
        is_text = all(isinstance(line, str) for line in self.reasons_)
        require(is_text and list(self.candidates_.columns) == COLUMNS, "its account of the candidates is malformed")
