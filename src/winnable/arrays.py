"""The types of the arrays that pass between modules, and a sample of their rows."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Floats = NDArray[np.floating[Any]]
Integers = NDArray[np.integer[Any]]
Booleans = NDArray[np.bool_]

Label = str | int | float | bool


def sampled_rows(n_rows: int, most: int, seed: int = 0) -> Integers:
    """The positions of every row, or of `most` of them drawn at random, in their order."""
    if n_rows <= most:
        return np.arange(n_rows)
    return np.sort(np.random.default_rng(seed).choice(n_rows, most, replace=False))
