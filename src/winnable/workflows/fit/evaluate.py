"""The whole job of `winnable evaluate`: judge scores that came from elsewhere, and compare them in pairs."""

from itertools import combinations
from typing import Any

from winnable import progress
from winnable.arrays import Label
from winnable.data.columns import find_label
from winnable.errors import InputError
from winnable.evaluation.uplift_curves import comparison_of
from winnable.limits import MAX_SCORES
from winnable.parameters import resolve_seed
from winnable.workflows.fit.evidence import allow_for_several, holm, judge_ranking, measure_effects
from winnable.workflows.fit.findings import Description, Findings, Rivalry
from winnable.workflows.fit.holdout import benefit_contrast, benefit_sign
from winnable.workflows.fit.repeats import Scored
from winnable.workflows.fit.roles import Roles
from winnable.workflows.fit.selecting import for_target_list
from winnable.workflows.fit.study import Study, check_design, fit_study_nuisances, read_study
from winnable.workflows.notes import keeping_notes


def evaluate_table(table: Any, roles: Roles, seed: int, n_jobs: int | None) -> Findings:
    """Scores are read as uplift: the highest are treated first or, for an outcome to minimize, the lowest."""
    if not 1 <= len(roles.scores) <= MAX_SCORES:
        raise InputError(f"Name from 1 to {MAX_SCORES} columns to evaluate with [[scores=|--score]].")
    seed = resolve_seed(seed)
    with keeping_notes() as notes:
        study = check_design(read_study(table, for_target_list(table, roles)), seed, n_jobs)
        nuisances = fit_study_nuisances(study, seed, n_jobs)
        experiment, rankings, pairs = nuisances.experiment, [], []
        with progress.task("Weighing the evidence"):
            for code, label in enumerate(experiment.arms.treatments, start=1):
                contrast = benefit_contrast(experiment, code, nuisances.outcomes)
                scores = {name: benefit_sign(experiment) * study.scores[name] for name in _scores_for(label, study)}
                for name, score in scores.items():
                    rankings.append(judge_ranking(name, [Scored(contrast, score)]))
                for first, second in combinations(scores, 2):
                    pairs.append((label, first, second, comparison_of(contrast, scores[first], scores[second])))
            p_values = holm([comparison.p_value for *_, comparison in pairs])
            return Findings(
                data=Description.of(study, nuisances),
                effects=measure_effects(study, nuisances, seed, n_jobs),
                rankings=allow_for_several(rankings),
                seed=seed,
                notes=notes,
                rivalries=[Rivalry(*pair, p) for pair, p in zip(pairs, p_values, strict=True)],
            )


def _scores_for(treatment: Label, study: Study) -> list[str]:
    """A column called `uplift_<label>`, as `winnable score` writes them, is judged for that treatment alone."""
    treatments = study.experiment.arms.treatments

    def owner(name: str) -> Label | None:
        return find_label(name.removeprefix("uplift_"), treatments) if name.startswith("uplift_") else None

    return [name for name in study.scores if owner(name) in (None, treatment)]
