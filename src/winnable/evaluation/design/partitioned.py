"""The checks of a design, and its propensities, for rows in partitions."""

from collections.abc import Sequence

import numpy as np

from winnable.arrays import Floats, Integers
from winnable.backend import Partitioned
from winnable.data.experiment import Experiment
from winnable.evaluation.design import assignment as checks
from winnable.evaluation.design.cells import Cells
from winnable.evaluation.design.permutation import p_value_of_counts
from winnable.evaluation.design.predictors_of_arm import predicts_arm
from winnable.parameters import check_choice
from winnable.partitions.experiments import Partition, in_random_blocks


def settle_partitions(
    rows: Partitioned[Experiment], assignment: str, vouch: Sequence[str], seed: int
) -> Partitioned[Experiment]:
    """`settle_assignment` for rows in partitions.

    Where propensities differ, the rows are dealt into random blocks. Each block is a study of its own, whose
    nuisance models are cross-fitted as on one machine, and the first is the sample.
    """
    check_choice("[[assignment|--assignment]]", assignment, checks.ASSIGNMENTS)
    if assignment == "observational" or rows.sample.ask(lambda sample: sample.propensity is not None):
        blocks = in_random_blocks(rows)
        # Only the first block is tested, since each test may stop a clean experiment by chance.
        untested = ["observational" if assignment == "observational" else "random"] * (len(blocks) - 1)
        settled = blocks.map_aloud(checks.settle_assignment, blocks.beside([assignment, *untested]), vouch, seed, 1)
        return Partitioned(settled, settled.first(), rows.n_rows)
    if cells := rows.sample.ask(_check_sample, assignment == "check", vouch, seed, rows.n_rows):
        rows.sample.ask(_check_counts, cells, rows.parts.map(_count_cells, cells).sum())
    return rows


def _check_sample(sample: Partition, tested: bool, vouch: Sequence[str], seed: int, n_rows: int) -> list[Cells]:
    """Returns each feature's cells, if the assignment test can be repeated on the counts of all rows."""
    checks.settle_assignment(sample.alone(), "check" if tested else "random", vouch, seed, 1)
    if not tested or sample.n_rows == n_rows or sample.weight is not None or sample.unit is not None:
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


def _count_cells(part: Partition, cells: list[Cells]) -> list[Integers]:
    members = [np.flatnonzero(part.arm == code) for code in range(part.n_arms)]
    columns = zip(cells, part.features.columns, strict=True)
    return [np.array([own.count(values[rows]) for rows in members]) for own, values in columns]


def _check_counts(sample: Partition, cells: list[Cells], counts: list[Integers]) -> None:
    p_values = np.array([p_value_of_counts(*pair) for pair in zip(cells, counts, strict=True)])
    names = sample.features.schema.names
    checks.stop_on_faults([], [names[index] for index in np.flatnonzero(predicts_arm(p_values))], sample)
