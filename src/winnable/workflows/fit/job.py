"""The whole job of `winnable fit`: check a table, fit a model, and test it on rows that it did not see."""

from dataclasses import replace
from typing import Any

import numpy as np

from winnable import progress
from winnable.data.experiment import Experiment
from winnable.errors import warn
from winnable.evaluation.design.overlap import count_without_overlap
from winnable.nuisance.fitting import Nuisances
from winnable.parameters import RandomState, child_seeds, resolve_seed
from winnable.uplift.base import UpliftEstimator
from winnable.workflows.fit.drivers import find_drivers, importance
from winnable.workflows.fit.evidence import Ranking, allow_for_several, judge_ranking, measure_effects
from winnable.workflows.fit.findings import Description, Findings, Holdout
from winnable.workflows.fit.holdout import FEWEST_TO_HOLD_OUT, HeldOut, benefit_contrast, hold_out
from winnable.workflows.fit.money import count_money, read_prices
from winnable.workflows.fit.portraits import Portraits, draw_portraits
from winnable.workflows.fit.record import keep_record
from winnable.workflows.fit.repeats import Scored
from winnable.workflows.fit.roles import Roles
from winnable.workflows.fit.selecting import for_target_list
from winnable.workflows.fit.study import Study, check_design, fit_study_nuisances, read_study
from winnable.workflows.models import make_model
from winnable.workflows.notes import keeping_notes


def fit_table(table: Any, roles: Roles, model: Any, seed: RandomState, n_jobs: int | None) -> Findings:
    """`model` is a name or an estimator, which is left as it is."""
    seed = resolve_seed(seed)
    estimator = make_model(model, random_state=seed, n_jobs=n_jobs)
    nuisance_seed, evidence_seed = child_seeds(seed, 2)
    with keeping_notes() as notes:
        study = read_study(table, for_target_list(table, roles))
        read_prices(study)  # a fault in them should not wait for the fit
        study = check_design(study, seed, n_jobs)
        nuisances = fit_study_nuisances(study, nuisance_seed, n_jobs)
        fitted = _fit_on_all_rows(study, nuisances, estimator, seed)
        findings = weigh_evidence(study, nuisances, estimator, fitted, evidence_seed, n_jobs)
        return keep_record(replace(findings, seed=seed, notes=notes))


def weigh_evidence(
    study: Study,
    nuisances: Nuisances,
    estimator: UpliftEstimator,
    fitted: UpliftEstimator,
    seed: int,
    n_jobs: int | None,
) -> Findings:
    """Test copies of `estimator` on held-out rows. The caller adds the notes."""
    experiment = nuisances.experiment
    holdout_seed, effects_seed, importance_seed = child_seeds(seed, 3)
    # Before the held-out scores exist, so that the memory of the two does not add up.
    with progress.task("Measuring the effect"):
        data, effects = Description.of(study, nuisances), measure_effects(study, nuisances, effects_seed, n_jobs)
    splits = hold_out(nuisances, estimator, holdout_seed, n_jobs)
    if not splits:
        warn(
            f"An arm has fewer than {FEWEST_TO_HOLD_OUT} {'units' if study.roles.unit else 'rows'}, too few to hold "
            "any out. The model was saved, but it is untested."
        )
    with progress.task("Weighing the evidence"):
        rankings = judge_model(experiment, splits)
        proven = [code for code, ranking in enumerate(rankings, start=1) if ranking.beats_random]
        drivers = find_drivers(splits[0], proven, importance_seed) if splits else {}
        return Findings(
            data=data,
            effects=effects,
            rankings=rankings,
            seed=seed,
            notes=[],
            model=fitted,
            holdout=_describe(splits),
            importance=importance(fitted, experiment.features, importance_seed),
            drivers={experiment.arms.labels[code]: found for code, found in drivers.items()},
            money=count_money(study, splits, rankings),
            portraits=draw_portraits(splits[0], fitted, drivers, read_prices(study)) if splits else Portraits(),
        )


def judge_model(experiment: Experiment, splits: list[HeldOut]) -> list[Ranking]:
    """A ranking for each treatment, or none at all if no rows were held out."""

    def scored(split: HeldOut, code: int) -> Scored:
        uplift = split.uplift[:, code - 1]
        benefit = -uplift if experiment.outcome.minimize else uplift
        return Scored(benefit_contrast(split.experiment, code, split.outcomes), benefit, split.fold)

    def judge(code: int) -> Ranking:
        return judge_ranking("model", [scored(split, code) for split in splits])

    return allow_for_several([judge(code) for code in range(1, experiment.n_arms)] if splits else [])


def _fit_on_all_rows(study: Study, nuisances: Nuisances, estimator: UpliftEstimator, seed: int) -> UpliftEstimator:
    """The saved model carries the settings and the column names with which `fit` would give it again."""
    with progress.task("Fitting on all rows"):
        fitted = with_settings(estimator, study.roles).fit_experiment(nuisances.training_rows(), seed)
    fitted.rows_without_overlap_ = count_without_overlap(study.experiment)
    return ready_to_save(fitted, study.roles)


def with_settings(estimator: UpliftEstimator, roles: Roles) -> UpliftEstimator:
    return make_model(
        estimator, **{name: getattr(roles, name) for name in ("control", "positive", "assignment", "vouch")}
    )


def ready_to_save(fitted: UpliftEstimator, roles: Roles) -> UpliftEstimator:
    columns = {
        "treatment": roles.treatment,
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
