"""The default model."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from winnable.arrays import Floats, Label
from winnable.data.design import Design
from winnable.data.experiment import Experiment
from winnable.parameters import RandomState, child_seeds
from winnable.storage.registry import storable
from winnable.uplift.auto.candidates import Comparison, from_outcome_model, on_link_scale, on_outcome_scale
from winnable.uplift.auto.stacking import stack
from winnable.uplift.expression import Sum, write_formula
from winnable.uplift.formula_based import FormulaUplift
from winnable.uplift.outcome_model import OutcomeModel
from winnable.uplift.regression.rows import FoldedRows


@storable
class AutoUplift(FormulaUplift):
    """A blend of several models of uplift, weighted by how they do on held-out rows. There is nothing to tune."""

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
        fold_seed, outcome_seed, effect_seed = child_seeds(seed, 3)
        rows = FoldedRows.of(experiment, fold_seed, self.n_jobs)
        outcomes = OutcomeModel.fit(experiment, rows, outcome_seed, self.n_jobs)
        design = Design.learn(experiment.features, max_indicators=30)
        uplifts, table = [], []
        for arm in range(1, experiment.n_arms):
            comparison = Comparison(experiment, rows, outcomes, np.ones(len(rows)), [arm])
            candidates = from_outcome_model(comparison)
            candidates += on_outcome_scale(comparison, design, effect_seed, self.n_jobs)
            candidates += on_link_scale(comparison, design, effect_seed, self.n_jobs)
            weights, losses, constant = stack(comparison, candidates)
            blend = sum((one.model * weight for one, weight in zip(candidates, weights, strict=True)), Sum())
            uplifts.append(blend + (constant - write_formula([blend]).predict(experiment.features).mean()))
            label = experiment.arms.labels[arm]
            table += [(label, one.name, *row) for one, *row in zip(candidates, losses, weights, strict=True)]
        self.uplift_ = write_formula(uplifts)
        self.arm_shares_ = experiment.arm_shares()
        means = zip(outcomes.means, self.arm_shares_, strict=True)
        self.baseline_ = write_formula([sum((mean * share for mean, share in means), Sum())])
        self.candidates_ = pd.DataFrame(table, columns=["treatment", "candidate", "held_out_loss", "weight"])

    def describe(self) -> str:
        """What was chosen and why, a sentence for each treatment."""
        best = self.candidates_.loc[self.candidates_.groupby("treatment", sort=False)["weight"].idxmax()]
        return "\n".join(f"For {row.treatment!r}, most weight went to {row.candidate}." for row in best.itertuples())

    def predict_outcomes(self, X: Any) -> Floats:
        """The expected outcome under each arm, as (rows, arms), the control first and then `treatments_`."""
        features = self._encode(X)
        uplift = np.column_stack([np.zeros(features.n_rows), self.predict_features(features)])
        outcomes = self.baseline_.predict(features, self.n_jobs) + uplift - uplift @ self.arm_shares_[:, None]
        return np.clip(outcomes, 0.0, 1.0) if self.outcome_.is_rate else outcomes
