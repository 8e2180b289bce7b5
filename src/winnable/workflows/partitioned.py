"""The jobs of `fit`, `wallet` and `score` on a cluster. Reports come from sums and a stated sample."""

from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
from sklearn.base import clone

from winnable import progress
from winnable.arrays import Floats
from winnable.backend import Backend, Partitioned
from winnable.data.columns import is_blank
from winnable.data.experiment import Experiment
from winnable.errors import InputError, warn
from winnable.evaluation.design.partitioned import settle_partitions
from winnable.evaluation.partitioned import effect_of_partitions
from winnable.io import TableSource
from winnable.parameters import resolve_seed
from winnable.partitions.experiments import Partition, Reading, check_partitions
from winnable.partitions.tables import SAMPLE_ROWS, Frames, sample_size
from winnable.uplift.base import UpliftEstimator
from winnable.wallet.money import partitioned as wallets
from winnable.wallet.money.model import WalletModel
from winnable.workflows.fit import identifiers, job, study
from winnable.workflows.fit.evidence import Effect, holm
from winnable.workflows.fit.findings import Findings
from winnable.workflows.fit.roles import Roles
from winnable.workflows.fit.study import Study
from winnable.workflows.models import make_model
from winnable.workflows.notes import keeping_notes
from winnable.workflows.wallet import study as wallet_study
from winnable.workflows.wallet.study import WalletStudy


def fit_table(
    backend: Backend, table: TableSource, roles: Roles, model: str, seed: int, n_jobs: int | None
) -> Findings:
    if roles.unit or not roles.outcome or n_jobs is not None:
        option = "--unit" if roles.unit else "--jobs" if roles.outcome else "A censored outcome"
        raise InputError(f"{option} cannot be used with --scheduler. Leave one of them out.")
    if roles.declared or roles.count or roles.population != "all":
        raise InputError("--strata, --adjust-for, --count and --population cannot be used with --scheduler.")
    seed, roles = resolve_seed(seed), roles.resolved(table.resolve)
    estimator = make_model(model, random_state=seed)
    fitted = job.with_settings(estimator, roles)
    fitted.require_fit_on_partitions()
    with keeping_notes() as notes:
        offered = roles.candidates(table.columns)
        arguments, numeric_ids = identifiers.with_possible_ids(table, offered, roles)
        frames = Frames.of(
            backend.scatter(
                (identifiers.ids_as_numbers(batch, numeric_ids) for batch in table.frames(**arguments)), table.n_rows
            )
        )
        most_rows = sample_size(SAMPLE_ROWS, len(table.columns))
        leave_out_ids = partial(identifiers.leave_out_ids, is_sample=frames.n_rows > most_rows)
        features, id_columns, _ = frames.sample(most_rows).ask(leave_out_ids, offered, roles)
        study.tell_how_it_was_read(table, id_columns)
        blanks = study.tell_blanks(
            roles, *frames.parts.map(lambda frame: study.find_blanks(frame, roles)[1]).sum().get()
        )
        spread = check_partitions(frames.parts.map(_arguments, features, roles), Reading(roles.control, roles.positive))
        del frames  # so that the workers let go of the raw rows
        with progress.task("Fitting on all rows"):
            spread = settle_partitions(spread, roles.assignment, roles.vouch, seed)
            fitted.fit_partitions(spread, seed)
        fitted.outcome_ = replace(fitted.outcome_, minimize=bool(roles.minimize))
        job.ready_to_save(fitted, roles)
        source, outcome = table.name, fitted.outcome_
        sampled = spread.sample.then(
            lambda part: Study(replace(part.alone(), outcome=outcome), roles, source, {}, {}, None, id_columns, *blanks)
        )
        with progress.task("Testing on held-out rows"):
            findings = sampled.ask(_weigh_evidence, estimator, fitted, seed)
        return _with_all_rows(replace(findings, model=fitted, notes=notes), spread)


def _weigh_evidence(sample: Study, estimator: UpliftEstimator, fitted: UpliftEstimator, seed: int) -> Findings:
    return job.weigh_evidence(sample, study.fit_study_nuisances(sample, seed, 1), estimator, fitted, seed, 1)


def _arguments(frame: pd.DataFrame, features: list[str], roles: Roles) -> dict:
    frame = frame[~study.find_blanks(frame, roles)[0] & ~is_blank(frame[roles.outcome])]
    named = {"y": roles.outcome, "treatment": roles.treatment, "sample_weight": roles.weight}
    return {"X": frame[[*roles.design_columns, *features]], **named, "propensity": list(roles.propensity) or None}


def _with_all_rows(findings: Findings, spread: Partitioned[Experiment]) -> Findings:
    """Counts, means and plain effects from all rows, in place of the sample's."""
    sampled_rows, has_propensity = spread.sample.ask(lambda sample: (sample.n_rows, sample.propensity is not None))
    if sampled_rows == spread.n_rows:
        return findings
    rows, weight, total = spread.parts.map(_sum_arms).sum().get()
    by_arm = findings.data.by_arm.assign(rows=rows.astype(int), mean=total / weight)
    data = replace(findings.data, by_arm=by_arm, rows_without_overlap=findings.model.rows_without_overlap_)
    effects = findings.effects
    if not has_propensity:
        estimates = [effect_of_partitions(spread, code) for code in range(1, len(findings.model.arms_))]
        effects = list(
            map(Effect, findings.model.arms_.treatments, estimates, holm([one.p_value for one in estimates]), estimates)
        )
    warn(
        f"The model was fitted on all {spread.n_rows:,} rows. The {'effects, the ' * has_propensity}held-out "
        f"test and the checks for ids, leaks and balance use a random sample of {sampled_rows:,}. The copies "
        "that were tested learned from that sample alone, so the saved model is probably better than they are."
    )
    return replace(findings, data=data, effects=effects)


def _sum_arms(part: Partition) -> Floats:
    weight = part.weights()
    return np.array([np.bincount(part.arm, values, part.n_arms) for values in (None, weight, weight * part.y)])


def study_wallets(
    backend: Backend, table: TableSource, model: WalletModel, attainable: object, id_column: str | None
) -> WalletStudy:
    if attainable is not None:
        raise InputError("--attainable cannot be used with --scheduler. Leave one of them out.")
    plan, fitted = model.plan(), clone(model)
    with keeping_notes() as notes:
        money = wallet_study.money_columns(model)
        frames = Frames.of(backend.scatter(table.frames(plan.roles.predictors, numbers=money), table.n_rows))
        fitted.keep(wallets.fit_wallets(frames, plan))
        most_rows = sample_size(wallets.SAMPLE_ROWS, len(plan.roles.predictors))
        found = frames.sample(most_rows).ask(wallet_study.describe_wallets, model, fitted)
        leaders = (
            frames.parts.map(_leaders, fitted).combine(lambda parts: wallet_study.leaders_of(pd.concat(parts))).get()
        )
        if frames.n_rows > most_rows:
            warn(
                f"The equations, the totals and the leading customers come from all {frames.n_rows:,} rows. The "
                "tenths, the percentiles, the checks, and a level from known wallets or an upper bound use a random "
                f"sample of about {most_rows:,}."
            )
        leaders = wallet_study.with_names(leaders, table, id_column, [*plan.roles.predictors, *money])
    return replace(found, name=table.name, model=fitted, leaders=leaders, notes=[*table.notes, *notes])


def _leaders(frame: pd.DataFrame, fitted: WalletModel) -> pd.DataFrame:
    estimates = wallet_study.estimate_table(fitted, fitted.encode(frame)[0])
    return wallet_study.leaders_of(estimates.set_axis(frame.index))
