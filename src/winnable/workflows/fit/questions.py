"""The questions that a user may ask beside "did it work?": their columns, and their answers."""

from dataclasses import dataclass, field, replace

import pandas as pd

from winnable.arrays import Array, Floats, Label
from winnable.data.arms import Factors
from winnable.data.experiment import Experiment
from winnable.data.outcomes import Outcome
from winnable.data.schema import Features
from winnable.errors import InputError
from winnable.evaluation.contrast import Contrast
from winnable.evaluation.design.permutation import most_telling
from winnable.evaluation.effects import effect_of
from winnable.evaluation.secondary.arms import Comparisons, arm_comparisons_of, factorial_effects_of
from winnable.evaluation.secondary.guardrails import OutcomeEffects, fit_guardrail, read_guardrail
from winnable.evaluation.secondary.projection import Projection, projection_of
from winnable.evaluation.secondary.receipt import EffectIfReceived, effect_if_received_of, read_receipt
from winnable.evaluation.secondary.risk import RiskEffects, risk_effects_of
from winnable.evaluation.secondary.sensitivity import Sensitivity, measured_strengths, sensitivity_of
from winnable.evaluation.secondary.subgroups import Subgroups, subgroups_of, warn_of_empty_subgroups
from winnable.nuisance.fitting import Nuisances, fit_nuisances
from winnable.workflows.fit.roles import Roles


@dataclass(frozen=True, eq=False)
class Questions:
    """The columns that the questions name, lined up with the experiment's rows."""

    receipt: Floats | None = None  # (rows, treatments)
    guardrails: dict[str, tuple[Outcome, Floats]] = field(default_factory=dict)
    columns: Features | None = None  # of subgroups and of the projection
    factors: Factors | None = None

    @classmethod
    def read(cls, frame: pd.DataFrame, roles: Roles, experiment: Experiment, factors: Factors | None) -> "Questions":
        named = list(dict.fromkeys([*roles.subgroups, *roles.projection]))
        frame = frame[[*named, *roles.later_columns]].iloc[experiment.given_rows]
        warn_of_empty_subgroups(frame[list(roles.subgroups)])
        return cls(
            receipt=None if roles.received is None else read_receipt(frame[roles.received], experiment),
            guardrails={name: read_guardrail(frame[name], experiment) for name in roles.guardrails},
            columns=Features.learn(frame, named) if named else None,
            factors=factors,
        )

    def take(self, rows: Array | slice) -> "Questions":
        return replace(
            self,
            receipt=None if self.receipt is None else self.receipt[rows],
            guardrails={name: (outcome, y[rows]) for name, (outcome, y) in self.guardrails.items()},
            columns=self.columns and self.columns.take(rows),
        )

    def arrays(self) -> list[Array]:
        receipt, columns = () if self.receipt is None else self.receipt.T, self.columns.columns if self.columns else ()
        return [*receipt, *(y for _, y in self.guardrails.values()), *columns]


@dataclass(frozen=True, eq=False)
class Answers:
    """Each is empty unless it was asked for. The dicts are by treatment."""

    if_received: dict[Label, EffectIfReceived] = field(default_factory=dict)
    guardrails: OutcomeEffects | None = None
    guardrail_outcomes: dict[str, Outcome] = field(default_factory=dict)
    subgroups: dict[Label, Subgroups] = field(default_factory=dict)
    by_risk: dict[Label, RiskEffects] = field(default_factory=dict)
    projection: dict[Label, Projection] = field(default_factory=dict)
    arms: Comparisons | None = None
    factorial: Comparisons | None = None
    sensitivity: dict[Label, Sensitivity] = field(default_factory=dict)


def fit_guardrail_nuisances(
    questions: Questions, experiment: Experiment, seed: int, n_jobs: int | None
) -> dict[str, Nuisances]:
    return {name: fit_guardrail(experiment, *own, seed, n_jobs) for name, own in questions.guardrails.items()}


