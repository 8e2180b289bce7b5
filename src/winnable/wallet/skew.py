"""Which predictors of log spend should enter as logs.

Taken as it is, an amount such as revenue makes the wallet exponential in it, and one firm gets most of the total.
"""

from collections.abc import Sequence

import numpy as np
from scipy import stats

from winnable.arrays import Floats
from winnable.data.schema import Features
from winnable.errors import InputError, quoted

AUTO = "auto"
_SKEWED = 2.0
JUDGED_ROWS = 50_000


def choose_logs(features: Features, wanted: Sequence[str], log_spends: Sequence[Floats]) -> dict[str, float]:
    """For each predictor to be logged, its least positive value, which stands in for anything lower."""
    named = zip(features.schema.features, features.columns, strict=True)
    numbers = {feature.name: values for feature, values in named if feature.kind == "number"}
    if tuple(wanted) == (AUTO,):
        rows = slice(None, None, features.n_rows // JUDGED_ROWS + 1)
        spends = [spend[rows] for spend in log_spends]
        wanted = [name for name, values in numbers.items() if _fits_better_as_log(values[rows], spends)]
    if unfit := [name for name in wanted if name not in numbers or not (numbers[name] > 0).any()]:
        raise InputError(f"[[log|--log]] names {quoted(unfit)}, which is not a predictor with numbers above zero.")
    return {name: least_positive(numbers[name]) for name in wanted}


def note_on_logs(names: Sequence[str], wanted: Sequence[str]) -> list[str]:
    if not names or tuple(wanted) != (AUTO,):
        return []
    return [
        f"Took the log of {quoted(names, most=30)}, which is skewed and explains spend better that way. "
        "To choose for yourself, set [[log|--log]]."
    ]


def least_positive(values: Floats) -> float:
    return float(values.min(where=values > 0, initial=np.inf))


def _fits_better_as_log(values: Floats, log_spends: Sequence[Floats]) -> bool:
    known = values[~np.isnan(values)].astype(np.float64)
    if len(known) < 3 or known.min() < 0 or np.median(known) <= 0 or np.ptp(known) <= 1e-6 * known.max():
        return False
    if stats.skew(known) <= _SKEWED:
        return False
    logs = np.log(np.maximum(values, least_positive(known)))
    return sum(_explained(logs, spend) - _explained(values, spend) for spend in log_spends) > 0


def _explained(predictor: Floats, response: Floats) -> float:
    """The sum of squares that a straight line explains, to within rounding of a tie."""
    both = ~np.isnan(predictor) & ~np.isnan(response)
    if both.sum() < 3 or np.ptp(predictor[both]) == 0:
        return 0.0
    (spread, together), _ = np.cov(predictor[both], response[both])
    return round(float(both.sum() * together**2 / spread), 6)
