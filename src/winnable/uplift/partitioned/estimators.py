"""Which uplift estimators fit on a cluster, and what all their fits share."""

from collections.abc import Callable, Mapping
from typing import Any

from sklearn.base import clone

from winnable.errors import InputError
from winnable.partitions.experiments import Reading, Spread, check_spread
from winnable.partitions.tables import SAMPLE_ROWS, partitions_of
from winnable.threads import thread_count
from winnable.uplift.auto.estimator import AutoUplift
from winnable.uplift.base import UpliftEstimator
from winnable.uplift.boosting import UpliftBoosting
from winnable.uplift.forest.estimator import UpliftForest
from winnable.uplift.partitioned.auto import fit_auto
from winnable.uplift.partitioned.boosting import fit_boosting
from winnable.uplift.partitioned.forest import fit_forest
from winnable.uplift.partitioned.nuisances import settle_assignment

_FITS: dict[type, Callable[[Any, Spread, int], UpliftEstimator]] = {
    AutoUplift: fit_auto,
    UpliftForest: fit_forest,
    UpliftBoosting: fit_boosting,
}


def fit(model: UpliftEstimator, table: Any, roles: Mapping[str, Any], seed: int) -> None:
    """`roles` are the outcome and the other arguments of `fit`."""
    reading = reading_for(model)
    if roles["y"] is None or roles["treatment"] is None:
        raise InputError("Uplift requires y to be passed, and treatment: each row's outcome and its arm.")
    fit_spread(model, check_spread(partitions_of({"X": table, **roles}), reading), seed)


def reading_for(model: UpliftEstimator) -> Reading:
    """Refuses, before any work, a model that cannot be fitted from sums."""
    if type(model) not in _FITS:
        raise InputError(
            f"{type(model).__name__} does not fit on Dask, and rows are never collected unasked. Use "
            "[[AutoUplift, UpliftForest or UpliftBoosting|--model auto, forest or boosting]], or "
            "[[fit on rows that fit in memory, such as table.sample(frac=0.01).compute()|leave out --scheduler]]."
        )
    thread_count(model.get_params()["n_jobs"])
    return Reading(model.control, model.positive, model._takes_classes, sample_rows=SAMPLE_ROWS)


def fit_spread(model: UpliftEstimator, spread: Spread, seed: int) -> Spread:
    """The model changes only once all has gone well. Returns the experiment, with its assignment settled."""
    spread, stranded = settle_assignment(spread, model.assignment, model.vouch, seed)
    fitted = _FITS[type(model)](clone(model), spread, seed)
    model._forget_fit()
    model.__dict__.update({name: value for name, value in vars(fitted).items() if name.endswith("_")})
    model.schema_, model.arms_, model.outcome_ = spread.schema, spread.arms, spread.outcome
    model.rows_without_overlap_, model.role_columns_ = stranded, {}
    return spread
