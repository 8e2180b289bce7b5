"""What rows say about each node of a tree: sizes, uplift and intervals."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from winnable.arrays import Array, Booleans, Floats, Integers
from winnable.data.experiment import Experiment
from winnable.engine.histogram import COUNT, SUM, WEIGHT
from winnable.engine.leaves import node_uplift
from winnable.evaluation.contrast import Contrast
from winnable.evaluation.effects import effect_of
from winnable.storable import require, storable
from winnable.uplift.tree.classical import chance_interval
from winnable.uplift.tree.structure import Shape

LEVEL = 0.95


@storable("NodeFigures")
@dataclass(frozen=True, eq=False)
class NodeFigures:
    """What a tree keeps beside its model, with an entry for each of the model's nodes."""

    is_link: Booleans
    gain: Floats
    ratio: Floats
    rows: Integers  # (nodes, arms), among those that fill the leaves
    interval: Floats  # (nodes, the model's outputs, 2); NaN where there is no evidence
    honest: bool
    has_control: bool

    def check(self, left: Integers, n_arms: int, n_outputs: int) -> None:
        n_nodes = len(left)
        shapes = [array.shape for array in (self.is_link, self.gain, self.ratio, self.rows, self.interval)]
        expected = [(n_nodes,)] * 3 + [(n_nodes, n_arms), (n_nodes, n_outputs, 2)]
        require(shapes == expected and self.is_link.dtype == np.bool_, "its nodes' figures are misshapen")
        inner = np.flatnonzero(left != np.arange(n_nodes))
        links = np.flatnonzero(self.is_link)
        require(np.isin(links, inner).all() and np.isin(links, left[inner] + 1).all(), "a link is out of place")


def uplift_by_node(sums: Floats, shape: Shape, fallback: Floats, control_mean: float | None = None) -> Floats:
    """As (nodes, classes, treatments). A node that lacks an arm takes the uplift of its parent, never of a link.

    `control_mean` stands in for an empty control group.
    """
    sums = sums.copy()
    if shape.is_link.any():
        sums[shape.is_link] = sums[shape.parents()[shape.is_link]]
    if control_mean is not None:
        sums[:, :, 0, [COUNT, WEIGHT, SUM]] = 1.0, 1.0, control_mean
    return node_uplift(sums, shape.left, fallback)


def intervals_by_node(shape: Shape, X_binned: Array, rows: Integers, experiment: Experiment) -> Floats:
    """Intervals from `rows` alone, clustered by unit, as (nodes, classes * treatments, 2)."""
    intervals = []
    for outcome in _by_class(experiment):
        for arm in range(1, experiment.n_arms):
            interval = np.full((len(shape.left), 2), np.nan)
            contrast = None if experiment.arm.all() else Contrast.of(outcome, arm)
            for node, reached in shape.walk(X_binned, rows):
                if contrast is None:
                    interval[node] = chance_interval(outcome, reached, LEVEL)
                elif (effect := effect_of(contrast.take(reached), level=LEVEL)).dof > 0:
                    interval[node] = effect.lower, effect.upper
            intervals.append(interval)
    stacked = np.stack(intervals, axis=1)
    return np.clip(stacked, -1.0, 1.0) if experiment.outcome.is_rate else stacked


def _by_class(experiment: Experiment) -> Iterator[Experiment]:
    if experiment.y_class is None:
        yield experiment
        return
    for position in range(len(experiment.outcome.labels)):
        yield replace(experiment, y=(experiment.y_class == position).astype(float))


def importance_by_feature(shape: Shape, value: Floats, cover: Floats, n_features: int) -> Floats:
    """Each feature's share of the variance in predicted uplift that the splits make."""
    parent = shape.parents()
    steps = value - value[parent]
    steps /= np.abs(steps).max() or 1.0
    explained = np.bincount(shape.feature[parent], cover * (steps**2).sum(axis=1) * ~shape.is_link, n_features)
    return np.asarray(explained / (explained.sum() or 1.0))
