"""Which rows a tree sees. A row's uniform draw is a hash of the seed and its unit, so it needs no memory or order."""

import math

import numpy as np

from winnable.arrays import Array, Integers
from winnable.engine.jit import in_place_kernel, inner_kernel

# A draw is a whole number below this, which a float64 holds exactly.
N_DRAWS = 2**53
# Rows are hashed in runs, in a loop of its own, which the compiler can turn into vector instructions.
_RUN = 1024


@inner_kernel
def draw(seed: int, index: int | np.intp) -> int:
    """The `index`-th draw of the SplitMix64 stream (Steele, Lea and Flood, 2014) that `seed` picks."""
    state = np.uint64(seed) * np.uint64(0xD1342543DE82EF95) + np.uint64(index) * np.uint64(0x9E3779B97F4A7C15)
    state = (state ^ (state >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    state = (state ^ (state >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return int(np.int64((state ^ (state >> np.uint64(31))) >> np.uint64(11)))


def sample_rows(rows: Integers, unit: Integers, seed: int, low: float, high: float) -> Integers:
    """The rows whose uniform draw is in [low, high). `unit` is empty if each row is one."""
    return sample_two_sets(rows, unit, seed, low, high, high)[0]


def sample_two_sets(
    rows: Integers, unit: Integers, seed: int, low: float, middle: float, high: float
) -> tuple[Integers, Integers]:
    """The rows whose draw is in [low, middle), and those in [middle, high), for the cost of one pass."""
    first, second = np.empty_like(rows), np.empty(len(rows) if high > middle else 1, dtype=rows.dtype)
    start, between, stop = (math.ceil(min(end, 1.0) * N_DRAWS) for end in (low, middle, high))
    draws = np.empty(_RUN, dtype=np.int64)
    n_first, n_second = _draw_rows(rows, unit, seed, start, between, stop, first, second, draws)
    return first[:n_first], second[:n_second]


@in_place_kernel
def _draw_rows(
    rows: Integers,
    unit: Integers,
    seed: int,
    low: int,
    middle: int,
    high: int,
    first: Integers,
    second: Integers,
    draws: Integers,
) -> tuple[int, int]:
    n_first = n_second = np.uintp(0)
    for start in range(0, len(rows), _RUN):
        run = rows[start : start + _RUN]
        for index in range(len(run)):
            draws[index] = draw(seed, np.intp(unit[run[index]] if len(unit) else run[index]))
        for index in range(len(run)):
            # Always writing beats a branch that cannot be predicted. Below a range, the difference wraps round.
            own, first[n_first], second[n_second] = draws[index], run[index], run[index]
            n_first += np.uintp(np.uint64(own - low) < np.uint64(middle - low))
            n_second += np.uintp(np.uint64(own - middle) < np.uint64(high - middle))
    return int(np.intp(n_first)), int(np.intp(n_second))


def as_units(unit: Integers | None) -> Array:
    return np.empty(0, dtype=np.uint32) if unit is None else unit.astype(np.uint32)
