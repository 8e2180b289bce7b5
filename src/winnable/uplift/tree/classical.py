"""With an empty control group, the divergences compare with a uniform distribution, as an ordinary tree does."""

import math
from typing import Any

import numpy as np

from winnable.arrays import Array, Integers
from winnable.data.arms import Arms
from winnable.data.columns import to_labels
from winnable.data.experiment import Experiment, resolve_columns
from winnable.data.frames import as_series, has_column_names
from winnable.data.outcomes import Outcome
from winnable.data.sampling import encode_units, encode_weights
from winnable.data.schema import Features
from winnable.errors import InputError, quoted
from winnable.evaluation.estimate import critical_value

_ONE_GROUP = Arms("treatment", "no control", ("all",))


def check_one_group(X: Any, y: Any, positive: Any, roles: dict[str, Any]) -> Experiment:
    """An experiment in which every row is treated."""
    if y is None:
        raise InputError("A tree requires y to be passed: each row's class.")
    frame, names, values = resolve_columns(X, {"y": y, **roles})
    _refuse_arms(values)
    weight = None
    kept: Array | slice = slice(None)
    if values["sample_weight"] is not None:
        weight = encode_weights(as_series(values["sample_weight"], "sample_weight"))
        kept = np.flatnonzero(weight)
    column = as_series(values["y"], "outcome").iloc[kept]
    outcome = Outcome.learn(column, positive, takes_classes=True)
    if not names or len(outcome.labels) < 2:
        raise InputError(
            f"A classical tree needs features, and an outcome ({outcome.name!r}) with at least two classes. "
            "If the outcome's numbers are classes, pass them as text."
        )
    return Experiment(
        features=Features.learn(frame.iloc[kept], names, named=has_column_names(X)),
        outcome=outcome,
        arms=_ONE_GROUP,
        y=outcome.encode(column),
        arm=np.ones(len(column), dtype=np.uint8),
        weight=None if weight is None else weight[kept],
        unit=None if values["unit"] is None else encode_units(as_series(values["unit"], "unit").iloc[kept]),
        y_class=outcome.encode_classes(column) if outcome.kind == "classes" else None,
    )


def _refuse_arms(values: dict[str, Any]) -> None:
    if values["propensity"] is not None:
        raise InputError("A classical tree has no arms, so it has no use for a propensity. Leave it out.")
    labels = [] if values["treatment"] is None else to_labels(as_series(values["treatment"], "treatment"))[1]
    if len(labels) > 1:
        raise InputError(
            f"A classical tree is for a single group, but the arms are {quoted(labels)}. For uplift, leave out "
            "classical=True. To model the outcome alone, pass one arm's rows, or no treatment."
        )


def wilson_interval(experiment: Experiment, rows: Integers, level: float) -> tuple[float, float]:
    """Wilson's interval for the rate of success among `rows`, counting each unit as one observation."""
    if not len(rows):
        return math.nan, math.nan
    weight = np.ones(len(rows)) if experiment.weight is None else experiment.weight[rows]
    rate = float(np.average(experiment.y[rows], weights=weight))
    by_unit = weight if experiment.unit is None else np.bincount(experiment.unit[rows], weight)
    pull = critical_value(level, math.inf) ** 2 * float(np.sum((by_unit / weight.sum()) ** 2))
    reach = math.sqrt(pull * rate * (1 - rate) + pull**2 / 4)
    return (rate + pull / 2 - reach) / (1 + pull), (rate + pull / 2 + reach) / (1 + pull)
