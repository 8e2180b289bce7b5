"""The whole job of `winnable fit`: check a table, fit a model, and test it on rows that it did not see."""

from dataclasses import replace
from typing import Any

import numpy as np

from winnable import progress
from winnable.arrays import Integers
from winnable.backend import LOCAL, Backend, Parts, Remote
from winnable.data.drift import profile_features
from winnable.data.experiment import Experiment
from winnable.decisions.record import TrackRecord
from winnable.errors import warn
from winnable.nuisance.fitting import Nuisances
from winnable.parameters import RandomState, child_seeds, resolve_seed
from winnable.uplift.base import UpliftEstimator
from winnable.workflows.fit.blocks import check_designs, fit_block_nuisances, measure_blocks, read_blocks
from winnable.workflows.fit.evidence import Ranking, allow_for_several, judge_ranking
from winnable.workflows.fit.findings import Findings, Holdout
from winnable.workflows.fit.holdout import FEWEST_TO_HOLD_OUT, HeldOut, hold_out
from winnable.workflows.fit.money import FittedGuardrail, decide, read_prices
from winnable.workflows.fit.periods import compare_periods, split_periods
from winnable.workflows.fit.provenance import Provenance
from winnable.workflows.fit.questions import Answers, answer_questions, fit_guardrail_nuisances
from winnable.workflows.fit.roles import Roles
from winnable.workflows.fit.segments import SegmentProfiles, find_drivers, importance, profile_segments
from winnable.workflows.fit.selecting import for_target_list
from winnable.workflows.fit.study import Study
from winnable.workflows.models import make_model
from winnable.workflows.notes import keeping_notes
from winnable.workflows.results import plain_values

_OUTCOME_SETTINGS = ("time", "event", "event_label", "competing", "horizon", "measure", "good_event", "vouch")


def fit_table(
    table: Any, roles: Roles, model: Any, seed: RandomState, n_jobs: int | None, backend: Backend = LOCAL
) -> Findings:
    """`model` is a name or an estimator, which is left as it is. Each stage is done on every block of the study."""
    seed, n_jobs = resolve_seed(seed), backend.threads(n_jobs)
    estimator = make_model(model, random_state=seed, n_jobs=n_jobs)
    if backend is not LOCAL:
        estimator.require_fit_on_partitions()
    nuisance_seed, evidence_seed = child_seeds(seed, 2)
    holdout_seed, effects_seed, importance_seed = child_seeds(evidence_seed, 3)
    with keeping_notes() as notes:
        studies = read_blocks(table, for_target_list(table, roles), backend)
        studies.map_aloud(read_prices)  # a fault in them, or in the dates, should not wait for the fit
        studies.first().ask(split_periods, seed)
        studies = check_designs(studies, seed, n_jobs)
        nuisances = fit_block_nuisances(studies, nuisance_seed, n_jobs)
        answers, guardrails = _ask_further(studies, nuisances, nuisance_seed, n_jobs)
        fitted = _fit_on_all_rows(studies, nuisances, estimator, seed)
        # Before the held-out scores exist, so that the memory of the two does not add up.
        with progress.task("Measuring the effect"):
            data, effects = measure_blocks(studies, nuisances, effects_seed, n_jobs)
        fitted.rows_without_overlap_ = data.rows_without_overlap
        untested = Findings(data, effects, rankings=[], seed=seed, notes=[], model=fitted, answers=answers)
        seeds = holdout_seed, importance_seed
        findings = studies.first().ask(
            weigh_evidence, nuisances.first(), guardrails, untested, estimator, *seeds, n_jobs
        )
        if len(studies) > 1:
            _tell_of_blocks(len(studies), data.n_rows)
        provenance = Provenance.of(table, data.roles, data.arms, seed, model)
        return keep_record(replace(findings, notes=notes, provenance=provenance))


def _tell_of_blocks(count: int, n_rows: int) -> None:
    warn(
        f"The model and the effects come from all {n_rows:,} rows, which were dealt at random into {count} blocks. "
        "The held-out test, the profit, the charts, any further questions and the checks of the design use one block. "
        "The tested copies learned from that block alone, so the saved model is probably better than they are."
    )


def _ask_further(
    studies: Parts[Study], nuisances: Parts[Nuisances], seed: int, n_jobs: int | None
) -> tuple[Answers, Remote[dict[str, Nuisances]]]:
    """Before the model is fitted, so that a question which cannot be answered does not wait for it."""
    study = studies.first()
    guardrails = study.then(lambda own: fit_guardrail_nuisances(own.questions, own.experiment, seed, n_jobs))
    answers = study.ask(
        lambda own, fitted, beside: answer_questions(own.questions, own.roles, fitted, beside, seed, n_jobs),
        nuisances.first(),
        guardrails,
    )
    return answers, guardrails


def _test_guardrail(
    nuisances: Nuisances, seed: int, n_jobs: int | None, by_date: Integers | None, repeats: int
) -> FittedGuardrail:
    """The booster takes any outcome, and is quick."""
    booster = make_model("boosting", random_state=seed, n_jobs=n_jobs)
    splits = hold_out(nuisances, booster, seed, n_jobs, by_date, repeats)
    return FittedGuardrail(
        nuisances, booster.fit_experiment(nuisances.training_rows(), seed).set_params(n_jobs=None), splits
    )


