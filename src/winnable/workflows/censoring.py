"""A censored outcome as part of a study."""

from dataclasses import dataclass, replace
from typing import Any

import pandas as pd

from winnable.arrays import Array, Booleans, Floats, Integers
from winnable.data.experiment import Experiment
from winnable.errors import without_warnings
from winnable.survival.curves import SurvivalCurves, survival_curves
from winnable.survival.follow_up import FollowUp
from winnable.survival.outcome import survival_outcome
from winnable.workflows.roles import Roles


@dataclass(frozen=True, eq=False)
class Censoring:
    time: Floats
    event: Booleans
    horizon: float
    measure: str

    @classmethod
    def check(cls, frame: pd.DataFrame, roles: Roles) -> "Censoring":
        follow_up = FollowUp.check(
            frame[roles.time], frame[roles.event], frame[roles.treatment], None, roles.event_label
        )
        return cls(
            follow_up.time, follow_up.event, follow_up.check_horizon(roles.horizon, roles.measure), roles.measure
        )

    @property
    def name(self) -> str:
        return f"{'survival' if self.measure == 'survival' else 'time survived up'} to {self.horizon:,.10g}"

    @property
    def span(self) -> float:
        """The range within which any group's true mean lies."""
        return 1.0 if self.measure == "survival" else self.horizon

    def take(self, rows: Array | slice) -> "Censoring":
        return replace(self, time=self.time[rows], event=self.event[rows])

    def column(self, arm: pd.Series, weight: pd.Series | None) -> pd.Series:
        return pd.Series(self._corrected(treatment=arm, sample_weight=weight), name=self.name)

    def outcome(self, arm: Integers, weight: Floats | None, fold: Integers) -> Floats:
        """Corrected within each fold."""
        # `column` has given the same warnings, with the arms' labels in place of their codes.
        with without_warnings():
            return self._corrected(treatment=arm, sample_weight=weight, folds=fold)

    def curves(self, experiment: Experiment) -> SurvivalCurves:
        arm = pd.Categorical.from_codes(experiment.arm, pd.Index(experiment.arms.labels, dtype=object))
        weight = experiment.balancing_weights()
        return survival_curves(self.time, self.event, treatment=arm, sample_weight=weight, unit=experiment.unit)

    def _corrected(self, **design: Any) -> Floats:
        return survival_outcome(self.time, self.event, horizon=self.horizon, measure=self.measure, **design)
