"""Prediction against a walk down each tree, and the checks of stored trees."""

from dataclasses import replace

import numpy as np
import pytest
from engine_twins import (
    grow,
    path,
    problem,
)

from winnable.engine.criteria import UPLIFT_CRITERIA, SplitParameters
from winnable.engine.trees import Trees, ValuedTree

VARIANCE = UPLIFT_CRITERIA["variance"]


@pytest.fixture
def trees():
    binned, responses = problem(700)
    grown = [
        grow(binned, responses, SplitParameters(VARIANCE, 2, max_depth=depth, max_features=2), depth)
        for depth in (6, 0, 3)
    ]
    valued = [ValuedTree.of(tree, tree.sums[:, :, 2].copy(), tree.sums[:, 0, 0].copy()) for tree in grown]
    return binned, Trees.gather(valued, 2)


def test_prediction_equals_walking_each_row_down(trees):
    binned, trees = trees
    expected = sum(trees[t].value[[path(trees[t], row)[-1] for row in binned.X_binned]] for t in range(len(trees)))
    assert trees.predict_binned(binned.X_binned) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("field", "position", "value"),
    [("left", 0, 10**6), ("left", 0, 2**32 - 1), ("left", 1, 0), ("left", 0, 2), ("starts", 1, 0), ("value", 0, np.nan),
     ("goes_right", -1, 1)],
)  # fmt: skip
def test_tangled_trees_are_refused(trees, field, position, value):
    damaged = getattr(trees[1], field).copy()
    damaged[position] = value
    with pytest.raises(ValueError, match=r"tree|child"):
        replace(trees[1], **{field: damaged})
