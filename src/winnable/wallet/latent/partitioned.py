"""Gaussian latent target models on a cluster, from cross-products that the partitions add up."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from winnable.arrays import Floats
from winnable.backend import Remote
from winnable.data.frames import require_columns
from winnable.data.schema import Schema
from winnable.errors import InputError, quoted
from winnable.limits import MAX_CLUSTER_PATTERNS
from winnable.partitions.tables import Frames, partitions_of
from winnable.wallet.base import refuse_y
from winnable.wallet.latent.basis import JUDGED_ROWS, SCALING_ROWS, Basis, choose_logs, least_positive
from winnable.wallet.latent.fitting import Fitter, LatentFit, fit_cross_products
from winnable.wallet.latent.sample import CrossProducts, Sample
from winnable.wallet.latent.structure import Options
from winnable.wallet.latent.views import Roles

Responses = Callable[[pd.DataFrame, Roles], list[Floats]]


def gaussian_frames(table: Any, y: Any, columns: Mapping[str, Collection[str]], roles: Roles) -> Frames:
    """`columns` maps a purpose to the names that the table must have for it."""
    refuse_y(y)
    if set(roles.families) != {"gaussian"}:
        raise InputError(
            "On Dask every family must be 'gaussian', and rows are never collected unasked. For a binary view or "
            "target, fit on rows that fit in memory, such as table.sample(frac=0.01).compute()."
        )
    table = table.rename(columns=str)
    for purpose, names in columns.items():
        require_columns(table.columns, names, purpose)
    used = list(dict.fromkeys(name for names in columns.values() for name in names))
    return Frames.of(partitions_of({"table": table[used]}).map(lambda given: given["table"]))


@dataclass(frozen=True, eq=False)
class Reader:
    """Reads any rows of the table on one basis, so that their cross-products add up."""

    roles: Roles
    responses: Responses
    basis: Basis
    centers: Floats

    def sample(self, frame: pd.DataFrame) -> Sample:
        features = self.basis.schema.encode(frame)
        return Sample(self.basis, features, tuple(self.responses(frame, self.roles)), self.centers)

    def fitter(self, products: CrossProducts) -> Fitter:
        return partial(fit_cross_products, products, self.basis, self.centers)


def fit_latent(
    frames: Frames, roles: Roles, options: Options, responses: Responses, splines: Sequence[str], intercept: bool
) -> LatentFit:
    reader, products = sum_products(frames, roles, responses, splines, intercept=intercept)
    return products.ask(lambda sums: reader.fitter(sums)(roles, options))


def sum_products(
    frames: Frames,
    roles: Roles,
    responses: Responses,
    splines: Sequence[str],
    log: Sequence[str] = (),
    intercept: bool = True,
) -> tuple[Reader, Remote[CrossProducts]]:
    """The basis is learned from the same evenly spaced rows as on one machine."""
    schema = frames.schema(roles.predictors)
    counts, totals = frames.parts.map(_sum_responses, roles, responses).sum().get()
    if empty := [name for name, count in zip(roles.responses, counts[1:], strict=True) if not count]:
        raise InputError(f"Column {quoted(empty)} has no usable value in any row. Check it, or leave that view out.")
    logs = _choose_logs(frames, schema, roles, responses, log) if log else {}
    spaced = _evenly_spaced(frames, SCALING_ROWS)
    basis = spaced.ask(lambda frame: Basis.learn(schema.encode(frame), splines, logs, intercept))
    reader = Reader(roles, responses, basis, intercept * totals / np.maximum(counts, 1))
    return reader, frames.parts.map(_products, reader).sum()


def _sum_responses(frame: pd.DataFrame, roles: Roles, responses: Responses) -> Floats:
    table = np.array(responses(frame, roles), dtype=np.float64)
    return np.array([np.sum(~np.isnan(table), axis=1), np.nansum(table, axis=1)])


def _evenly_spaced(frames: Frames, most_rows: int) -> Remote[pd.DataFrame]:
    step = frames.n_rows // most_rows + 1
    return frames.select(lambda frame: frame[frame.index % step == 0])


def _choose_logs(
    frames: Frames, schema: Schema, roles: Roles, responses: Responses, log: Sequence[str]
) -> dict[str, float]:
    spaced = _evenly_spaced(frames, JUDGED_ROWS)
    names = list(spaced.ask(lambda frame: choose_logs(schema.encode(frame), log, responses(frame, roles)[1:])))
    features = [schema.features[schema.names.index(name)] for name in names]
    floors = frames.parts.map(lambda frame: [least_positive(one.encode(frame[one.name])) for one in features]).get()
    return dict(zip(names, np.min(floors, axis=0).tolist(), strict=True))


def _products(frame: pd.DataFrame, reader: Reader) -> CrossProducts:
    sample = reader.sample(frame)
    if len(pd.unique(sample.patterns())) > MAX_CLUSTER_PATTERNS:
        raise InputError(
            f"The views are blank in more than {MAX_CLUSTER_PATTERNS} different combinations, too many to fit from "
            "sums on Dask. Use fewer views, or fit on rows that fit in memory."
        )
    return CrossProducts.of(sample)
