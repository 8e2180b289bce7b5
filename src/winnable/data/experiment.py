"""The checked experiment: the one boundary between users' tables and everything that computes."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from winnable.arrays import Array, Booleans, Floats, Integers
from winnable.data.arms import Arms
from winnable.data.columns import is_blank
from winnable.data.follow_up import CensoredOutcome
from winnable.data.frames import as_frame, as_series, check_aligned, has_column_names, require_columns
from winnable.data.outcomes import Outcome
from winnable.data.sampling import (
    cross_groups,
    encode_propensity,
    encode_units,
    encode_weights,
    repeat_by_count,
    rows_with_weight,
)
from winnable.data.schema import Features
from winnable.errors import InputError
from winnable.limits import MIN_ARM_ROWS
from winnable.parameters import check_choice

POPULATIONS = ("all", "treated", "overlap")
# A column of strata with more values than this names places or blocks, which new rows will not share.
MOST_STRATA_AS_FEATURE = 50
_ARRAYS = ("y", "arm", "weight", "propensity", "unit", "y_class", "stratum", "leverage", "tilt", "source")
_TABLES = ("features", "covariates", "censored")
# These roles take several columns, and their columns may play another part too.
_SHARED_ROLES = ("strata", "adjust_for")


@dataclass(frozen=True, eq=False)
class Experiment:
    """Typed arrays, one entry a row. Rows of weight 0 are gone, and a row with a count of k is there k times."""

    features: Features
    outcome: Outcome
    arms: Arms
    y: Floats  # the amount, or 1 for the success label; NaN where a study's outcome is missing
    arm: Integers  # 0 is the control
    weight: Floats | None = None
    propensity: Floats | None = None  # (rows, arms); None where every row had the same chances
    unit: Integers | None = None  # the randomized group; codes have gaps after `take`
    y_class: Integers | None = None  # positions in `outcome.labels`, for an outcome of several classes
    covariates: Features | None = None  # adjusted for, but not shown to the uplift model
    censored: CensoredOutcome | None = None  # the times and events behind `y`
    stratum: Integers | None = None  # the group within which arms are compared
    strata_names: tuple[str, ...] = ()
    leverage: Floats | None = None  # the pull of a row, or of its unit, on its stratum's mean
    population: str = "all"
    tilt: Floats | None = None  # what a row's predicted outcomes count for, once `weight` is the population's
    source: Integers | None = None  # positions in the table that was given, unless these are just its rows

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
        taken = {name: values[rows] for name in _ARRAYS if (values := getattr(self, name)) is not None}
        tables = {name: table.take(rows) for name in _TABLES if (table := getattr(self, name)) is not None}
        return replace(self, **taken, **tables)

    def keep(self, kept: Booleans) -> "Experiment":
        """As `take`, for rows that the job leaves out, so that `given_rows` still finds the others."""
        return self if kept.all() else replace(self, source=self.positions()).take(np.flatnonzero(kept))

    @property
    def given_rows(self) -> Array | slice:
        """Picks, from any vector that came with the table, the entries for these rows."""
        return slice(None) if self.source is None else self.source

    def positions(self) -> Integers:
        return np.arange(self.n_rows) if self.source is None else self.source

    @property
    def declared_columns(self) -> set[str]:
        """The columns that the user says came before treatment, and in which the arms may differ."""
        return {*self.strata_names, *(() if self.covariates is None else self.covariates.schema.names)}

    def columns_before_treatment(self) -> Features:
        return self.features if self.covariates is None else self.features.beside(self.covariates)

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
    strata: Any = None,
    adjust_for: Any = None,
    count: Any = None,
    population: str = "all",
    dose: bool = False,
    takes_classes: bool = False,
    takes_missing: bool = False,
    for_fitting: bool = True,
) -> Experiment:
    """Check an experiment, and learn its schema.

    Each of `y`, `treatment` and the design's arguments is values, or the name of a column of X, which is then no
    feature. For evaluation, X may be None, and `for_fitting=False` lets through what no model could learn from:
    tiny arms, a constant outcome, no features.
    """
    if y is None or treatment is None:
        raise InputError("Uplift requires y to be passed, and treatment: each row's outcome and its arm.")
    check_choice("[[population|--population]]", population, POPULATIONS)
    design = {"sample_weight": sample_weight, "propensity": propensity, "unit": unit, "count": count}
    frame, names, inputs = resolve_columns(
        X, {"y": y, "treatment": treatment, **design, "strata": strata, "adjust_for": adjust_for}
    )
    weight = None if sample_weight is None else encode_weights(as_series(inputs["sample_weight"], "sample_weight"))
    kept = slice(None) if weight is None else rows_with_weight(weight)
    if count is not None:
        kept = repeat_by_count(as_series(inputs["count"], "count"), kept)
    if not len(frame := frame[names].iloc[kept]):
        raise InputError("The table has no rows. Pass the rows of an experiment.")

    def column(argument: str, role: str) -> pd.Series:
        return as_series(inputs[argument], role).iloc[kept]

    arms, arm = Arms.learn(column("treatment", "treatment"), control, dose=dose)
    outcome_column = column("y", "outcome")
    seen = ~is_blank(outcome_column) if takes_missing else np.True_
    outcome_column = outcome_column if seen.all() else outcome_column[seen]
    outcome = Outcome.learn(outcome_column, positive, takes_classes=takes_classes)
    groups, covariates = (
        None if inputs[role] is None else as_table(inputs[role], role).iloc[kept] for role in _SHARED_ROLES
    )
    experiment = Experiment(
        features=Features.learn(frame, names, named=has_column_names(X)),
        outcome=outcome,
        arms=arms,
        y=_with_gaps(outcome.encode(outcome_column), seen),
        arm=arm,
        weight=None if weight is None else weight[kept],
        propensity=None
        if propensity is None
        else encode_propensity(propensity_rows(inputs["propensity"], kept), arms, arm),
        unit=None if unit is None else encode_units(column("unit", "unit")),
        y_class=outcome.encode_classes(outcome_column) if outcome.kind == "classes" else None,
        covariates=None if covariates is None else Features.learn(covariates, list(covariates)),
        stratum=None if groups is None else cross_groups([encode_units(groups[name], "stratum") for name in groups]),
        strata_names=() if groups is None else tuple(groups),
        population=population,
        source=None if isinstance(kept, slice) else kept,
    )
    if for_fitting:
        require_fittable(experiment)
    return experiment


def as_table(values: Any, role: str) -> pd.DataFrame:
    """One vector or several as a frame. Columns without names are called after their role."""
    if has_column_names(values):
        return as_frame(values)
    table = as_frame(values).add_prefix(f"{role} ") if np.ndim(values) == 2 else as_series(values, role).to_frame()
    return table.rename(columns=str)


def read_outcome(column: pd.Series) -> tuple[Outcome, Floats]:
    """A further outcome, with NaN where it is blank."""
    seen = ~is_blank(column)
    if not seen.any():
        raise InputError(f"Column {column.name!r} is blank in every row. Check that it is the right column.")
    outcome = Outcome.learn(column[seen])
    return outcome, _with_gaps(outcome.encode(column[seen]), seen)


def _with_gaps(values: Floats, seen: Booleans | np.bool_) -> Floats:
    if seen.all():
        return values
    spread = np.full(np.shape(seen), np.nan)
    spread[seen] = values
    return spread


def require_fittable(experiment: Experiment) -> None:
    experiment.arms.require_rows(experiment.arm, MIN_ARM_ROWS)
    if not len(experiment.features.schema):
        raise InputError("No column is left to use as a feature. Add columns that describe each row.")
    values = experiment.y if experiment.y_class is None else experiment.y_class
    if (lowest := np.nanmin(values)) == np.nanmax(values):
        outcome = experiment.outcome
        only = outcome.labels[0] if outcome.labels else float(lowest)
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
    used = [name for role, names in named.items() if role not in _SHARED_ROLES for name in names]
    shared = {name for role in _SHARED_ROLES for name in named.get(role, ())}
    used += shared - {*named.get("unit", ()), *named.get("propensity", ())}
    if twice := [name for name in used if used.count(name) > 1]:
        raise InputError(f"Column {twice[0]!r} is given two roles. Name a different column for each.")
    kept = describing_strata(frame, [name for name in named.get("strata", ()) if name not in named.get("unit", ())])
    return frame, [name for name in frame.columns if name not in used or name in kept], values


def describing_strata(frame: pd.DataFrame, strata: list[str]) -> list[str]:
    """The columns of strata that stay features: the effect may differ between them, and new rows belong to one."""
    return [name for name in strata if frame[name].nunique() <= MOST_STRATA_AS_FEATURE]


def names_columns(role: str, value: Any) -> bool:
    if role in ("propensity", *_SHARED_ROLES) and isinstance(value, list | tuple) and value:
        # A list of each row's label repeats, and a list of names does not.
        return all(isinstance(item, str) for item in value) and len(set(value)) == len(value)
    return isinstance(value, str)


def propensity_rows(values: Any, kept: Array | slice) -> Any:
    if isinstance(kept, slice):
        return values
    if isinstance(values, dict):
        return {label: propensity_rows(column, kept) for label, column in values.items()}
    if has_column_names(values) or np.ndim(values) == 2:
        return as_frame(values).iloc[kept]
    return values if np.ndim(values) == 0 else as_series(values, "propensity").iloc[kept]
