"""Lazy predictions. Any fitted model can give them, since each row is predicted on its own."""

from collections.abc import Callable
from copy import copy
from typing import Any

import dask
import numpy as np
import pandas as pd

from winnable.data.frames import refuse_dask
from winnable.uplift.base import UpliftEstimator, uplift_columns
from winnable.uplift.forest.estimator import UpliftForest


def predict(model: UpliftEstimator, table: Any) -> Any:
    """A series `uplift` or, with several treatments, a frame with a column `uplift_<label>` for each."""
    return _named(model, lazily(model, table, lambda model, rows: model.predict(rows)))


def predict_interval(model: UpliftForest, table: Any, level: float) -> tuple[Any, Any]:
    ends = lazily(model, table, lambda model, rows: np.column_stack(model.predict_interval(rows, level)))
    lower, upper = np.split(ends.columns.to_numpy(), 2)
    return _named(model, ends[list(lower)]), _named(model, ends[list(upper)])


def lazily(model: Any, table: Any, compute: Callable[[Any, pd.DataFrame], Any]) -> Any:
    """compute(model, partition) as a Dask frame. It is tried on no rows first, so that a mistake shows at once."""
    if not hasattr(table, "columns"):
        refuse_dask(table)
    # A copy, so that a later refit cannot change the result. Dask already runs a task on every core.
    model = copy(model)
    if hasattr(model, "n_jobs"):
        model.n_jobs = 1
    work = _Partitionwise(model, compute)
    no_rows = pd.DataFrame({name: pd.Series(dtype=dtype) for name, dtype in table.dtypes.items()})
    meta = work(no_rows).set_axis(table.index._meta)
    return table.map_partitions(_apply, dask.delayed(work, traverse=False), meta=meta)


class _Partitionwise:
    def __init__(self, model: Any, compute: Callable[[Any, pd.DataFrame], Any]) -> None:
        self._model, self._compute = model, compute

    def __call__(self, rows: pd.DataFrame) -> pd.DataFrame:
        return pd.DataFrame(self._compute(self._model, rows), index=rows.index).rename(columns=str)


def _apply(rows: pd.DataFrame, work: _Partitionwise) -> pd.DataFrame:
    return work(rows)


def _named(model: UpliftEstimator, frame: Any) -> Any:
    names = uplift_columns(model)
    named = frame.rename(columns=dict(zip(frame.columns, names, strict=True)))
    return named[names[0]] if len(names) == 1 else named
