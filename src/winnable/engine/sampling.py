"""Which rows a tree sees. A row's draw is a hash of the seed and of its unit, so it needs no memory or order."""

import numpy as np

from winnable.arrays import Array, Integers
from winnable.engine.jit import in_place_kernel, inner_kernel


@inner_kernel
def uniform(seed: int, index: int | np.intp) -> float:
    """The `index`-th number in [0, 1) of the SplitMix64 stream that `seed` picks."""
    state = np.uint64(seed) * np.uint64(0xD1342543DE82EF95) + np.uint64(index) * np.uint64(0x9E3779B97F4A7C15)
    state = (state ^ (state >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    state = (state ^ (state >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return np.float64(np.int64((state ^ (state >> np.uint64(31))) >> np.uint64(11))) * 2.0**-53


@in_place_kernel
def draw_rows(rows: Integers, unit: Integers, seed: int, low: float, high: float, drawn: Integers) -> int:
    """Copy to `drawn` the rows whose draw is in [low, high), and count them. `unit` is empty if each row is one."""
    count, by_unit = np.uintp(0), len(unit) > 0
    for index in range(len(rows)):
        row = rows[index]
        draw = uniform(seed, np.intp(unit[row] if by_unit else row))
        drawn[count] = row
        count += np.uintp((low <= draw) & (draw < high))
    return int(np.intp(count))


def sample_rows(rows: Integers, unit: Integers, seed: int, low: float, high: float) -> Integers:
    drawn = np.empty_like(rows)
    return drawn[: draw_rows(rows, unit, seed, float(low), float(high), drawn)]


def as_units(unit: Integers | None) -> Array:
    return np.empty(0, dtype=np.uint32) if unit is None else unit.astype(np.uint32)
