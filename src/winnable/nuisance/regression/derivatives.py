"""The quadratic that stands in for the loss of an effect."""

from winnable.arrays import Floats
from winnable.engine.losses import Objective, inverse_link, variance_at


def descent_and_curvature(objective: Objective, score: Floats) -> tuple[Floats, Floats]:
    """By row, with respect to the score. The objective must have a multiplier."""
    _, y, weight, offset, multiplier, _ = objective
    mean = inverse_link(objective.loss_name, multiplier * score + (offset if len(offset) else 0.0))
    return weight * multiplier * (y - mean), weight * multiplier**2 * variance_at(objective.loss_name, mean)
