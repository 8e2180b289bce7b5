"""What an outcome is worth and what each treatment costs, checked once for every decision."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from winnable.arrays import Array, Floats, Label
from winnable.data.columns import find_label, to_complete_numbers
from winnable.data.frames import as_frame, as_series, has_column_names
from winnable.errors import InputError, counted, quoted

CURRENCY_DECIMALS = 4  # the most that any currency has


@dataclass(frozen=True, eq=False)
class Prices:
    """`value` is (rows,) and the costs are (rows, treatments), as views that copy no number a second time.

    `cost` is paid for every row that is treated, and `conversion_cost` for each unit of its outcome.
    """

    value: Floats
    cost: Floats
    conversion_cost: Floats | None = None

    @classmethod
    def check(
        cls, value: Any, cost: Any, conversion_cost: Any = None, *, n_rows: int, treatments: Sequence[Label]
    ) -> "Prices":
        """A cost is a number, one a treatment (in order, or by label), or one a row and treatment."""
        values = read_numbers(value, "value")
        if values.shape not in ((), (n_rows,), (n_rows, 1)):
            raise InputError(
                f"The value has shape {values.shape}, but there are {counted(n_rows)}. Give one number, or one a row."
            )
        if conversion_cost is not None:
            conversion_cost = _read_costs(conversion_cost, "conversion cost", n_rows, treatments)
        costs = _read_costs(cost, "cost", n_rows, treatments)
        return cls(np.broadcast_to(values.reshape(-1), n_rows), costs, conversion_cost)

    @classmethod
    def if_given(
        cls, value: Any, cost: Any, conversion_cost: Any = None, *, n_rows: int, treatments: Sequence[Label]
    ) -> "Prices | None":
        """As `check`, where money is optional: None without a value, and no cost unless one is given."""
        if value is not None:
            cost = 0.0 if cost is None else cost
            return cls.check(value, cost, conversion_cost, n_rows=n_rows, treatments=treatments)
        if cost is not None or conversion_cost is not None:
            raise InputError("A cost needs value=, the worth of one unit of the outcome. Use 1 if it is money already.")
        return None

    def take(self, rows: Array | slice) -> "Prices":
        on_conversion = None if self.conversion_cost is None else self.conversion_cost[rows]
        return Prices(self.value[rows], self.cost[rows], on_conversion)

    def only(self, position: int) -> "Prices":
        """Those of one treatment."""
        own = slice(position, position + 1)
        return Prices(
            self.value, self.cost[:, own], None if self.conversion_cost is None else self.conversion_cost[:, own]
        )

    def expected_cost(self, treated_outcome: Floats | None) -> Floats:
        if self.conversion_cost is None:
            return self.cost
        if treated_outcome is None:
            raise InputError(
                "A cost that is paid on conversion is also paid for those who would have bought anyway. Give each "
                "row's predicted outcome under each treatment as treated_outcome=."
            )
        return np.asarray(self.cost + self.conversion_cost * np.maximum(treated_outcome, 0))


def pandas_by_row(inputs: Mapping[str, Any], n_rows: int, labels: Sequence[Label]) -> dict[str, Any]:
    """The inputs whose index has to agree with the rows': not those with one entry a treatment."""
    indexed = {role: values for role, values in inputs.items() if isinstance(values, pd.Series | pd.DataFrame)}
    by_arm = {role for role, values in indexed.items() if role != "value" and _is_labelled_by_arm(values, labels)}
    return {role: values for role, values in indexed.items() if len(values) == n_rows and role not in by_arm}


def _is_labelled_by_arm(values: Any, labels: Sequence[Label]) -> bool:
    """Numbers in an index are arms if they are just the arms, in a series that cannot have an entry a row."""
    if not isinstance(values, pd.Series) or len(values) > 2 * len(labels):
        return False
    found = {find_label(name, labels) for name in values.index}
    if values.index.dtype.kind == "O":
        return found != {None}
    return len(values) == len(labels) > 1 and found == set(labels)


def read_numbers(values: Any, role: str) -> Floats:
    """A number, a vector or a table as float64 of the same shape, with no blank and nothing infinite."""
    if has_column_names(values) or np.ndim(values) == 2:
        if isinstance(values, np.ndarray) and values.dtype.kind in "fiu" and np.isfinite(values).all():
            return values.astype(np.float64, copy=False)
        frame = as_frame(values)
        columns = [to_complete_numbers(column, role) for _, column in frame.items()]
        return np.column_stack(columns) if columns else np.empty(frame.shape)
    if np.ndim(values) == 0:
        return to_complete_numbers(pd.Series([values], name=role), role).reshape(())
    return to_complete_numbers(as_series(values, role), role)


def read_by_arm(values: Any, role: str, labels: Sequence[Label]) -> Floats:
    """As `read_numbers`, but a mapping, or a table or series named for the arms, is put in the order of `labels`."""
    if _is_labelled_by_arm(values, labels):
        values = values.to_dict()
    elif has_column_names(values) and not isinstance(values, Mapping):
        frame = as_frame(values)
        numbered = list(frame.columns) == [str(position) for position in range(frame.shape[1])]
        if not numbered and any(find_label(name, labels) is not None for name in frame.columns):
            values = dict(frame.items())
    if not isinstance(values, Mapping):
        return read_numbers(values, role)
    if unknown := [name for name in values if find_label(name, labels) is None]:
        raise InputError(f"There is a {role} for {quoted(unknown)}, but it is needed for {quoted(labels)} alone.")
    given = {find_label(name, labels): numbers for name, numbers in values.items()}
    if missing := [label for label in labels if label not in given]:
        raise InputError(f"There is no {role} for {quoted(missing)}. Give one for each of {quoted(labels)}.")
    columns = [read_numbers(given[label], f"{role} of {label}") for label in labels]
    if len({column.shape for column in columns} - {()}) > 1:
        raise InputError(f"The {role} differs in length from one arm to another. Give one number, or one a row.")
    return np.stack(np.broadcast_arrays(*columns), axis=-1)


def _read_costs(values: Any, role: str, n_rows: int, treatments: Sequence[Label]) -> Floats:
    costs, shape = read_by_arm(values, role, treatments), (n_rows, len(treatments))
    if len(treatments) == 1 and costs.shape == (n_rows,):
        costs = costs[:, None]
    if costs.shape not in ((), shape[1:], shape):
        raise InputError(
            f"The {role} has shape {costs.shape}, but there are {counted(n_rows)} and "
            f"{counted(shape[1], 'treatment')}. Give one number, one a treatment, or a table of shape {shape}."
        )
    if costs.size and costs.min() < 0:
        raise InputError(f"The {role} is {costs.min():g}, but must be 0 or more. Count a saving in the value.")
    return np.broadcast_to(as_typed(costs), shape)


def as_typed(costs: Floats) -> Floats:
    """In single precision 0.1 is 0.10000000149, and a thousand of those do not fit a budget of 100."""
    with np.errstate(over="ignore"):
        typed = costs.round(CURRENCY_DECIMALS)
        return np.where(typed.astype(np.float32) == costs, typed, costs)
