"""What the estimators that give an interval for each row's uplift share."""

from abc import abstractmethod
from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from winnable.arrays import Floats
from winnable.data.frames import is_dask, predict_lazily
from winnable.data.schema import Features
from winnable.parameters import check_level
from winnable.uplift.base import UpliftEstimator, uplift_columns


class IntervalUplift(UpliftEstimator):
    """A subclass supplies `require_intervals` and `_interval`."""

    @abstractmethod
    def require_intervals(self) -> None:
        """Raise an `InputError` that says why, if this fitted model has none."""

    @abstractmethod
    def _interval(self, features: Features, level: float) -> Floats:
        """The lower and upper ends, as (2, rows, treatments)."""

    def predict_interval(self, X: Any, level: float = 0.95) -> tuple[Floats, Floats]:
        """An interval for each row's true uplift, which is the average effect on people with the row's features.

        The level holds on average over rows. It does not hold at every row, least of all beside a sudden step.

        Parameters
        ----------
        X : table or array
            Rows with the features that the model was fitted on.
        level : float, default 0.95
            The share of rows whose interval should hold their true uplift.

        Returns
        -------
        lower, upper : ndarray
            The interval's ends, each shaped as `predict` is.
        """
        if is_dask(X):
            lazy = predict_lazily(self, X, lambda model, rows: np.column_stack(model.predict_interval(rows, level)))
            lower, upper = (self._named_lazily(lazy[list(end)]) for end in np.split(lazy.columns.to_numpy(), 2))
            return lower, upper
        ends = self.interval_of(self._encode(X), level)
        return self._as_returned(ends[0]), self._as_returned(ends[1])

    def interval_of(self, features: Features, level: float = 0.95) -> Floats:
        """The ends as (2, rows, treatments), for rows that the model's schema has encoded."""
        check_is_fitted(self, "schema_")
        self.require_intervals()
        largest = self.outcome_.largest_uplift
        return np.clip(self._interval(features, check_level(level)), -largest, largest)


def interval_columns(model: UpliftEstimator) -> list[str]:
    """The names of the lower ends and then of the upper ends, in a scored file or a query."""
    return [f"{name}_{end}" for end in ("lower", "upper") for name in uplift_columns(model)]