def answer_questions(
    questions: Questions,
    roles: Roles,
    nuisances: Nuisances,
    guardrails: dict[str, Nuisances],
    seed: int,
    n_jobs: int | None,
) -> Answers:
    """All on every row, from the same nuisance models as the average effect."""
    experiment, outcomes = nuisances.experiment, nuisances.by_arm
    codes, found = dict(enumerate(experiment.arms.treatments, start=1)), Answers()
    if (receipt := questions.receipt) is not None:
        for code, label in codes.items():
            asked = receipt[:, code - 1], str(roles.received)
            found.if_received[label] = effect_if_received_of(experiment, outcomes, code, *asked, n_jobs=n_jobs)
    if guardrails:
        effects = {
            (name, label): effect_of(Contrast.of(own.experiment, code, own.outcomes))
            for name, own in guardrails.items()
            for code, label in codes.items()
        }
        found.guardrail_outcomes.update({name: own.experiment.outcome for name, own in guardrails.items()})
        found = replace(found, guardrails=OutcomeEffects.of(effects))
    if (columns := questions.columns) is not None:
        contrasts = {label: Contrast.of(experiment, code, outcomes) for code, label in codes.items()}
        if roles.subgroups:
            subgroups = subgroups_of(list(contrasts.values()), columns.named(roles.subgroups))
            found.subgroups.update(zip(contrasts, subgroups, strict=True))
        for label in contrasts if roles.projection else ():
            found.projection[label] = projection_of(contrasts[label], columns.named(roles.projection))
    if roles.by_risk:
        found.by_risk.update(_by_risk(nuisances, seed, n_jobs))
    if roles.compare_arms:
        found = replace(found, arms=arm_comparisons_of(experiment, outcomes))
    if questions.factors is not None:
        found = replace(found, factorial=factorial_effects_of(experiment, outcomes, questions.factors))
    if roles.sensitivity:
        found.sensitivity.update(_sensitivity(nuisances, roles, seed, n_jobs))
    return found


def _by_risk(nuisances: Nuisances, seed: int, n_jobs: int | None) -> dict[Label, RiskEffects]:
    experiment, outcomes = nuisances.experiment, nuisances.by_arm
    risk = outcomes[:, 0]
    if experiment.stratum is not None:
        # A stratum's level has seen the row's own outcome, and a risk may not have.
        risk = fit_nuisances(replace(experiment, censored=None, stratum=None), seed, n_jobs).by_arm[:, 0]
    if experiment.censored is not None and experiment.censored.measure == "survival":
        # The risk is that of the event, and not of escaping it.
        event = replace(experiment.outcome, kind="binary")
        experiment, outcomes, risk = replace(experiment, y=1 - experiment.y, outcome=event), 1 - outcomes, -risk
    codes = enumerate(experiment.arms.treatments, start=1)
    return {label: risk_effects_of(experiment, outcomes, code, risk) for code, label in codes}


def _sensitivity(nuisances: Nuisances, roles: Roles, seed: int, n_jobs: int | None) -> dict[Label, Sensitivity]:
    experiment, outcomes = nuisances.experiment, nuisances.by_arm
    if experiment.propensity is None and roles.assignment != "observational":
        raise InputError(
            "[[sensitivity=True|--sensitivity]] is for data whose arms were not drawn at random, and these were taken "
            'as random. Add [[assignment="observational"|--assignment observational]], or leave it out.'
        )
    columns = experiment.columns_before_treatment()
    names = [*most_telling(columns, experiment.chances()[:, 0])[:2], *most_telling(columns, outcomes[:, 0])[:2]]
    strengths = measured_strengths(experiment, list(dict.fromkeys(names)), seed, n_jobs)
    return {
        label: replace(sensitivity_of(experiment, outcomes, code), benchmarks=strengths[code - 1])
        for code, label in enumerate(experiment.arms.treatments, start=1)
    }
