"""Slow, obvious versions of the engine's kernels, and doors to the kernels that only other kernels call."""

import numpy as np

from winnable.engine.criteria import criterion_of
from winnable.engine.histogram import fill_histogram
from winnable.engine.jit import kernel


def score(sums, parameters):
    """One split's (gain, score)."""
    criterion, gain, denominator = criterion_of(parameters), np.empty(1), np.ones(1)
    node = sums.sum(axis=0, keepdims=True)
    arguments = np.ascontiguousarray(sums), len(sums), node, parameters.n_arms, float(parameters.smoothing)
    criterion.gain(*arguments, gain)
    if parameters.gain_ratio and criterion.normalizer:
        criterion.normalizer(*arguments, denominator)
    return gain[0], gain[0] / denominator[0]


@kernel
def fill(histogram, X_binned, entries, features, n_arms):
    fill_histogram(histogram, X_binned, entries, features, n_arms)


def moments(group, cell, weight, target, shape):
    sums = np.zeros((*shape, 4))
    np.add.at(sums, (group, cell), np.column_stack([np.ones(len(cell)), weight, weight * target, weight * target**2]))
    return sums


def goes_right(tree, node):
    return np.unpackbits(tree.goes_right[node], bitorder="little").astype(int)


def path(tree, binned_row):
    nodes = [0]
    while tree.left[node := nodes[-1]] != node:
        nodes.append(int(tree.left[node]) + goes_right(tree, node)[binned_row[tree.feature[node]]])
    return nodes


def rows_by_node(tree, X_binned):
    rows = [[] for _ in tree.left]
    for row, values in enumerate(X_binned):
        for node in path(tree, values):
            rows[node].append(row)
    return [np.array(members, dtype=int) for members in rows]
