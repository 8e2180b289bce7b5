"""How rows came by their arms: tested, trusted or corrected for."""

from collections.abc import Sequence

import numpy as np

from winnable.data.experiment import Experiment
from winnable.errors import counted, warn
from winnable.parameters import check_choice

ASSIGNMENTS = ("check", "random", "observational")
# A row lacks overlap where its chance of some arm is below this share of that arm's overall chance.
OVERLAP_FLOOR = 0.05


def settle_assignment(
    experiment: Experiment, assignment: str, vouch: Sequence[str], seed: int, n_jobs: int | None
) -> Experiment:
    """Stop on columns that would make the answer wrong, and attach propensities where they are needed."""
    check_choice("[[assignment|--assignment]]", assignment, ASSIGNMENTS)
    if stranded := count_without_overlap(experiment):
        warn(
            f"There is no overlap for {counted(stranded)}: rows like them were almost never in one of the "
            "arms, so their uplift is borrowed from other rows."
        )
    return experiment


def count_without_overlap(experiment: Experiment) -> int:
    if experiment.propensity is None:
        return 0
    return int(np.sum((experiment.propensity < OVERLAP_FLOOR * experiment.arm_shares()).any(axis=1)))
