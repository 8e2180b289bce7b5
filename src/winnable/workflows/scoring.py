"""The whole job of `winnable score`: a model's columns added to a table."""

from collections.abc import Iterator
from typing import Any

import pandas as pd

from winnable.arrays import Floats
from winnable.backend import LOCAL, Backend
from winnable.data.drift import DriftWatch
from winnable.decisions.record import profiles_of
from winnable.errors import InputError, warn
from winnable.explain.contributions import Explainer
from winnable.io import Destination, Rows, TableSource, Written, check_output
from winnable.uplift.base import UpliftEstimator, uplift_columns
from winnable.uplift.intervals import IntervalUplift, interval_columns
from winnable.workflows.batches import Added, write_with_columns


def score_table(
    model: Any,
    table: TableSource,
    out: Destination,
    verbatim: bool,
    backend: Backend = LOCAL,
    explain: bool = False,
    intervals: bool = False,
) -> tuple[Written, list[str]]:
    """What was written, and the names of the added columns. Rows keep their order and their own columns."""
    if isinstance(model, UpliftEstimator):
        return _score_uplift(model, table, out, verbatim, backend, explain, intervals)
    # Each kind of model imports its own code alone, since importing takes longer than scoring a small table.
    from winnable.workflows.wallet.scoring import Scorer, output_columns, score_wallets

    if not isinstance(model, Scorer):
        raise InputError(
            f"A {type(model).__name__} gives neither uplift nor wallets. Load it in Python, and call predict."
        )
    if explain:
        raise InputError("--explain is for uplift models. A wallet's drivers are in its report.")
    if intervals:
        raise InputError("--intervals is for uplift models. A wallet model adds its intervals without being asked.")
    return score_wallets([model], table, out, verbatim, backend), list(output_columns(model))


def _score_uplift(
    model: UpliftEstimator,
    table: TableSource,
    out: Destination,
    verbatim: bool,
    backend: Backend,
    explain: bool,
    intervals: bool,
) -> tuple[Written, list[str]]:
    explainer = Explainer(model.formula()) if explain else None
    bounded = _with_intervals(model) if intervals else None
    names = uplift_columns(model) + (interval_columns(model) if intervals else [])
    names += _explanation_columns(model) if explain else []
    check_output(out, table, names)

    watch = DriftWatch(profiles_of(model), model.schema_)

    def add(typed: pd.DataFrame) -> tuple[Added, Floats]:
        features = model.schema_.encode(typed)
        columns = list(model.predict_features(features).T)
        if bounded is not None:
            columns += [column for end in bounded.interval_of(features) for column in end.T]
        if explainer is not None:
            columns += [pd.Series(baseline, range(len(typed))) for baseline in explainer.baseline]
            columns += list(explainer.contributions(features).reshape(len(typed), -1).T)
        return (dict(zip(names, columns, strict=True)), features.count_novelties()), watch.count(features)

    def scored() -> Iterator[tuple[Rows, Added]]:
        binned: Floats | float = 0.0
        for rows, (added, counts) in backend.stream(add, table.batches(schema=model.schema_)):
            binned += counts
            yield rows, added
        watch.warn_of_shifts(binned)

    written = write_with_columns(out, scored(), table.n_rows, verbatim)
    if model.outcome_.minimize:
        warn("The outcome is a harm, and uplift is treated minus control: treat the most negative scores first.")
    return written, names


def _with_intervals(model: UpliftEstimator) -> IntervalUplift:
    if not isinstance(model, IntervalUplift):
        raise InputError(
            f"A {type(model).__name__} has no intervals. Leave out --intervals, or fit the default model or the forest."
        )
    model.require_intervals()
    return model


def _explanation_columns(model: UpliftEstimator) -> list[str]:
    parts = [f"{stem}_{name}" for stem in uplift_columns(model, "contribution") for name in model.schema_.names]
    if len(set(parts)) < len(parts):
        raise InputError("Two pairs of a treatment and a feature run together into one name. Rename one, and refit.")
    return uplift_columns(model, "base_uplift") + parts
