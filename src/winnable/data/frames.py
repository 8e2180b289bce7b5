"""Any table or vector becomes pandas here, so that the rest of the boundary knows one kind."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from copy import copy
from difflib import get_close_matches
from typing import Any, TypeAlias

import narwhals.stable.v1 as nw
import numpy as np
import pandas as pd
import pyarrow as pa
from scipy import sparse

from winnable.backend import LOCAL, Backend
from winnable.data.columns import Cells
from winnable.errors import InputError, counted, quoted
from winnable.limits import MAX_COLUMNS


class Records:
    """A list of dicts, read a column at a time. A key that only some rows have is blank in the others."""

    def __init__(self, rows: Sequence[Mapping[Any, Any]], wanted: Collection[str] | None = None) -> None:
        if strays := [row for row in rows if not isinstance(row, Mapping)]:
            raise InputError(f"Each row must be a dict of its columns, but one is {quoted(strays[:1])}.")
        self._rows = rows
        self.columns = {str(key): key for row in rows for key in row} if rows else dict.fromkeys(wanted or ())

    def __len__(self) -> int:
        return len(self._rows)

    def __contains__(self, name: str) -> bool:
        return name in self.columns

    def __getitem__(self, name: str) -> Cells:
        key = self.columns[name]
        return Cells(name, [row.get(key) for row in self._rows])


Table: TypeAlias = pd.DataFrame | Records


def is_records(table: Any) -> bool:
    return isinstance(table, list | tuple) and (not table or isinstance(table[0], Mapping))


def as_table(table: Any, wanted: Collection[str] | None = None) -> Table:
    """What `as_frame` gives, for a caller that only reads columns. Dicts are spared the cost of a frame."""
    return Records(table, wanted) if is_records(table) else as_frame(table, wanted)


def has_column_names(table: Any) -> bool:
    if is_records(table):
        return len(table) > 0
    if sparse.issparse(table):  # One sparse format is also a mapping.
        return False
    return isinstance(table, pd.DataFrame | Mapping | pa.RecordBatch) or nw.dependencies.is_into_dataframe(table)


def is_dask(*values: Any) -> bool:
    """Whether any is a Dask collection. Dask is not imported to find out."""
    return any(hasattr(type(value), "__dask_graph__") for value in values)


def backend_of(*tables: Any) -> Backend:
    """Dask's backend for Dask collections, and otherwise the local one."""
    if not is_dask(*tables):
        return LOCAL
    from winnable.cluster.backend import DaskBackend  # Dask is an extra

    return DaskBackend()


def for_workers(model: Any) -> Any:
    """A copy, which a later refit cannot change, with one thread: Dask already runs a task on every core."""
    model = copy(model)
    if hasattr(model, "n_jobs"):
        model.n_jobs = 1
    return model


def predict_lazily(model: Any, table: Any, predict: Callable[[Any, pd.DataFrame], Any]) -> Any:
    """predict(model, partition) for each partition of a Dask frame, as a lazy frame with the table's index."""
    if not hasattr(table, "columns"):
        refuse_dask(table)
    model = for_workers(model)
    return backend_of(table).map_rows(
        lambda rows: pd.DataFrame(predict(model, rows), index=rows.index).rename(columns=str), table
    )


def refuse_dask(*values: Any) -> None:
    if is_dask(*values):
        raise InputError(
            "This does not run on Dask, and rows are never collected unasked. On Dask data frames you can fit "
            "AutoUplift, UpliftForest, UpliftBoosting and Gaussian wallets, predict, and call uplift_curve, "
            "auuc_score, uplift_at and average_effect. For the rest, pass rows that fit in memory, such as "
            "table.sample(frac=0.01).compute()."
        )


def as_frame(table: Any, wanted: Collection[str] | None = None) -> pd.DataFrame:
    """A pandas view of a table, with text names. An array's columns are called x0, x1 and so on.

    Where only the `wanted` columns matter, the others may be left out to save converting them.
    """
    refuse_dask(table)
    if isinstance(table, pd.DataFrame):
        frame = table
    elif not has_column_names(table):
        frame = _array_frame(table)
    elif is_records(table):
        records = Records(table)
        frame = pd.DataFrame({name: records[name].values for name in records.columns})
    elif isinstance(table, Mapping):
        if table and not any(map(pd.api.types.is_list_like, table.values())):
            raise InputError("The dict holds one row. Put it in a list, as in predict([row]).")
        frame = pd.DataFrame(table)
    else:
        native = nw.from_native(pa.table(table) if isinstance(table, pa.RecordBatch) else table, eager_only=True)
        if wanted is not None and set(wanted) <= set(native.columns):
            native = native.select(list(wanted))
        frame = native.to_pandas()
    if frame.shape[1] > MAX_COLUMNS:
        raise InputError(f"The table has {frame.shape[1]:,} columns, over the limit of {MAX_COLUMNS:,}. Select fewer.")
    names = [str(name) for name in frame.columns]
    repeated = [name for name, count in Counter(names).items() if count > 1]
    if any(wanted is None or name in wanted for name in repeated):
        raise InputError(f"More than one column is called {quoted(repeated)}. Give each its own name.")
    if names != list(frame.columns):
        frame = frame.set_axis(names, axis="columns")
    if awkward := [position for position, dtype in enumerate(frame.dtypes.tolist()) if _is_awkward(dtype)]:
        frame = frame.copy(deep=False)
        for position in awkward:
            frame.isetitem(position, _in_pandas_types(frame.iloc[:, position]).array)
    return frame


