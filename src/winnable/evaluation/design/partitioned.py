"""The checks of a design for rows in partitions."""

from collections.abc import Sequence

import numpy as np

from winnable.arrays import Floats, Integers
from winnable.backend import Partitioned, Parts, Remote
from winnable.data.experiment import Experiment
from winnable.evaluation.design import assignment as checks
from winnable.evaluation.design.permutation import Cells, p_value_of_counts
from winnable.evaluation.design.predictors_of_arm import predicts_arm


def check_partitioned_design(rows: Partitioned[Experiment], assignment: str, vouch: Sequence[str], seed: int) -> None:
    """For rows that all had the same propensity: the checks of one machine on the sample, then all rows' counts."""
    sampled_rows = rows.sample.ask(
        lambda sample: checks.settle_assignment(sample.alone(), assignment, vouch, seed, 1).n_rows
    )
    if assignment == "check" and sampled_rows < rows.n_rows:
        check_balance_of_counts(rows.parts, rows.sample)


def check_balance_of_counts(parts: Parts[Experiment], sample: Remote[Experiment]) -> None:
    """Stop on a feature that predicts the arm. Counts test this only for plain rows, drawn one by one."""
    if cells := sample.ask(_learn_cells):
        sample.ask(_check_counts, cells, parts.map(_count_cells, cells).sum())


def _learn_cells(sample: Experiment) -> list[Cells]:
    if sample.is_weighted or sample.unit is not None or sample.declared_columns:
        return []
    features = zip(sample.features.schema.features, sample.features.columns, strict=True)
    return [
        Cells(np.zeros(1 + len(feature.categories), dtype=int)) if feature.categories else _open_cells(values)
        for feature, values in features
    ]


def _open_cells(values: Floats) -> Cells:
    """The lowest cell also takes what is below all of the sample."""
    starts = np.concatenate([[-np.inf], np.asarray(Cells.learn(values).starts)[1:]])
    return Cells(np.zeros(1 + len(starts), dtype=int), starts)


def _count_cells(part: Experiment, cells: list[Cells]) -> list[Integers]:
    members = [np.flatnonzero(part.arm == code) for code in range(part.n_arms)]
    columns = zip(cells, part.features.columns, strict=True)
    return [np.array([own.count(values[rows]) for rows in members]) for own, values in columns]


def _check_counts(sample: Experiment, cells: list[Cells], counts: list[Integers]) -> None:
    p_values = np.array([p_value_of_counts(*pair) for pair in zip(cells, counts, strict=True)])
    names = sample.features.schema.names
    checks.stop_on_faults([], [names[index] for index in np.flatnonzero(predicts_arm(p_values))], sample)
