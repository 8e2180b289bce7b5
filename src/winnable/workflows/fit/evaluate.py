"""The whole job of `winnable evaluate`: judge scores and lists that came from elsewhere, and compare them in pairs."""

from dataclasses import replace
from typing import Any

import numpy as np

from winnable import progress
from winnable.backend import LOCAL, Backend
from winnable.errors import InputError, warn
from winnable.evaluation.repeats import pool
from winnable.limits import MAX_SCORES
from winnable.nuisance.fitting import Nuisances
from winnable.parameters import resolve_seed
from winnable.workflows.fit.blocks import block_shares, check_designs, fit_block_nuisances, measure_blocks, read_blocks
from winnable.workflows.fit.contest import allow_for_pairs, compare_plans, compare_rankings
from winnable.workflows.fit.evidence import Ranking, allow_for_several, best_of
from winnable.workflows.fit.findings import Findings
from winnable.workflows.fit.holdout import benefit_contrast, benefit_sign
from winnable.workflows.fit.money import read_prices
from winnable.workflows.fit.periods import Stability, compare_periods, split_periods
from winnable.workflows.fit.provenance import Provenance
from winnable.workflows.fit.repeats import Scored
from winnable.workflows.fit.roles import Roles
from winnable.workflows.fit.selecting import for_target_list
from winnable.workflows.fit.study import Study
from winnable.workflows.notes import keeping_notes


def evaluate_table(table: Any, roles: Roles, seed: int, n_jobs: int | None, backend: Backend = LOCAL) -> Findings:
    """Scores are read as uplift: the highest are treated first or, for an outcome to minimize, the lowest."""
    if not 1 <= len(roles.scores) + len(roles.actions) <= MAX_SCORES:
        raise InputError(f"Name from 1 to {MAX_SCORES} columns to evaluate, with --score or --action.")
    seed, n_jobs = resolve_seed(seed), backend.threads(n_jobs)
    with keeping_notes() as notes:
        studies = read_blocks(table, for_target_list(table, roles), backend)
        studies.map_aloud(read_prices)  # a fault in them should not wait for the fit
        studies = check_designs(studies, seed, n_jobs)
        nuisances = fit_block_nuisances(studies, seed, n_jobs)
        with progress.task("Weighing the evidence"):
            data, effects = measure_blocks(studies, nuisances, seed, n_jobs)
            rankings, pairs = pool(studies.map_aloud(compare_rankings, nuisances).get(), block_shares(nuisances))
            rankings, rivalries = allow_for_several(rankings), allow_for_pairs(pairs)
            decision, contest = studies.first().ask(compare_plans, nuisances.first(), effects, rankings)
            stability = studies.first().ask(_compare_periods, nuisances.first(), rankings, seed)
        if len(studies) > 1:
            warn(
                f"The {data.n_rows:,} rows were dealt at random into {len(studies)} blocks, whose effects and curves "
                "were averaged. The profit, the balance table and the checks of the design use one block."
            )
        findings = Findings(data, effects, rankings, seed, notes, rivalries=rivalries, decision=decision)
        provenance = Provenance.of(table, data.roles, data.arms, seed)
        return replace(findings, contest=contest, stability=stability, provenance=provenance)


def _compare_periods(study: Study, nuisances: Nuisances, rankings: list[Ranking], seed: int) -> Stability | None:
    """By each treatment's best score."""
    if (periods := split_periods(study, seed)) is None:
        return None
    experiment, scored = nuisances.experiment, []
    for code, label in enumerate(experiment.arms.treatments, start=1):
        best = best_of([ranking for ranking in rankings if ranking.treatment == label])
        score = np.zeros(experiment.n_rows) if best is None else benefit_sign(experiment) * study.scores[best.score]
        scored.append(Scored(benefit_contrast(experiment, code, nuisances.outcomes), score))
    return compare_periods(study, periods, scored)