def _is_awkward(dtype: Any) -> bool:
    """pandas holds columns of these Arrow types, but cannot say their kind or count their values."""
    tests = (pa.types.is_dictionary, pa.types.is_string_view, pa.types.is_null)
    return isinstance(dtype, pd.ArrowDtype) and any(test(dtype.pyarrow_dtype) for test in tests)


def _in_pandas_types(column: pd.Series) -> pd.Series:
    return pa.array(column).to_pandas().set_axis(column.index).rename(column.name)


def _array_frame(table: Any) -> pd.DataFrame:
    if hasattr(table, "collect") or hasattr(table, "compute"):
        raise InputError(f"A {type(table).__name__} is lazy. Collect it into a table first.")
    if sparse.issparse(table):
        table = table.toarray()
    # Left to itself, NumPy turns the numbers in a list of mixed rows into text.
    array = np.array(table, dtype=object) if isinstance(table, list | tuple) else np.asarray(table)
    if array.ndim != 2:
        raise InputError(
            f"X must be a table, with a row a customer and a column a feature, but it has shape {array.shape}. "
            "Reshape your data: for a single feature, use X.reshape(-1, 1)."
        )
    return pd.DataFrame(array, columns=[f"x{index}" for index in range(array.shape[1])], copy=False)


def as_series(values: Any, role: str) -> pd.Series:
    """A pandas view of one value a row. It keeps the vector's own name, or else is named for its role."""
    refuse_dask(values)
    if has_column_names(values) and not isinstance(values, Mapping):
        frame = as_frame(values)
        values = frame.iloc[:, 0] if frame.shape[1] == 1 else frame.to_numpy()
    elif nw.dependencies.is_into_series(values) and not isinstance(values, pd.Series):
        values = nw.from_native(values, series_only=True).to_pandas()
    if not isinstance(values, pd.Series):
        if not isinstance(values, pd.api.extensions.ExtensionArray | pd.Index):
            values = np.array(values, dtype=object) if isinstance(values, list | tuple) else np.asarray(values)
            if values.ndim == 2 and values.shape[1] == 1:
                values = values[:, 0]
            if values.ndim != 1:
                raise InputError(f"The {role} must have one value a row, but it has shape {values.shape}.")
        values = pd.Series(values, copy=False)
    if _is_awkward(values.dtype):
        values = _in_pandas_types(values)
    if values.dtype == object:
        values = values.infer_objects()
    return values.rename(role if values.name in (None, "") else str(values.name))


def require_columns(available: Iterable[str], names: Iterable[str], purpose: str) -> None:
    """Refuse names that the table lacks, and suggest what was meant. `purpose` is such as "the outcome"."""
    present = dict.fromkeys(available)
    missing = [name for name in names if name not in present]
    if missing:
        by_lower_case = {name.lower(): name for name in present}
        close = get_close_matches(missing[0].lower(), by_lower_case, n=1, cutoff=0.75)
        hint = f" Did you mean {by_lower_case[close[0]]!r}?" if close else ""
        raise InputError(
            f"The table has no column {quoted(missing)}, needed for {purpose}.{hint} "
            f"Its columns are {quoted(present, most=30)}."
        )


def check_aligned(**inputs: Any) -> None:
    """Refuse inputs, as the user gave them, that cannot be paired row by row. None and scalars are skipped."""
    refuse_dask(*inputs.values())
    given = {role: value for role, value in inputs.items() if not isinstance(value, str | Mapping)}
    lengths = {role: length for role, value in given.items() if (length := _length(value)) is not None}
    if len(set(lengths.values())) > 1:
        sizes = ", ".join(f"{role} has {counted(length)}" for role, length in lengths.items())
        raise InputError(f"The inputs differ in length: {sizes}. Pass the same rows for each.")
    indexed = [(role, value.index) for role, value in given.items() if isinstance(value, pd.Series | pd.DataFrame)]
    for role, index in indexed[1:]:
        if not index.equals(indexed[0][1]):
            raise InputError(
                f"The pandas index of {role} differs from that of {indexed[0][0]}, so their rows may not belong "
                "together. Align them with .loc or, if position is what pairs them, pass .to_numpy()."
            )


def _length(value: Any) -> int | None:
    if hasattr(value, "shape"):
        return int(value.shape[0]) if len(value.shape) else None
    return len(value) if hasattr(value, "__len__") else None
