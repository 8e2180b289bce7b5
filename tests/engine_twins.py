"""Slow, obvious versions of the engine's kernels, and doors to the kernels that only other kernels call."""

import numpy as np
import pandas as pd

from winnable.data.schema import Features
from winnable.engine.binning import Binned
from winnable.engine.criteria import criterion_of
from winnable.engine.growing import Grower
from winnable.engine.histogram import fill_histogram, sample_of
from winnable.engine.jit import kernel
from winnable.engine.leaves import Responses


def score(sums, parameters):
    """One split's (gain, score)."""
    criterion, gain, denominator = criterion_of(parameters), np.empty(1), np.ones(1)
    node = sums.sum(axis=0, keepdims=True)
    arguments = np.ascontiguousarray(sums), len(sums), node, parameters.n_arms, float(parameters.smoothing)
    criterion.gain(*arguments, gain)
    if parameters.gain_ratio and criterion.normalizer:
        criterion.normalizer(*arguments, denominator)
    return gain[0], gain[0] / denominator[0]


def fill(histogram, X_binned, entries, features, n_arms):
    _fill(histogram, sample_of(entries, X_binned), features, n_arms)


@kernel
def _fill(histogram, sample, features, n_arms):
    fill_histogram(histogram, sample, features, n_arms)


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


def features_of(**columns):
    return Features.learn(pd.DataFrame(columns), list(columns))


def problem(rows, *, n_arms=2, seed=0, numbers_only=False):
    rng = np.random.default_rng(seed)
    x = rng.integers(12, size=(3, rows)).astype(float)
    x[1, rng.random(rows) < 0.2] = np.nan
    letter = rng.integers(5, size=rows)
    columns = {"a": x[0], "b": x[1], "c": x[2]} | ({} if numbers_only else {"d": np.array(list("vwxyz"))[letter]})
    arm = rng.integers(n_arms, size=rows)
    y = rng.random(rows) < 0.1 + 0.2 * (arm + 1) / n_arms * (np.isnan(x[1]) * 1 + (x[0] > 7) + letter % 2)
    weight = rng.integers(1, 4, size=rows) / 2
    return Binned.learn(features_of(**columns)), Responses.of(arm, weight, y)


def everyone(binned):
    return np.arange(binned.n_rows, dtype=np.uint32)


def grow(binned, responses, parameters, seed=0):
    return Grower(binned, parameters).grow(responses.entries(everyone(binned)), seed)


def sums_of(responses, rows, side, n_cells):
    return moments(side.astype(int), *(values[rows] for values in responses), (side.max() + 1, n_cells))
