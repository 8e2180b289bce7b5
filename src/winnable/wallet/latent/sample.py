"""Checked rows, served a block at a time, and their cross-products."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from winnable.arrays import Array, Floats, Integers
from winnable.data.schema import Features
from winnable.errors import InputError
from winnable.progress import task
from winnable.threads import row_blocks, stop_if_abandoned
from winnable.wallet.latent.basis import Basis, choose_logs
from winnable.wallet.latent.views import Roles

BLOCK_ROWS = 8_192
# Broadcasting takes as long as reading a column of one row does.
_ONE_ABSENT = np.broadcast_to(np.nan, 1)


def absent(n_rows: int) -> Floats:
    """The response of a view that no row has."""
    return _ONE_ABSENT if n_rows == 1 else np.broadcast_to(np.nan, n_rows)


@dataclass(frozen=True, eq=False)
class Sample:
    """`responses` has one array an equation: the known targets, then each view. NaN marks a row without it.

    `centers` are taken off the responses in every block, so that sums of squares keep their digits.
    """

    basis: Basis
    features: Features
    responses: tuple[Floats, ...]
    centers: Floats

    @classmethod
    def learn(
        cls,
        frame: pd.DataFrame,
        roles: Roles,
        responses: Sequence[Floats],
        splines: Sequence[str] = (),
        *,
        log: Sequence[str] = (),
        intercept: bool = True,
    ) -> "Sample":
        for name, values in zip(roles.responses, responses[1:], strict=True):
            if np.isnan(values).all():
                raise InputError(f"Column {name!r} has no usable value in any row. Check it, or leave that view out.")
        features = Features.learn(frame, roles.predictors)
        basis = Basis.learn(features, splines, choose_logs(features, log, responses[1:]), intercept)
        return cls(basis, features, tuple(responses), np.zeros(len(responses))).centered(roles)

    def centered(self, roles: Roles) -> "Sample":
        """With the mean taken off each Gaussian response, if there is an intercept to absorb it."""
        centers = np.zeros(len(self.responses))
        for equation, (family, values) in enumerate(zip(roles.families, self.responses, strict=True)):
            if self.basis.has_intercept and family == "gaussian" and not np.isnan(values).all():
                centers[equation] = np.nanmean(values, dtype=np.float64)
        return replace(self, centers=centers)

    @property
    def n_rows(self) -> int:
        return self.features.n_rows

    def take(self, rows: Array | slice) -> "Sample":
        responses = tuple(values[rows] for values in self.responses)
        return replace(self, features=self.features.take(rows), responses=responses)

    @staticmethod
    def stack(samples: Sequence["Sample"]) -> "Sample":
        """The rows of several samples that have one basis."""
        first = samples[0]
        if len(samples) == 1:
            return first
        columns = tuple(map(np.concatenate, zip(*(one.features.columns for one in samples), strict=True)))
        features = Features(first.features.schema, columns, sum(one.n_rows for one in samples))
        responses = tuple(map(np.concatenate, zip(*(one.responses for one in samples), strict=True)))
        return replace(first, features=features, responses=responses)

    def matrix(self) -> Floats:
        """The basis, then the centred responses."""
        matrix = self.basis.matrix(self.features, spare=len(self.responses))
        for column, (values, center) in enumerate(zip(self.responses, self.centers, strict=True), len(self.basis)):
            matrix[:, column] = values
            matrix[:, column] -= center
        return matrix

    def times(self, coef: Floats) -> Floats:
        """Each row of `coef` times each row of the basis, as (equations, rows)."""
        products = np.empty((len(coef), self.n_rows))
        for rows in row_blocks(self.n_rows, BLOCK_ROWS):
            products[:, rows] = coef @ self.basis.matrix(self.features.take(rows)).T
        return products

    def blocks(self, size: int = BLOCK_ROWS) -> Iterator[Floats]:
        for rows in row_blocks(self.n_rows, size):
            stop_if_abandoned()
            yield self.take(rows).matrix()

    def patterns(self) -> Integers:
        """For each row, bit k is set if it has equation k's response."""
        patterns = np.zeros(self.n_rows, dtype=np.min_scalar_type(2 ** len(self.responses) - 1))
        for equation, values in enumerate(self.responses):
            patterns |= (~np.isnan(values)).astype(patterns.dtype) << equation
        return patterns


@dataclass(frozen=True, eq=False)
class CrossProducts:
    """Sums of products of `Sample.matrix` columns, one matrix a pattern of responses. An absent response counts as 0.

    They are all that a Gaussian fit needs. Those of samples with the same basis and centres add up.
    """

    by_pattern: dict[int, Floats]

    @classmethod
    def of(cls, sample: Sample) -> "CrossProducts":
        sums: dict[int, Floats] = {}
        with task("Summing cross-products", sample.n_rows) as advance:
            for rows in row_blocks(sample.n_rows, BLOCK_ROWS):
                stop_if_abandoned()
                block = sample.take(rows)
                for pattern, matrix in _by_pattern(block):
                    sums[pattern] = sums.get(pattern, 0.0) + matrix.T @ matrix
                advance(block.n_rows)
        return cls(sums)

    def __add__(self, other: "CrossProducts") -> "CrossProducts":
        sums = dict(self.by_pattern)
        for pattern, matrix in other.by_pattern.items():
            sums[pattern] = sums.get(pattern, 0.0) + matrix
        return CrossProducts(sums)

    def stacked(self, n_equations: int) -> tuple[Array, Floats]:
        """Which responses each pattern has, and its matrix."""
        patterns = sorted(self.by_pattern)
        has = np.array([[pattern >> k & 1 for k in range(n_equations)] for pattern in patterns], dtype=bool)
        return has, np.stack([self.by_pattern[pattern] for pattern in patterns])

    def by_equation(self, n_equations: int) -> Floats:
        """For the target, the sums over rows with any response. For each view, those over the rows that have it."""
        has, sums = self.stacked(n_equations)
        has[:, 0] = True
        return np.tensordot(has.T.astype(float), sums, axes=1)


def sums_by_equation(sample: Sample) -> Floats:
    """The same as `CrossProducts.by_equation`, in memory that does not grow with the number of patterns."""
    n_terms, n_equations = len(sample.basis), len(sample.responses)
    sums = np.zeros((n_equations, n_terms + n_equations, n_terms + n_equations))
    for matrix in sample.blocks():
        has = ~np.isnan(matrix[:, n_terms:])
        has[:, 0] = has.any(axis=1)
        np.nan_to_num(matrix, copy=False)
        for equation in range(n_equations):
            rows = matrix[has[:, equation]]
            sums[equation] += rows.T @ rows
    return sums


def _by_pattern(block: Sample) -> Iterator[tuple[int, Floats]]:
    patterns, matrix = block.patterns(), block.matrix()
    responses = matrix[:, len(block.basis) :]
    responses[np.isnan(responses)] = 0
    found, counts = np.unique(patterns, return_counts=True)
    if len(found) > 1:
        matrix = matrix.T.take(np.argsort(patterns, kind="stable"), axis=1).T
    for pattern, rows in zip(found.tolist(), np.split(matrix, np.cumsum(counts)[:-1]), strict=True):
        if pattern:
            yield pattern, rows
