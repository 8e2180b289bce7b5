"""What a node's rows say of its uplift."""

import numpy as np

from winnable.engine.leaves import node_uplift


def test_a_node_without_an_arm_takes_its_parents_uplift():
    sums = np.zeros((3, 1, 2, 4))
    sums[1, 0], sums[2, 0, 1] = [[4, 4, 1, 1], [4, 4, 3, 3]], [4, 4, 0, 0]
    sums[0] = sums[1] + sums[2]
    left = np.array([1, 1, 2])
    assert node_uplift(sums, left, np.zeros(1)).ravel().tolist() == [0.125, 0.5, 0.125]
    assert node_uplift(sums * 0, left, np.array([0.7])).ravel().tolist() == [0.7] * 3
