"""The whole job of `winnable fit`: check a table, fit a model, and test it on rows that it did not see."""

from dataclasses import replace
from typing import Any

import numpy as np

from winnable import progress
from winnable.data.experiment import Experiment
from winnable.errors import warn
from winnable.nuisance.outcomes import cross_fit_outcomes
from winnable.parameters import RandomState, child_seeds, resolve_seed
from winnable.uplift.base import UpliftEstimator
from winnable.workflows.drivers import find_drivers, importance
from winnable.workflows.evidence import Ranking, allow_for_several, judge_ranking, measure_effects, overlap_weights
from winnable.workflows.findings import Description, Findings, Holdout
from winnable.workflows.holdout import FEWEST_TO_HOLD_OUT, HeldOut, benefit_contrast, hold_out
from winnable.workflows.models import make_model
from winnable.workflows.money import count_money, read_prices
from winnable.workflows.notes import keeping_notes
from winnable.workflows.portraits import Portraits, draw_portraits
from winnable.workflows.record import keep_record
from winnable.workflows.repeats import Scored
from winnable.workflows.roles import Roles
from winnable.workflows.selecting import for_target_list
from winnable.workflows.study import Study, prepare_study


def fit_table(table: Any, roles: Roles, model: Any, seed: RandomState, n_jobs: int | None) -> Findings:
    """`model` is a name or an estimator, which is left as it is."""
    seed = resolve_seed(seed)
    estimator = make_model(model, random_state=seed, n_jobs=n_jobs)
    with keeping_notes() as notes:
        study = prepare_study(table, for_target_list(table, roles), seed, n_jobs)
        read_prices(study)  # a fault in them should not wait for the fit
        fitted = _fit_on_all_rows(study, estimator, seed)
        return keep_record(replace(weigh_evidence(study, estimator, fitted, seed, n_jobs), notes=notes))


def weigh_evidence(
    study: Study, estimator: UpliftEstimator, fitted: UpliftEstimator, seed: int, n_jobs: int | None
) -> Findings:
    """Test copies of `estimator` on held-out rows. The caller adds the notes."""
    experiment = study.experiment
    holdout_seed, outcomes_seed, importance_seed = child_seeds(seed, 3)
    # Before the held-out scores exist, so that the memory of the two does not add up.
    with progress.task("Measuring the effect"):
        outcomes = None if experiment.propensity is None else cross_fit_outcomes(experiment, outcomes_seed, n_jobs)
        data, effects = Description.of(study), measure_effects(experiment, outcomes)
    splits = hold_out(study, estimator, holdout_seed, n_jobs, outcomes if study.estimated_propensity else None)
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
        return judge_ranking("model", [scored(split, code) for split in splits], overlap_weights(experiment, code))

    return allow_for_several([judge(code) for code in range(1, experiment.n_arms)] if splits else [])


def _fit_on_all_rows(study: Study, estimator: UpliftEstimator, seed: int) -> UpliftEstimator:
    """The saved model carries the settings and the column names with which `fit` would give it again."""
    with progress.task("Fitting on all rows"):
        fitted = with_settings(estimator, study.roles).fit_experiment(study.experiment, seed)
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
    }
    fitted.role_columns_ = {role: names for role, names in columns.items() if names}
    # The machine that scores need not be the one that fitted.
    return fitted.set_params(n_jobs=None) if "n_jobs" in fitted.get_params(deep=False) else fitted


def _describe(splits: list[HeldOut]) -> Holdout | None:
    if not splits:
        return None
    fold = splits[0].fold
    return Holdout(len(splits), splits[0].n_models + 1, int(np.count_nonzero(fold >= 0)))
