"""All that an analysis found, apart from how it is shown. It holds summaries, and none of the user's rows."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from winnable.arrays import Label
from winnable.data.arms import Arms
from winnable.data.experiment import Experiment
from winnable.data.outcomes import Outcome
from winnable.evaluation.design.assignment import count_without_overlap
from winnable.evaluation.design.balance import experiment_balance
from winnable.evaluation.uplift_curves import Comparison
from winnable.survival.curves import SurvivalCurves
from winnable.workflows.drivers import Driver
from winnable.workflows.evidence import SIGNIFICANCE, Effect, Ranking
from winnable.workflows.money import Money
from winnable.workflows.portraits import Portraits
from winnable.workflows.roles import Roles
from winnable.workflows.study import Study

_OVERLAP_EDGES = np.linspace(0, 1, 26)


@dataclass(frozen=True, eq=False)
class Description:
    """The data, and the checks made on them."""

    source: str
    roles: Roles
    arms: Arms
    outcome: Outcome
    features: list[str]
    by_arm: pd.DataFrame  # rows, units and the mean outcome, control first
    n_units: int | None
    id_columns: list[str]
    blank_outcomes: dict[str, int]
    blank_arms: int
    estimated_propensity: bool
    balance: pd.DataFrame | None
    overlap: dict[Label, pd.DataFrame]  # by treatment: the shares of its rows and the control's, by propensity
    rows_without_overlap: int
    survival: SurvivalCurves | None

    @property
    def n_rows(self) -> int:
        return int(self.by_arm["rows"].sum())

    @property
    def is_trial(self) -> bool:
        """Whether to speak of help and harm, and not of a campaign."""
        return self.outcome.minimize or self.survival is not None

    @classmethod
    def of(cls, study: Study) -> "Description":
        experiment = study.experiment
        return cls(
            source=study.source,
            roles=study.roles,
            arms=experiment.arms,
            outcome=experiment.outcome,
            features=experiment.features.schema.names,
            by_arm=_by_arm(experiment),
            n_units=None if experiment.unit is None else len(np.unique(experiment.unit)),
            id_columns=study.id_columns,
            blank_outcomes=study.blank_outcomes,
            blank_arms=study.blank_arms,
            estimated_propensity=study.estimated_propensity,
            balance=experiment_balance(experiment) if len(experiment.features.schema) else None,
            overlap=_overlap(experiment),
            rows_without_overlap=count_without_overlap(experiment),
            survival=None if study.censoring is None else study.censoring.curves(experiment),
        )


@dataclass(frozen=True)
class Rivalry:
    """Two scores for one treatment. `p_value` is two-sided, and allows for all the pairs compared."""

    treatment: Label
    first: str
    second: str
    comparison: Comparison
    p_value: float

    @property
    def is_shown(self) -> bool:
        return self.p_value < SIGNIFICANCE


@dataclass(frozen=True)
class Holdout:
    """How the model was tested. `rows` counts those scored in one split."""

    splits: int
    folds: int
    rows: int


@dataclass(frozen=True, eq=False)
class Findings:
    """`model` is None where scores were evaluated. `holdout` is None there, and where rows were too few."""

    data: Description
    effects: list[Effect]
    rankings: list[Ranking]
    seed: int
    notes: list[str]
    model: Any = None
    holdout: Holdout | None = None
    importance: pd.DataFrame | None = None
    drivers: dict[Label, list[Driver]] = field(default_factory=dict)
    rivalries: list[Rivalry] = field(default_factory=list)
    money: Money | None = None
    portraits: Portraits = field(default_factory=Portraits)

    def rankings_of(self, treatment: Label) -> list[Ranking]:
        return [ranking for ranking in self.rankings if ranking.treatment == treatment]

    def best_ranking(self, treatment: Label) -> Ranking | None:
        """The largest area, among those that beat random targeting if any does."""
        rankings = self.rankings_of(treatment)
        return max(rankings, key=lambda one: (one.beats_random, one.curve.area_above_random), default=None)

    def share_to_treat(self, effect: Effect) -> float | None:
        """At the given prices, or if treating is free. Without evidence that rows differ: all, none or unknown."""
        if self.data.roles.prices is not None:
            return None if self.money is None else self.money.alone[effect.treatment].share
        ranking = self.best_ranking(effect.treatment)
        if ranking is not None and ranking.beats_random:
            return ranking.cutoff.share
        return float((effect.estimate.value < 0) == self.data.outcome.minimize) if effect.is_shown else None


def _by_arm(experiment: Experiment) -> pd.DataFrame:
    weight = experiment.weights()
    means = np.bincount(experiment.arm, weight * experiment.y) / np.bincount(experiment.arm, weight)
    table = pd.DataFrame({"arm": experiment.arms.labels, "rows": np.bincount(experiment.arm), "mean": means})
    if experiment.unit is not None:
        table["units"] = pd.Series(experiment.unit).groupby(experiment.arm).nunique().to_numpy()
    return table


def _overlap(experiment: Experiment) -> dict[Label, pd.DataFrame]:
    if experiment.propensity is None:
        return {}
    tables = {}
    for code, label in enumerate(experiment.arms.treatments, start=1):
        chance = experiment.propensity[:, code] / (experiment.propensity[:, code] + experiment.propensity[:, 0])
        counts = [np.histogram(chance[experiment.arm == arm], _OVERLAP_EDGES)[0] for arm in (0, code)]
        control, treated = (count / count.sum() for count in counts)
        ends = {"from": _OVERLAP_EDGES[:-1], "to": _OVERLAP_EDGES[1:]}
        tables[label] = pd.DataFrame({**ends, "control": control, "treated": treated})
    return tables
