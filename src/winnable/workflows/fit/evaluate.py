"""The whole job of `winnable evaluate`: judge scores that came from elsewhere, and compare them in pairs."""

from itertools import combinations
from typing import Any

from winnable import progress
from winnable.arrays import Label
from winnable.backend import LOCAL, Backend
from winnable.data.columns import find_label
from winnable.errors import InputError, warn
from winnable.evaluation.pooling import pool
from winnable.evaluation.uplift_curves import Comparison, comparison_of
from winnable.limits import MAX_SCORES
from winnable.nuisance.fitting import Nuisances
from winnable.parameters import resolve_seed
from winnable.workflows.fit.blocks import block_shares, check_designs, fit_block_nuisances, measure_blocks, read_blocks
from winnable.workflows.fit.evidence import Ranking, allow_for_several, holm, judge_ranking
from winnable.workflows.fit.findings import Findings, Rivalry
from winnable.workflows.fit.holdout import benefit_contrast, benefit_sign
from winnable.workflows.fit.repeats import Scored
from winnable.workflows.fit.roles import Roles
from winnable.workflows.fit.selecting import for_target_list
from winnable.workflows.fit.study import Study
from winnable.workflows.notes import keeping_notes


def evaluate_table(table: Any, roles: Roles, seed: int, n_jobs: int | None, backend: Backend = LOCAL) -> Findings:
    """Scores are read as uplift: the highest are treated first or, for an outcome to minimize, the lowest."""
    if not 1 <= len(roles.scores) <= MAX_SCORES:
        raise InputError(f"Name from 1 to {MAX_SCORES} columns to evaluate with [[scores=|--score]].")
    seed, n_jobs = resolve_seed(seed), backend.threads(n_jobs)
    with keeping_notes() as notes:
        studies = check_designs(read_blocks(table, for_target_list(table, roles), backend), seed, n_jobs)
        nuisances = fit_block_nuisances(studies, seed, n_jobs)
        with progress.task("Weighing the evidence"):
            rankings, pairs = pool(studies.map_aloud(_judge_scores, nuisances).get(), block_shares(nuisances))
            data, effects = measure_blocks(studies, nuisances, seed, n_jobs)
        if len(studies) > 1:
            warn(
                f"The {data.n_rows:,} rows were dealt at random into {len(studies)} blocks, whose effects and curves "
                "were averaged. The balance table and the checks of the design use one block."
            )
        p_values = holm([comparison.p_value for *_, comparison in pairs])
        rivalries = [Rivalry(*pair, p) for pair, p in zip(pairs, p_values, strict=True)]
        return Findings(data, effects, allow_for_several(rankings), seed, notes, rivalries=rivalries)


def _judge_scores(study: Study, nuisances: Nuisances) -> tuple[list[Ranking], list[tuple[Label, str, str, Comparison]]]:
    """Each score's ranking for each treatment, and each pair of scores compared."""
    experiment, rankings, pairs = nuisances.experiment, [], []
    for code, label in enumerate(experiment.arms.treatments, start=1):
        contrast = benefit_contrast(experiment, code, nuisances.outcomes)
        scores = {name: benefit_sign(experiment) * study.scores[name] for name in _scores_for(label, study)}
        for name, score in scores.items():
            rankings.append(judge_ranking(name, [Scored(contrast, score)]))
        for first, second in combinations(scores, 2):
            pairs.append((label, first, second, comparison_of(contrast, scores[first], scores[second])))
    return rankings, pairs


def _scores_for(treatment: Label, study: Study) -> list[str]:
    """A column called `uplift_<label>`, as `winnable score` writes them, is judged for that treatment alone."""
    treatments = study.experiment.arms.treatments

    def owner(name: str) -> Label | None:
        return find_label(name.removeprefix("uplift_"), treatments) if name.startswith("uplift_") else None

    return [name for name in study.scores if owner(name) in (None, treatment)]
