"""A study as blocks: the whole table here or, on a cluster, random parts of it that each go through the same stages."""

from collections import Counter
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from winnable.arrays import Array, Booleans
from winnable.backend import LOCAL, Backend, Parts, whole
from winnable.data.columns import find_label, to_labels
from winnable.errors import InputError
from winnable.evaluation.design.partitioned import check_balance_of_counts
from winnable.evaluation.repeats import pool
from winnable.io import TableSource
from winnable.nuisance.fitting import Nuisances, fit_nuisances
from winnable.partitions.blocks import deal, with_one_schema
from winnable.partitions.tables import Frames, sample_size
from winnable.workflows.fit.evidence import Effect, allow_for_several_effects, measure_effects
from winnable.workflows.fit.findings import Description
from winnable.workflows.fit.reading import MOST_RAW_ROWS, Reading, ids_as_numbers, leave_out_ids, with_possible_ids
from winnable.workflows.fit.roles import Roles
from winnable.workflows.fit.study import Study, check_design, fit_study_nuisances, read_study, tell_how_it_was_read


def read_blocks(table: Any, roles: Roles, backend: Backend) -> Parts[Study]:
    if backend is LOCAL:
        return whole(read_study(table, roles))
    roles = roles.resolved(table.resolve)
    (readings, divides_strata), source = _read_on_workers(table, roles, backend), table.name
    studies = readings.map_aloud(lambda reading: read_study(reading, roles))
    if len(set(studies.map(lambda study: study.experiment.arms.doses).get())) > 1:
        raise InputError(
            "On a cluster, --dose needs a few doses that are each common. Round the amounts to at most ten levels, "
            "or leave out --scheduler."
        )
    experiments = with_one_schema(studies.map(lambda study: study.experiment))
    n_rows = experiments.map(lambda own: own.n_rows).sum().get()
    return studies.map(
        lambda study, own: replace(
            study, experiment=own, source=source, share=own.n_rows / n_rows, divides_strata=divides_strata
        ),
        experiments,
    )


def _read_on_workers(table: TableSource, roles: Roles, backend: Backend) -> tuple[Parts[Reading], bool]:
    offered = roles.candidates(table.columns)
    arguments, numeric_ids = with_possible_ids(table, offered, roles)
    batches = (ids_as_numbers(batch, numeric_ids) for batch in table.frames(**arguments))
    frames, most_rows = Frames.of(backend.scatter(batches, table.n_rows)), sample_size(MOST_RAW_ROWS, len(offered))
    is_sample = frames.n_rows > most_rows
    features, ids, repeating = frames.sample(most_rows).ask(
        lambda sample: leave_out_ids(sample, offered, roles, is_sample=is_sample)
    )
    tell_how_it_was_read(table, ids)
    # The groups of a repeating id may turn out to be strata, so they too are kept whole.
    may_be_strata = repeating[:1] if roles.unit is None or roles.assignment == "observational" else []
    groups = list(roles.strata) or may_be_strata or None
    design = {"treatment": roles.treatment, "unit": roles.unit, "strata": groups, "count": roles.count}
    given = frames.parts.map(lambda frame: {"X": frame, **design})
    blocks, divides_strata = deal(given, frames.parts.map(_is_selected, roles) if roles.where else None)
    return blocks.map(lambda block: Reading.with_features(block["X"], features, ids, repeating, roles)), divides_strata


def _is_selected(frame: pd.DataFrame, roles: Roles) -> Booleans:
    selected = np.ones(len(frame), dtype=bool)
    for name, wanted in roles.where.items():
        codes, labels = to_labels(frame[name])
        selected &= (label := find_label(wanted, labels)) is not None and codes == labels.index(label)
    return selected


def check_designs(studies: Parts[Study], seed: int, n_jobs: int | None) -> Parts[Study]:
    """Only the first block is tested, since each test may stop a clean experiment by chance. Then all rows' counts."""

    def check(study: Study, index: int) -> Study:
        if not index:
            return check_design(study, seed, n_jobs)
        trusted = replace(study.roles, assignment="observational" if study.is_observational else "random")
        return check_design(replace(study, roles=trusted, unnamed=None), seed, n_jobs)

    studies = studies.map_aloud(check, studies.beside(range(len(studies))))
    if len(studies) > 1 and studies.first().ask(lambda study: study.roles.assignment == "check"):
        experiments = studies.map(lambda study: study.experiment)
        check_balance_of_counts(experiments, experiments.first())
    return studies


def fit_block_nuisances(studies: Parts[Study], seed: int, n_jobs: int | None) -> Parts[Nuisances]:
    """With the checks that need them, in the first block."""

    def fit(study: Study, index: int) -> Nuisances:
        return fit_nuisances(study.experiment, seed, n_jobs) if index else fit_study_nuisances(study, seed, n_jobs)

    return studies.map_aloud(fit, studies.beside(range(len(studies))))


def block_shares(nuisances: Parts[Nuisances]) -> list[float]:
    """Each block's part of the population whose effect is reported."""
    weights = np.array(nuisances.map(lambda own: own.experiment.weights().sum()).get())
    return (weights / weights.sum()).tolist()


def measure_blocks(
    studies: Parts[Study], nuisances: Parts[Nuisances], seed: int, n_jobs: int | None
) -> tuple[Description, list[Effect]]:
    """Counts, means and effects of all rows. The balance table and the survival curves are the first block's."""
    first = studies.first().ask(Description.of, nuisances.first())
    by_block = studies.map_aloud(measure_effects, nuisances, seed, n_jobs).get()
    if len(studies) == 1:
        return first, by_block[0]
    data, shares = _describe_all(first, studies, nuisances), block_shares(nuisances)
    means, effects = data.by_arm["mean"].to_numpy(), pool(by_block, shares)
    missing = np.average([[effect.missing for effect in own] for own in by_block], axis=0, weights=shares)
    return data, allow_for_several_effects(
        [
            replace(effect, unadjusted=replace(effect.unadjusted, value=float(mean - means[0])), missing=float(own))
            for effect, mean, own in zip(effects, means[1:], missing, strict=True)
        ]
    )


def _describe_all(first: Description, studies: Parts[Study], nuisances: Parts[Nuisances]) -> Description:
    def describe(study: Study, own: Nuisances) -> tuple[Description, Array]:
        experiment = study.experiment
        seen = np.bincount(experiment.arm, experiment.weights() * ~np.isnan(experiment.y))
        without_features = replace(study, experiment=replace(experiment, features=experiment.features.select([])))
        return replace(Description.of(without_features, own), survival=None), seen

    blocks, weights = zip(*studies.map(describe, nuisances).get(), strict=True)
    by_arm = first.by_arm.assign(
        **{name: sum(block.by_arm[name] for block in blocks) for name in ("rows", "units") if name in first.by_arm},
        mean=np.average([block.by_arm["mean"] for block in blocks], axis=0, weights=weights),
    )
    blank_outcomes, strata = Counter[str](), [block.n_strata for block in blocks]
    for block in blocks:
        blank_outcomes.update(block.blank_outcomes)
    return replace(
        first,
        by_arm=by_arm,
        n_units=first.n_units and sum(block.n_units for block in blocks),
        blank_outcomes=dict(blank_outcomes),
        blank_arms=sum(block.blank_arms for block in blocks),
        n_strata=max(strata) if studies.first().ask(lambda study: study.divides_strata) else sum(strata),
        rows_without_overlap=sum(block.rows_without_overlap for block in blocks),
    )