def weigh_evidence(
    study: Study,
    nuisances: Nuisances,
    guardrails: dict[str, Nuisances],
    untested: Findings,
    estimator: UpliftEstimator,
    holdout_seed: int,
    importance_seed: int,
    n_jobs: int | None,
) -> Findings:
    """Test copies of `estimator` on held-out rows."""
    experiment, fitted = nuisances.experiment, untested.model
    periods = split_periods(study, holdout_seed)
    by_date = None if periods is None else periods.fold
    splits = hold_out(nuisances, estimator, holdout_seed, n_jobs, by_date)
    if not splits:
        warn(
            f"An arm has fewer than {FEWEST_TO_HOLD_OUT} {'units' if study.roles.unit else 'rows'}, too few to hold "
            "any out. The model was saved, but it is untested."
        )
    tested = {
        name: _test_guardrail(own, holdout_seed, n_jobs, by_date, len(splits)) for name, own in guardrails.items()
    }
    with progress.task("Weighing the evidence"):
        rankings = judge_model(experiment, splits)
        proven = [code for code, ranking in enumerate(rankings, start=1) if ranking.beats_random]
        drivers = find_drivers(splits[0], proven, importance_seed) if splits else {}
        shares = importance(fitted, experiment.features, importance_seed)
        decision, stability = decide(study, nuisances, fitted, splits, untested.effects, tested), None
        if periods is not None:
            scored = [splits[0].scored(code) for code in range(1, experiment.n_arms)]
            stability = compare_periods(study, periods, scored, decision.money.latest if decision.money else None)
        return replace(
            untested,
            rankings=rankings,
            holdout=_describe(splits),
            importance=shares,
            profiles=profile_features(study.experiment, shares.to_numpy().max(axis=1)),
            drivers={experiment.arms.labels[code]: found for code, found in drivers.items()},
            decision=decision,
            stability=stability,
            segments=profile_segments(splits[0], fitted, drivers, read_prices(study)) if splits else SegmentProfiles(),
        )


def keep_record(findings: Findings) -> Findings:
    """Write into the findings' model what `score`, `target` and `export` need of them."""
    beats_random = tuple(ranking.beats_random for ranking in findings.rankings) or (False,) * len(findings.effects)
    shown = tuple(effect.estimate.value if effect.is_shown else None for effect in findings.effects)
    shrinkage = findings.decision.rule.shrinkage if findings.decision else None
    settings = {name: value for name, value in vars(findings.data.roles).items() if name in _OUTCOME_SETTINGS}
    record = TrackRecord(beats_random, shown, plain_values(settings), shrinkage, findings.profiles)
    replace(record, guardrails=findings.decision.guardrails if findings.decision else ()).keep_in(findings.model)
    return findings


def judge_model(experiment: Experiment, splits: list[HeldOut]) -> list[Ranking]:
    """A ranking for each treatment, or none at all if no rows were held out."""

    def judge(code: int) -> Ranking:
        return judge_ranking("model", [split.scored(code) for split in splits])

    return allow_for_several([judge(code) for code in range(1, experiment.n_arms)] if splits else [])


def _fit_on_all_rows(
    studies: Parts[Study], nuisances: Parts[Nuisances], estimator: UpliftEstimator, seed: int
) -> UpliftEstimator:
    """The saved model carries the settings and the column names with which `fit` would give it again."""
    roles = studies.first().ask(lambda study: study.roles)
    with progress.task("Fitting on all rows"):
        fitted = with_settings(estimator, roles).fit_blocks(nuisances.map(Nuisances.training_rows), seed)
    return ready_to_save(fitted, roles)


def with_settings(estimator: UpliftEstimator, roles: Roles) -> UpliftEstimator:
    control = None if roles.factor else roles.control
    return make_model(
        estimator,
        dose=roles.dose,
        control=control,
        positive=roles.positive,
        assignment=roles.assignment,
        vouch=roles.vouch,
    )


def ready_to_save(fitted: UpliftEstimator, roles: Roles) -> UpliftEstimator:
    columns = {
        "treatment": None if roles.factor else roles.treatment,
        "sample_weight": roles.weight,
        "propensity": list(roles.propensity),
        "unit": roles.unit,
        "strata": list(roles.strata),
        "adjust_for": list(roles.adjust_for),
        "count": roles.count,
        "population": None if roles.population == "all" else roles.population,
    }
    fitted.role_columns_ = {role: names for role, names in columns.items() if names}
    # The machine that scores need not be the one that fitted.
    return fitted.set_params(n_jobs=None) if "n_jobs" in fitted.get_params(deep=False) else fitted


def _describe(splits: list[HeldOut]) -> Holdout | None:
    if not splits:
        return None
    fold = splits[0].fold
    return Holdout(len(splits), splits[0].n_models + 1, int(np.count_nonzero(fold >= 0)))
