"""A sample of rows, for figures that more of them would hardly change."""

import numpy as np

from winnable.arrays import Integers


def sampled_rows(n_rows: int, most: int, seed: int = 0) -> Integers:
    """The positions of every row, or of `most` of them drawn at random, in their order."""
    if n_rows <= most:
        return np.arange(n_rows)
    return np.sort(np.random.default_rng(seed).choice(n_rows, most, replace=False))
