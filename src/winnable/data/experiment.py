"""The checked experiment: the one boundary between users' tables and everything that computes."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from winnable.arrays import Array, Floats, Integers
from winnable.data.arms import Arms
from winnable.data.frames import as_frame, as_series, check_aligned, has_column_names, require_columns
from winnable.data.outcomes import Outcome
from winnable.data.sampling import encode_propensity, encode_units, encode_weights, rows_with_weight
from winnable.data.schema import Features
from winnable.errors import InputError
from winnable.limits import MIN_ARM_ROWS

_PER_ROW = ("y", "arm", "weight", "propensity", "unit", "y_class")


@dataclass(frozen=True, eq=False)
class Experiment:
    """Typed arrays, one entry a row. Rows of weight 0 are gone."""

    features: Features
    outcome: Outcome
    arms: Arms
    y: Floats  # the amount, or 1 for the success label
    arm: Integers  # 0 is the control
    weight: Floats | None = None
    propensity: Floats | None = None  # (rows, arms); None where every row had the same chances
    unit: Integers | None = None  # the randomized group; codes have gaps after `take`
    y_class: Integers | None = None  # positions in `outcome.labels`, for an outcome of several classes

    @property
    def n_rows(self) -> int:
        return len(self.y)

    @property
    def n_arms(self) -> int:
        return len(self.arms)

    @property
    def is_weighted(self) -> bool:
        """Whether `balancing_weights` can be other than 1."""
        return self.weight is not None or self.propensity is not None

    def take(self, rows: Array | slice) -> "Experiment":
        taken = {name: values[rows] for name in _PER_ROW if (values := getattr(self, name)) is not None}
        return replace(self, features=self.features.take(rows), **taken)

    def weights(self) -> Floats:
        return np.ones(self.n_rows) if self.weight is None else self.weight

    def arm_shares(self) -> Floats:
        totals = np.bincount(self.arm, self.weight, minlength=self.n_arms)
        return np.asarray(totals / totals.sum())

    def chances(self) -> Floats:
        """Each row's chance of each arm, as a read-only (rows, arms) array."""
        known = self.arm_shares() if self.propensity is None else self.propensity
        return np.broadcast_to(known, (self.n_rows, self.n_arms))

    def balancing_weights(self) -> Floats:
        """Weights under which every arm resembles the whole population, and keeps about its own size."""
        if self.propensity is None:
            return self.weights()
        own_chance = self.propensity[np.arange(self.n_rows), self.arm]
        return np.asarray(self.weights() * self.arm_shares()[self.arm] / own_chance)


def check_experiment(
    X: Any,
    y: Any,
    *,
    treatment: Any,
    control: Any = None,
    positive: Any = None,
    sample_weight: Any = None,
    propensity: Any = None,
    unit: Any = None,
    takes_classes: bool = False,
    for_fitting: bool = True,
) -> Experiment:
    """Check an experiment, and learn its schema.

    Each of `y`, `treatment`, `sample_weight`, `propensity` and `unit` is values, or the name of a column of
    X, which is then no feature. For evaluation, X may be None, and `for_fitting=False` lets through what no
    model could learn from: tiny arms, a constant outcome, no features.
    """
    given = {
        "y": y,
        "treatment": treatment,
        "sample_weight": sample_weight,
        "propensity": propensity,
        "unit": unit,
    }
    if y is None or treatment is None:
        raise InputError("Uplift requires y to be passed, and treatment: each row's outcome and its arm.")
    frame, names, inputs = resolve_columns(X, given)
    weight = None
    kept: Array | slice = slice(None)
    if inputs["sample_weight"] is not None:
        weight = encode_weights(as_series(inputs["sample_weight"], "sample_weight"))
        kept = rows_with_weight(weight)
        frame, weight = frame.iloc[kept], weight[kept]

    def column(argument: str, role: str) -> pd.Series:
        return as_series(inputs[argument], role).iloc[kept]

    if not len(frame):
        raise InputError("The table has no rows. Pass the rows of an experiment.")
    arms, arm = Arms.learn(column("treatment", "treatment"), control)
    outcome_column = column("y", "outcome")
    outcome = Outcome.learn(outcome_column, positive, takes_classes=takes_classes)
    experiment = Experiment(
        features=Features.learn(frame, names, named=has_column_names(X)),
        outcome=outcome,
        arms=arms,
        y=outcome.encode(outcome_column),
        arm=arm,
        weight=weight,
        propensity=None
        if propensity is None
        else encode_propensity(propensity_rows(inputs["propensity"], kept), arms, arm),
        unit=None if unit is None else encode_units(column("unit", "unit")),
        y_class=outcome.encode_classes(outcome_column) if outcome.kind == "classes" else None,
    )
    if for_fitting:
        require_fittable(experiment)
    return experiment


def require_fittable(experiment: Experiment) -> None:
    experiment.arms.require_rows(experiment.arm, MIN_ARM_ROWS)
    if not len(experiment.features.schema):
        raise InputError("No column is left to use as a feature. Add columns that describe each row.")
    values = experiment.y if experiment.y_class is None else experiment.y_class
    if values.min() == values.max():
        outcome = experiment.outcome
        only = outcome.labels[0] if outcome.labels else float(values[0])
        raise InputError(
            f"The outcome ({outcome.name!r}) is {only!r} in every row: with one class there is no uplift to "
            "learn. Check that this is the right column, and that no rows were filtered out."
        )


def resolve_columns(X: Any, given: dict[str, Any]) -> tuple[pd.DataFrame, list[str], dict[str, Any]]:
    """X as a frame, the names of its features, and each argument's values, whether given or named."""
    named = {
        role: [value] if isinstance(value, str) else value
        for role, value in given.items()
        if names_columns(role, value)
    }
    values = {role: value for role, value in given.items() if role not in named}
    if named and not has_column_names(X):
        role = next(iter(named))
        raise InputError(f"{role}={given[role]!r} names a column, but there is no table with names. Pass its values.")
    frame = pd.DataFrame(index=range(len(as_series(given["y"], "outcome")))) if X is None else as_frame(X)
    check_aligned(X=X if isinstance(X, pd.DataFrame | None) else np.empty((len(frame), 0)), **values)
    for role, names in named.items():
        require_columns(frame.columns, names, f"the {'outcome' if role == 'y' else role}")
        values[role] = frame[names[0]] if len(names) == 1 else frame[list(names)]
    used = [name for names in named.values() for name in names]
    if twice := [name for name in used if used.count(name) > 1]:
        raise InputError(f"Column {twice[0]!r} is given two roles. Name a different column for each.")
    return frame, [name for name in frame.columns if name not in used], values


def names_columns(role: str, value: Any) -> bool:
    if role == "propensity" and isinstance(value, list | tuple) and value:
        return all(isinstance(item, str) for item in value)
    return isinstance(value, str)


def propensity_rows(values: Any, kept: Array | slice) -> Any:
    if isinstance(kept, slice):
        return values
    if isinstance(values, dict):
        return {label: propensity_rows(column, kept) for label, column in values.items()}
    if has_column_names(values) or np.ndim(values) == 2:
        return as_frame(values).iloc[kept]
    return values if np.ndim(values) == 0 else as_series(values, "propensity").iloc[kept]
