"""The fixed data of an uplift SVM, and the passes over its matrix that a solver needs."""

from dataclasses import dataclass, field

import numpy as np

from winnable.arrays import Booleans, Floats
from winnable.data.experiment import Experiment
from winnable.nuisance.scores import inverse_propensity_weights, midpoint_of_arms
from winnable.threads import row_blocks

# A block of this many cells stays in the cache, and is all that is ever widened from float32.
_BLOCK_CELLS = 2**17


def blocks_of(n_rows: int, width: int) -> list[slice]:
    return row_blocks(n_rows, max(1024, _BLOCK_CELLS // max(width, 1)))


@dataclass(frozen=True)
class Penalty:
    """C1 and C2 times the slack to the `power` 1 (hinge) or 2 (squared hinge)."""

    c1: float
    c2: float
    power: int

    @property
    def by_plane(self) -> tuple[tuple[float, float], tuple[float, float]]:
        """For the upper plane and then the lower, the costs of a row with z = +1 and of one with z = -1."""
        return (self.c1, self.c2), (self.c2, self.c1)


@dataclass(frozen=True, eq=False)
class Problem:
    """Rows x, each with the class z = +1 (`is_positive`) or -1, and a weight v. Rows of weight 0 play no part."""

    matrix: Floats
    is_positive: Booleans
    weight: Floats
    _class_grams: dict[bool, Floats] = field(default_factory=dict, init=False, repr=False)

    @property
    def width(self) -> int:
        return int(self.matrix.shape[1])

    @property
    def blocks(self) -> list[slice]:
        return blocks_of(*self.matrix.shape)

    @property
    def has_both_classes(self) -> bool:
        return bool(self.weight.any(where=self.is_positive) and self.weight.any(where=~self.is_positive))

    def scores(self, w: Floats) -> Floats:
        scores = np.zeros(len(self.matrix))
        if w.any():
            for rows in self.blocks:
                scores[rows] = self.matrix[rows].astype(np.float64, copy=False) @ w
        return scores

    def weighted_sum(self, factor: Floats) -> Floats:
        """The sum of the rows, each times its factor."""
        total = np.zeros(self.width)
        for rows in self.blocks:
            total += factor[rows] @ self.matrix[rows].astype(np.float64, copy=False)
        return total

    def gram(self, chosen: Booleans) -> Floats:
        """The sum of v [x, -1] [x, -1]' over the chosen rows."""
        positions = np.flatnonzero(chosen & (self.weight > 0))
        gram = np.zeros((self.width + 1, self.width + 1))
        for block in blocks_of(len(positions), self.width):
            rows = positions[block]
            root = np.sqrt(self.weight[rows])
            scaled = self.matrix[rows] * root[:, None]
            gram[:-1, :-1] += scaled.T @ scaled
            gram[-1, :-1] -= root @ scaled
            gram[-1, -1] += root @ root
        gram[:-1, -1] = gram[-1, :-1]
        return gram

    def class_gram(self, is_positive: bool, chosen: Booleans) -> Floats:
        """`gram` over the chosen rows of one class.

        Uplift is faint, so under the squared hinge nearly every row is inside the margin at every step.
        Taking the few others from a sum that is made once saves most of the work.
        """
        side = self.is_positive == is_positive
        inside, outside = side & chosen, side & ~chosen
        if np.count_nonzero(inside) <= np.count_nonzero(outside):
            return self.gram(inside)
        if is_positive not in self._class_grams:
            self._class_grams[is_positive] = self.gram(side)
        return self._class_grams[is_positive] - self.gram(outside)


def build_problem(experiment: Experiment, matrix: Floats, treatment: int, *, center: bool) -> Problem:
    """z = sign(psi) and v = |psi| / mean |psi|, for psi = (y - m) (t / q - (1 - t) / (1 - q)).

    With `center`, m is midway between the two arms' means. Without, it is 1/2 for a binary outcome, so that z is
    +1 for treated successes and control failures and v is N / (2 N_group), and it is 0 for an amount.
    """
    plain_origin = 0.5 if experiment.outcome.is_rate else 0.0
    origin = midpoint_of_arms(experiment, treatment) if center else plain_origin
    side = (experiment.arm == treatment).astype(np.int8) - (experiment.arm == 0)
    psi = (experiment.y - origin) * side * inverse_propensity_weights(experiment)
    weight = np.abs(psi)
    if weight.any():
        weight *= experiment.weights().sum(where=side != 0) / weight.sum()
    return Problem(matrix, psi > 0, weight)
