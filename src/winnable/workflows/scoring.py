"""The whole job of `winnable score`: a model's columns added to a table, a batch of rows at a time."""

import os
from collections import Counter
from collections.abc import Iterator
from typing import Any

from winnable import progress
from winnable.data.files import Rows, TableSource, Written, check_output, write_table
from winnable.data.schema import warn_of_novelties
from winnable.errors import InputError, warn
from winnable.uplift.base import UpliftEstimator
from winnable.workflows.batches import Runner, run_here
from winnable.workflows.wallet_scoring import Scorer, output_columns, score_wallets


def uplift_columns(model: UpliftEstimator) -> list[str]:
    treatments = model.arms_.treatments
    return ["uplift"] if len(treatments) == 1 else [f"uplift_{label}" for label in treatments]


def score_table(
    model: Any, table: TableSource, out: str | os.PathLike[str], verbatim: bool, run: Runner = run_here
) -> tuple[Written, list[str]]:
    """What was written, and the names of the added columns. Rows keep their order and their own columns."""
    if isinstance(model, UpliftEstimator):
        return _score_uplift(model, table, out, verbatim, run), uplift_columns(model)
    if isinstance(model, Scorer):
        return score_wallets([model], table, out, verbatim, run), list(output_columns(model))
    raise InputError(f"A {type(model).__name__} gives neither uplift nor wallets. Load it in Python, and call predict.")


def _score_uplift(
    model: UpliftEstimator, table: TableSource, out: str | os.PathLike[str], verbatim: bool, run: Runner
) -> Written:
    """Values that fitting never saw are counted over all batches, and told once."""
    names = uplift_columns(model)
    check_output(out, table, names)
    batches, novelties = table.batches(schema=model.schema_), Counter[str]()

    def predict(typed: Any) -> tuple[Any, dict[str, int]]:
        features = model.schema_.encode(typed)
        return model.predict_features(features), features.count_novelties()

    def scored(advance: progress.Advance) -> Iterator[tuple[Rows, dict[str, Any]]]:
        for rows, (uplift, found) in run(predict, batches):
            novelties.update(found)
            yield rows, dict(zip(names, uplift.T, strict=True))
            advance(len(rows))

    with progress.task("Scoring", table.n_rows) as advance:
        written = write_table(out, scored(advance), verbatim)
    warn_of_novelties(novelties)
    if model.outcome_.minimize:
        warn("The outcome is a harm, and uplift is treated minus control: treat the most negative scores first.")
    return written
