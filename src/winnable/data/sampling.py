"""How rows came to be in the data: their weights and counts, their propensities, their units and their strata."""

from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from scipy.optimize import linear_sum_assignment

from winnable.arrays import Array, Floats, Integers
from winnable.data.arms import Arms
from winnable.data.columns import find_label, refuse_missing, to_complete_numbers, to_numbers
from winnable.data.frames import as_frame, as_series, has_column_names
from winnable.errors import InputError, counted, quoted
from winnable.limits import MAX_COUNTED_ROWS

_ROUNDING_IN_SUM = 0.02
_CERTAINLY_BETTER_Z = 6.0


def encode_weights(column: pd.Series) -> Floats:
    weight = to_complete_numbers(column, "weight")
    if (negative := weight < 0).any():
        raise InputError(
            f"The weight ({column.name!r}) is negative in {counted(int(negative.sum()))}, such as "
            f"{weight[negative][0]:g}. Weights must be 0 or more."
        )
    if not weight.any():
        raise InputError(f"The weight ({column.name!r}) is zero in every row. Give some rows a weight above 0.")
    return weight


def rows_with_weight(weight: Floats) -> Array | slice:
    """The rows that count: a slice, which copies nothing, unless some have weight 0."""
    return slice(None) if weight.all() else np.flatnonzero(weight)


def repeat_by_count(column: pd.Series, rows: Array | slice) -> Integers:
    """The positions of `rows`, each as many times as there are people that it stands for."""
    count = to_complete_numbers(column, "count")
    if (wrong := (count < 0) | (count != np.round(count))).any():
        raise InputError(
            f"The count ({column.name!r}) is {count[wrong][0]:g} or the like in {counted(int(wrong.sum()))}. It must "
            "be a whole number of people, 0 or more. For sampling weights, use [[weight=|--weight]]."
        )
    if not 0 < (total := count[rows].sum()) <= MAX_COUNTED_ROWS:
        raise InputError(
            f"The counts ({column.name!r}) add up to {total:,.0f} people, and the limit is from 1 to "
            f"{MAX_COUNTED_ROWS:,}. Check the column, or analyse a random sample of the people."
        )
    return np.repeat(np.arange(len(count), dtype=np.int32)[rows], count[rows].astype(np.int64))


def encode_units(column: pd.Series, role: str = "unit") -> Integers:
    """Codes from 0, in the order of the units' own labels so that they do not depend on the order of rows."""
    codes, labels = pd.factorize(column.astype(str).where(column.notna()) if column.dtype == object else column)
    order = pd.Index(np.asarray(labels)).argsort()
    blanks = np.sum(codes < 0) + sum(np.sum(codes == code) for code in np.flatnonzero(np.asarray(labels) == ""))
    refuse_missing(int(blanks), column, role)
    return np.argsort(order)[codes]


def cross_groups(groupings: Sequence[Integers]) -> Integers:
    """Codes from 0, without gaps, for each combination of the groupings that occurs."""
    crossed = np.zeros(len(groupings[0]), dtype=np.int32)
    for codes in groupings:
        combined = crossed * np.int64(codes.max() + 1) + codes
        crossed = pd.factorize(combined, sort=True)[0].astype(np.int32)
    return crossed


def encode_propensity(values: Any, arms: Arms, arm: Integers) -> Floats:
    chances = read_propensity(values, arms, len(arm))
    refuse_wrong_order(chances, arms, arm)
    return chances


def read_propensity(values: Any, arms: Arms, n_rows: int) -> Floats:
    """Each row's chance of each arm, control first.

    `values` is the chance of treatment (a number or a vector), or has one column an arm. Columns named for
    the arms may come in any order. Others come control first, and the control's may be left out.
    """
    if isinstance(values, Real):
        values = np.full(n_rows, float(values))
    if has_column_names(values) or np.ndim(values) == 2:
        columns = _in_arm_order(values, arms, n_rows)
    else:
        columns = [as_series(values, "propensity")]
    if len(columns) not in (len(arms), len(arms) - 1):
        raise InputError(
            f"The propensity has {counted(len(columns), 'column')}, but there are {len(arms)} arms. Give one "
            f"column an arm, in the order {quoted(arms.labels, most=len(arms))}."
        )
    chances = np.column_stack([_check_chances(column) for column in columns])
    total = chances.sum(axis=1)
    if len(columns) < len(arms):
        chances, wrong = np.column_stack([1 - total, chances]), total >= 1
    else:
        chances, wrong = chances / total[:, None], np.abs(total - 1) > _ROUNDING_IN_SUM
    if wrong.any():
        raise InputError(
            f"The propensities ({quoted(column.name for column in columns)}) add up to {total[wrong][0]:g} or "
            f"the like in {counted(int(wrong.sum()))}. With the control's, they must add up to 1."
        )
    return chances


def _in_arm_order(values: Any, arms: Arms, n_rows: int) -> list[pd.Series]:
    if isinstance(values, Mapping):
        values = {label: np.broadcast_to(column, n_rows) for label, column in values.items()}
    frame = as_frame(values)
    columns = [column for _, column in frame.items()]
    labels = [find_label(name, arms.labels) for name in frame.columns] if has_column_names(values) else []
    for order in (arms.labels, arms.treatments):
        if len(labels) == len(order) and set(labels) == set(order):
            return [columns[labels.index(label)] for label in order]
    return columns


def _check_chances(column: pd.Series) -> Floats:
    chances = to_numbers(column).astype(np.float64)
    if (wrong := ~((chances > 0) & (chances < 1))).any():
        shown = ["blank" if np.isnan(value) else f"{value:g}" for value in pd.unique(chances[wrong])[:3]]
        raise InputError(
            f"The propensity ({column.name!r}) is {' or '.join(shown)} in {counted(int(wrong.sum()))}. It must "
            "be a chance above 0 and below 1. Divide percentages by 100, and leave out rows whose arm was certain."
        )
    return chances


def refuse_wrong_order(chances: Floats, arms: Arms, arm: Integers) -> None:
    """Columns in another order give a confident wrong answer, and the arms that rows got can show it."""
    log_chances = np.log(chances)
    fit = np.array([log_chances[arm == code].sum(axis=0) for code in range(len(arms))])
    _, best_order = linear_sum_assignment(fit, maximize=True)
    rows = np.arange(len(arm))
    gain = log_chances[rows, best_order[arm]] - log_chances[rows, arm]
    if gain.sum() > _CERTAINLY_BETTER_Z * np.sqrt(gain @ gain):
        raise InputError(
            "The propensity contradicts the arms that the rows got: it fits them far better with the arms "
            "exchanged. Give the chance of treatment or, with a column an arm, use the order "
            f"{quoted(arms.labels, most=len(arms))}."
        )
