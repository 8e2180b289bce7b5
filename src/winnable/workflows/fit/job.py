"""The whole job of `winnable fit`: check a table, fit a model, and test it on rows that it did not see."""

from dataclasses import replace
from typing import Any

import numpy as np

from winnable import progress
from winnable.backend import LOCAL, Backend, Parts
from winnable.data.experiment import Experiment
from winnable.errors import warn
from winnable.nuisance.fitting import Nuisances
from winnable.parameters import RandomState, child_seeds, resolve_seed
from winnable.uplift.base import UpliftEstimator
from winnable.workflows.fit.blocks import check_designs, fit_block_nuisances, measure_blocks, read_blocks
from winnable.workflows.fit.drivers import find_drivers, importance
from winnable.workflows.fit.evidence import Ranking, allow_for_several, judge_ranking
from winnable.workflows.fit.findings import Findings, Holdout
from winnable.workflows.fit.holdout import FEWEST_TO_HOLD_OUT, HeldOut, benefit_contrast, hold_out
from winnable.workflows.fit.money import count_money, read_prices
from winnable.workflows.fit.portraits import Portraits, draw_portraits
from winnable.workflows.fit.record import keep_record
from winnable.workflows.fit.repeats import Scored
from winnable.workflows.fit.roles import Roles
from winnable.workflows.fit.selecting import for_target_list
from winnable.workflows.fit.study import Study
from winnable.workflows.models import make_model
from winnable.workflows.notes import keeping_notes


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
        studies.map_aloud(read_prices)  # a fault in them should not wait for the fit
        studies = check_designs(studies, seed, n_jobs)
        nuisances = fit_block_nuisances(studies, nuisance_seed, n_jobs)
        fitted = _fit_on_all_rows(studies, nuisances, estimator, seed)
        # Before the held-out scores exist, so that the memory of the two does not add up.
        with progress.task("Measuring the effect"):
            data, effects = measure_blocks(studies, nuisances, effects_seed, n_jobs)
        fitted.rows_without_overlap_ = data.rows_without_overlap
        untested = Findings(data, effects, rankings=[], seed=seed, notes=[], model=fitted)
        seeds = holdout_seed, importance_seed
        findings = studies.first().ask(weigh_evidence, nuisances.first(), untested, estimator, *seeds, n_jobs)
        if len(studies) > 1:
            _tell_of_blocks(len(studies), data.n_rows)
        return keep_record(replace(findings, notes=notes))


def _tell_of_blocks(count: int, n_rows: int) -> None:
    warn(
        f"The model and the effects come from all {n_rows:,} rows, which were dealt at random into {count} blocks. "
        "The held-out test, the profit, the charts and the checks of the design use one block. The copies that were "
        "tested learned from that block alone, so the saved model is probably better than they are."
    )


def weigh_evidence(
    study: Study,
    nuisances: Nuisances,
    untested: Findings,
    estimator: UpliftEstimator,
    holdout_seed: int,
    importance_seed: int,
    n_jobs: int | None,
) -> Findings:
    """Test copies of `estimator` on held-out rows."""
    experiment, fitted = nuisances.experiment, untested.model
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
        return replace(
            untested,
            rankings=rankings,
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


def _fit_on_all_rows(
    studies: Parts[Study], nuisances: Parts[Nuisances], estimator: UpliftEstimator, seed: int
) -> UpliftEstimator:
    """The saved model carries the settings and the column names with which `fit` would give it again."""
    roles = studies.first().ask(lambda study: study.roles)
    with progress.task("Fitting on all rows"):
        fitted = with_settings(estimator, roles).fit_blocks(nuisances.map(Nuisances.training_rows), seed)
    return ready_to_save(fitted, roles)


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
