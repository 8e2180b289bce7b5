"""Effects and uplift curves from sums over blocks of scores, which add up over partitions."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from winnable.arrays import Floats
from winnable.backend import Partitioned, Remote
from winnable.data.columns import to_complete_numbers
from winnable.data.experiment import Experiment
from winnable.engine.binning import find_edges
from winnable.errors import InputError, quoted
from winnable.evaluation.block_sums import BlockSums, curve_from_sums, effect_from_sums
from winnable.evaluation.contrast import Contrast
from winnable.evaluation.curve import Curve
from winnable.evaluation.estimate import Estimate
from winnable.evaluation.inputs import Trial, warn_if_score_predicts_arm
from winnable.partitions.experiments import Partition, Reading, check_partitions
from winnable.partitions.tables import partitions_of

SCORE_BLOCKS = 10_000

_NOT_FROM_SUMS = ("unit", "fold", "baseline", "strata", "adjust_for", "count", "population")


def uplift_curve(y: Any, score: Any, treatment: Any, fold: Any, level: float, options: Mapping[str, Any]) -> Curve:
    scored = _Scored.check(y, score, treatment, {**options, "fold": fold})
    return scored.curve(scored.trial.arm_code(), level)


def auuc_score(y: Any, score: Any, treatment: Any, fold: Any, options: Mapping[str, Any]) -> float:
    scored = _Scored.check(y, score, treatment, {**options, "fold": fold})
    codes = scored.trial.arm_codes() if len(scored.trial.experiment.features.schema) > 1 else [scored.trial.arm_code()]
    return float(np.mean([scored.curve(code, 0.95).area_above_random for code in codes]))


def average_effect(y: Any, treatment: Any, level: float, options: Mapping[str, Any]) -> Estimate:
    scored = _Scored.check(y, None, treatment, options)
    return effect_of_partitions(scored.rows, scored.trial.arm_code(), level)


def effect_of_partitions(rows: Partitioned[Experiment], code: int, level: float = 0.95) -> Estimate:
    """Rows are taken as independent."""
    return _sum_blocks(rows, code, None).then(effect_from_sums, level).get()


def mean_auuc(model: Any, table: Any, y: Any, roles: dict[str, Any]) -> float:
    if model.assignment == "observational" and roles["propensity"] is None:
        raise InputError("On Dask, score does not estimate propensities. Pass propensity=, or score a sample.")
    values = {
        role: table[value] if isinstance(value, str | list) else value for role, value in {"y": y, **roles}.items()
    }
    # The area does not depend on units, and there is no error to cluster.
    options = {"control": model.control_, "positive": model.positive_, **values, "unit": None}
    return auuc_score(options.pop("y"), model.predict(table), options.pop("treatment"), None, options)


@dataclass(frozen=True, eq=False)
class _Scored:
    """The experiment's features are the score's columns. `trial` has no rows."""

    rows: Partitioned[Experiment]
    trial: Trial

    @classmethod
    def check(cls, y: Any, score: Any, treatment: Any, options: Mapping[str, Any]) -> "_Scored":
        if unsupported := [name for name in _NOT_FROM_SUMS if options.get(name) is not None]:
            raise InputError(
                f"On Dask, {quoted(unsupported)} cannot be used, and rows are never collected unasked. Evaluate "
                "rows that fit in memory, such as a sample of whole units."
            )
        roles = {
            "y": y,
            "treatment": treatment,
            **{role: options.get(role) for role in ("sample_weight", "propensity")},
        }
        if named := [role for role, value in {**roles, "score": score}.items() if isinstance(value, str | list)]:
            raise InputError(f"On Dask, {named[0]} must be a Dask series or frame. Take it from the table.")
        given = partitions_of({"score": score, **roles}).map(_with_scores_as_features)
        rows = check_partitions(given, Reading(options.get("control"), options.get("positive"), for_fitting=False))
        empty = rows.sample.ask(lambda sample: sample.take(np.empty(0, dtype=int)))
        return cls(rows, Trial(empty, options.get("arm"), None))

    def curve(self, code: int, level: float) -> Curve:
        # A row of the columns' positions, read as any score is, says which column is this treatment's.
        names = self.trial.experiment.features.schema.names
        column = int(self.trial.score(pd.DataFrame([range(len(names))], columns=names), None, code)[0])
        return _sum_blocks(self.rows, code, column).then(curve_from_sums, level).get()


def _with_scores_as_features(given: dict[str, Any]) -> dict[str, Any]:
    roles = dict(given)
    if (score := roles.pop("score")) is None:
        return {"X": None, **roles}
    frame = score.to_frame(score.name or "score") if isinstance(score, pd.Series) else score
    numbers = {name: to_complete_numbers(column, "score") for name, column in frame.items()}
    return {"X": pd.DataFrame(numbers, index=frame.index), **roles}


def _sum_blocks(rows: Partitioned[Experiment], code: int, column: int | None) -> Remote[BlockSums]:
    edges, pattern = rows.sample.ask(_survey, code, column)
    return rows.parts.map(_sum_part, code, column, edges, pattern).sum()


def _survey(sample: Partition, code: int, column: int | None) -> tuple[Floats, BlockSums]:
    """The edges between blocks, and sums of no rows."""
    contrast = Contrast.of(sample, code)
    pattern = BlockSums.empty(contrast)
    if column is None:
        return np.empty(0), pattern
    warn_if_score_predicts_arm(contrast, sample.features.columns[column])
    return find_edges(sample.features.columns[column], SCORE_BLOCKS), pattern


def _sum_part(part: Partition, code: int, column: int | None, edges: Floats, pattern: BlockSums) -> BlockSums:
    score = np.zeros(part.n_rows) if column is None else part.features.columns[column]
    return pattern.of_rows(part, code, len(edges) - np.searchsorted(edges, score), len(edges) + 1)
