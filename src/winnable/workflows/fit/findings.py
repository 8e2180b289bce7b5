"""All that an analysis found, apart from how it is shown. It holds summaries, and none of the user's rows."""

import re
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from winnable.arrays import Label
from winnable.data.arms import Arms
from winnable.data.drift import FeatureProfile
from winnable.data.experiment import Experiment
from winnable.data.follow_up import FollowUp
from winnable.data.outcomes import Outcome
from winnable.evaluation.design.balance import experiment_balance
from winnable.evaluation.design.overlap import POPULATION_NAMES, count_without_overlap
from winnable.evaluation.survival import SurvivalCurves
from winnable.nuisance.fitting import Nuisances
from winnable.nuisance.scores import weigh_population
from winnable.workflows.fit.contest import Contest, Rivalry
from winnable.workflows.fit.doses import DoseResponse
from winnable.workflows.fit.evidence import Effect, Ranking, best_of
from winnable.workflows.fit.money import Decision, Money
from winnable.workflows.fit.periods import Stability
from winnable.workflows.fit.provenance import Provenance
from winnable.workflows.fit.questions import Answers
from winnable.workflows.fit.roles import Roles
from winnable.workflows.fit.segments import Driver, SegmentProfiles
from winnable.workflows.fit.study import Study

_OVERLAP_EDGES = np.linspace(0, 1, 26)
# Only the report's nouns rest on these, and `people` overrules them.
_CLINICAL = re.compile("patient|placebo|drug|dead|death|died|mortal|relaps|stroke|therap|tumou?r|infect")
_COMMERCIAL = re.compile(
    "customer|churn|tenure|spend|offer|mail|campaign|subscri|cancel|discount|coupon|purchas|bought|revenue|contract"
)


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
    is_observational: bool
    strata: tuple[str, ...]  # those named, and any that were found
    n_strata: int
    has_propensity: bool
    is_adjusted: bool
    balance: pd.DataFrame | None
    overlap: dict[Label, pd.DataFrame]  # by treatment: the shares of its rows and the control's, by propensity
    rows_without_overlap: int
    survival: SurvivalCurves | None

    @property
    def n_rows(self) -> int:
        return int(self.by_arm["rows"].sum())

    @property
    def whose(self) -> str:
        """The population of the effects, in words."""
        population = self.roles.population if self.has_propensity else "all"
        return f"among {POPULATION_NAMES[population]}"

    @property
    def is_trial(self) -> bool:
        """Whether to speak of help and harm, and not of a campaign."""
        return self.outcome.minimize or self.survival is not None or self.people == "patients"

    @property
    def people(self) -> str:
        """What the rows are called: as the user says, or else as the columns' names suggest."""
        names = " ".join(map(str, [*self.roles.design_columns, *self.arms.labels, *self.features])).lower()
        if self.roles.people or _COMMERCIAL.search(names):
            return self.roles.people or "customers"
        return "patients" if self.outcome.minimize or self.survival is not None or _CLINICAL.search(names) else "people"

    @classmethod
    def of(cls, study: Study, nuisances: Nuisances) -> "Description":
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
            is_observational=study.is_observational,
            strata=experiment.strata_names,
            n_strata=0 if experiment.stratum is None else int(experiment.stratum.max()) + 1,
            has_propensity=experiment.propensity is not None,
            is_adjusted=nuisances.outcomes is not None,
            balance=experiment_balance(weigh_population(experiment)) if len(experiment.features.schema) else None,
            overlap=_overlap(experiment) if study.roles.propensity or study.roles.is_estimated else {},
            rows_without_overlap=count_without_overlap(experiment),
            survival=_survival(experiment),
        )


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
    decision: Decision | None = None
    contest: Contest | None = None
    stability: Stability | None = None
    provenance: Provenance | None = None
    profiles: tuple[FeatureProfile, ...] = ()
    segments: SegmentProfiles = field(default_factory=SegmentProfiles)
    answers: Answers = field(default_factory=Answers)

    @property
    def dose_response(self) -> DoseResponse | None:
        rows_by_arm = self.data.by_arm["rows"].to_numpy(dtype=np.float64)
        return DoseResponse.of(self.data.arms, [effect.estimate for effect in self.effects], rows_by_arm)

    def rankings_of(self, treatment: Label) -> list[Ranking]:
        return [ranking for ranking in self.rankings if ranking.treatment == treatment]

    def best_ranking(self, treatment: Label) -> Ranking | None:
        return best_of(self.rankings_of(treatment))

    @property
    def money(self) -> Money | None:
        return self.decision.money if self.decision else None

    def share_to_treat(self, effect: Effect) -> float | None:
        """What `target` gives this treatment, if it is the only one: at the given prices, or else if it is free.

        Without prices no plan was asked for, so it is None unless an effect or a ranking was shown.
        """
        if self.money is not None:
            return self.money.alone[effect.treatment].share
        ranking = self.best_ranking(effect.treatment)
        is_shown = effect.is_shown or (ranking is not None and ranking.beats_random)
        if self.decision is None or self.data.roles.prices is not None or not is_shown:
            return None
        return self.decision.free_shares[effect.treatment]


def _by_arm(experiment: Experiment) -> pd.DataFrame:
    weight = experiment.weights() * ~np.isnan(experiment.y)
    means = np.bincount(experiment.arm, weight * np.nan_to_num(experiment.y)) / np.bincount(experiment.arm, weight)
    table = pd.DataFrame({"arm": experiment.arms.labels, "rows": np.bincount(experiment.arm), "mean": means})
    if experiment.unit is not None:
        table["units"] = pd.Series(experiment.unit).groupby(experiment.arm).nunique().to_numpy()
    return table


def _survival(experiment: Experiment) -> SurvivalCurves | None:
    if (censored := experiment.censored) is None:
        return None
    weight = weigh_population(experiment).balancing_weights()
    follow_up = FollowUp(censored.time, censored.status, experiment.arm, experiment.arms.labels, weight)
    return SurvivalCurves(follow_up, experiment.unit, 0.95)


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
