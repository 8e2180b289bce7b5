"""What the tree and the forest hand to the engine: each row's statistics, and the rules for a criterion."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from winnable.arrays import Floats
from winnable.data.experiment import Experiment
from winnable.engine.leaves import Responses
from winnable.engine.rules import DIVERGENCES, UNLIMITED_DEPTH, UPLIFT_CRITERIA, Rules
from winnable.errors import InputError
from winnable.parameters import check_choice, check_flag, check_integer, check_number


class Scales(NamedTuple):
    """Splits are chosen in single precision, which an outcome such as 1e9 + noise would defeat."""

    weight: float
    center: float = 0.0
    spread: float = 1.0

    @classmethod
    def of(cls, experiment: Experiment, baseline: Floats | None) -> "Scales":
        weight = float(experiment.balancing_weights().mean()) if experiment.is_weighted else 1.0
        if experiment.outcome.is_rate:
            return cls(weight)
        target = experiment.y if baseline is None else experiment.y - baseline
        return cls(weight, float(target.mean()), float(target.std()) or 1.0)


@dataclass(frozen=True, eq=False)
class TreeInputs:
    """`splitting` chooses the splits, and `estimating` fills the leaves. Their targets are in units of `scale`."""

    splitting: Responses
    estimating: Responses
    split_classes: int
    leaf_classes: int
    scale: float

    @classmethod
    def of(
        cls, experiment: Experiment, criterion: str, baseline: Floats | None = None, scales: Scales | None = None
    ) -> "TreeInputs":
        """`baseline` is a prediction of the outcome that ignores the arm. Subtracting it leaves less noise.

        Rows whose sums are to be added to others' must share their `scales`.
        """
        scales = scales or Scales.of(experiment, baseline)
        weight = experiment.balancing_weights() / scales.weight if experiment.is_weighted else None
        outcome = experiment.outcome
        if experiment.y_class is not None:
            n_classes = len(outcome.labels)
            cell = experiment.y_class.astype(np.uint16) * experiment.n_arms + experiment.arm
            by_class = Responses.of(cell, weight, np.ones(experiment.n_rows))
            if criterion in DIVERGENCES or outcome.positive is None:
                return cls(by_class, by_class, n_classes, n_classes, 1.0)
            return cls(Responses.of(experiment.arm, weight, experiment.y), by_class, 1, n_classes, 1.0)

        target = experiment.y if baseline is None else experiment.y - baseline
        if not outcome.is_rate:
            target = (target - scales.center) / scales.spread
        centred = Responses.of(experiment.arm, weight, target)
        needs_raw = criterion in DIVERGENCES and baseline is not None
        return cls(
            Responses.of(experiment.arm, weight, experiment.y) if needs_raw else centred, centred, 1, 1, scales.spread
        )


def criterion_rules(
    experiment: Experiment, criterion: str, *, gain_ratio: bool, smoothing: float, max_depth: int | None
) -> Rules:
    """Check the settings that the tree and the forest share. The gain ratio and smoothing serve the divergences."""
    check_choice("criterion", criterion, UPLIFT_CRITERIA)
    check_flag("gain_ratio", gain_ratio)
    if criterion in DIVERGENCES and not experiment.outcome.is_rate:
        raise InputError(
            f"The criterion {criterion!r} compares chances of classes, but the outcome ({experiment.outcome.name!r}) "
            "is an amount. Use 'variance', 'significance' or 'ddp'. If its values are classes, pass them as text."
        )
    return Rules(
        UPLIFT_CRITERIA[criterion],
        n_arms=experiment.n_arms,
        max_depth=UNLIMITED_DEPTH if max_depth is None else check_integer("max_depth", max_depth, 0, UNLIMITED_DEPTH),
        smoothing=check_number("smoothing", smoothing, 0),
        gain_ratio=gain_ratio,
    )
