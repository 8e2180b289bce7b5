"""From a table, in memory or on Dask, to samples on one basis, and the means to fit their equations."""

from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from winnable.arrays import Floats
from winnable.backend import Parts, Remote, whole
from winnable.data.frames import is_dask, require_columns
from winnable.data.schema import Schema
from winnable.errors import InputError, quoted
from winnable.limits import MAX_CLUSTER_PATTERNS
from winnable.partitions.tables import Frames, partitions_of
from winnable.wallet.base import fitting_frame, refuse_y
from winnable.wallet.latent.basis import JUDGED_ROWS, SCALING_ROWS, Basis, choose_logs, least_positive
from winnable.wallet.latent.fitting import Fitter, fit_cross_products, fitter_for
from winnable.wallet.latent.sample import CrossProducts, Sample
from winnable.wallet.latent.views import Roles

Responses = Callable[[pd.DataFrame, Roles], list[Floats]]


def frames_of(table: Any, y: Any, columns: Mapping[str, Collection[str]]) -> Frames:
    """`columns` maps a purpose, such as "the spend", to the names that the table must have for it."""
    if not is_dask(table):
        return in_memory(fitting_frame(table, y, columns))
    refuse_y(y)
    table = table.rename(columns=str)
    for purpose, names in columns.items():
        require_columns(table.columns, names, purpose)
    used = list(dict.fromkeys(name for names in columns.values() for name in names))
    return Frames.of(partitions_of({"table": table[used]}).map(lambda given: given["table"]))


def in_memory(frame: pd.DataFrame) -> Frames:
    return Frames(whole(frame.set_axis(pd.RangeIndex(len(frame)))), len(frame))


def read_samples(
    frames: Frames,
    roles: Roles,
    responses: Responses,
    splines: Sequence[str],
    log: Sequence[str] = (),
    intercept: bool = True,
) -> tuple[Parts[Sample], Remote[Fitter]]:
    """A cluster learns the basis from the same evenly spaced rows as one machine, and fits from cross-products."""
    if frames.parts.is_whole:
        samples = frames.parts.map(
            lambda frame: Sample.learn(frame, roles, responses(frame, roles), splines, log=log, intercept=intercept)
        )
        return samples, samples.combine(Sample.stack).then(fitter_for, roles)
    if set(roles.families) != {"gaussian"}:
        raise InputError(
            "On Dask every family must be 'gaussian', and rows are never collected unasked. For a binary view or "
            "target, fit on rows that fit in memory, such as table.sample(frac=0.01).compute()."
        )
    schema = frames.schema(roles.predictors)
    counts, totals = frames.parts.map(_sum_responses, roles, responses).sum().get()
    if empty := [name for name, count in zip(roles.responses, counts[1:], strict=True) if not count]:
        raise InputError(f"Column {quoted(empty)} has no usable value in any row. Check it, or leave that view out.")
    logs = _choose_logs(frames, schema, roles, responses, log) if log else {}
    spaced = _evenly_spaced(frames, SCALING_ROWS)
    basis = spaced.ask(lambda frame: Basis.learn(schema.encode(frame), splines, logs, intercept))
    centers = intercept * totals / np.maximum(counts, 1)
    samples = frames.parts.map(
        lambda frame: Sample(basis, schema.encode(frame), tuple(responses(frame, roles)), centers)
    )
    return samples, samples.map(_products).sum().then(lambda sums: partial(fit_cross_products, sums, basis, centers))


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


def _products(sample: Sample) -> CrossProducts:
    if len(pd.unique(sample.patterns())) > MAX_CLUSTER_PATTERNS:
        raise InputError(
            f"The views are blank in more than {MAX_CLUSTER_PATTERNS} different combinations, too many to fit from "
            "sums on Dask. Use fewer views, or fit on rows that fit in memory."
        )
    return CrossProducts.of(sample)
