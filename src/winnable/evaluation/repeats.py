"""Results combined: from several random splits of the same rows, and from independent blocks of rows.

The repeats share their rows, so their errors are dependent in an unknown way. But the deviation of a mean is
never more than the mean of the deviations, so the mean is given that error: repeats buy stability, and no
claim of precision.
"""

from collections.abc import Callable, Sequence
from dataclasses import fields, is_dataclass, replace
from typing import Any, TypeVar, cast

import numpy as np
import pandas as pd

from winnable.evaluation.bands import Band
from winnable.evaluation.calibration import Calibration
from winnable.evaluation.curve import Curve, add_lines, join_folds
from winnable.evaluation.effects import GroupEffects, p_that_independent_effects_differ
from winnable.evaluation.estimate import Estimate, weighted_sum
from winnable.partitions.blocks import deal
from winnable.partitions.tables import Given, partitions_of, resolve_roles

Found = TypeVar("Found")
# The arguments of a measure that have no value for each row.
_SETTINGS = ("control", "positive", "arm", "level", "model")


def combine_p_values(p_values: Sequence[float]) -> float:
    """Twice the median, which is valid under any dependence. For tests that have no estimate to average."""
    return float(p_values[0]) if len(p_values) == 1 else min(1.0, 2 * float(np.median(p_values)))


def combine_estimates(estimates: Sequence[Estimate]) -> Estimate:
    """Repeats that have no interval are left out, unless that is all of them."""
    known = [estimate for estimate in estimates if estimate.dof > 0]
    if not known:
        return estimates[0]
    return Estimate(
        value=float(np.mean([estimate.value for estimate in known])),
        standard_error=float(np.mean([estimate.standard_error for estimate in known])),
        dof=float(np.median([estimate.dof for estimate in known])),
        floor=float(np.mean([np.sqrt(estimate.variance) for estimate in known]) ** 2),
        lean=float(np.mean([estimate.lean for estimate in known])),
        level=known[0].level,
        limit=known[0].limit,
    )


def combine_curves(curves: Sequence[Curve]) -> Curve:
    curves = [curve for curve in curves if curve.auuc.dof > 0] or curves[:1]
    shares = [1 / len(curves)] * len(curves)
    in_overlap = [curve.overlap_auuc for curve in curves if curve.overlap_auuc is not None]
    fraction, gain = add_lines([curve.fraction for curve in curves], [curve.gain for curve in curves], shares)
    return replace(
        curves[0],
        fraction=fraction,
        gain=gain,
        auuc=combine_estimates([curve.auuc for curve in curves]),
        band=Band(
            np.mean([curve.band.covariance for curve in curves], axis=0),
            np.mean([curve.band.floor for curve in curves], axis=0),
            np.mean([curve.band.lean for curve in curves], axis=0),
            float(np.median([curve.band.dof for curve in curves])),
            curves[0].band.limit,
        ),
        one_arm_until=min(curve.one_arm_until for curve in curves),
        overlap_auuc=combine_estimates(in_overlap) if in_overlap else None,
    )


def combine_deciles(repeats: Sequence[GroupEffects]) -> GroupEffects:
    """Each bin is averaged over the repeats that have it."""
    details = pd.concat([repeat.details for repeat in repeats], ignore_index=True)
    effects = [effect for repeat in repeats for effect in repeat.effects]
    by_bin = details.groupby("bin")
    means = by_bin.mean().round({"control_rows": 0, "treated_rows": 0})
    means["share"] /= means["share"].sum()
    return replace(
        repeats[0],
        details=means.astype({"control_rows": int, "treated_rows": int}).reset_index(),
        effects=tuple(combine_estimates([effects[row] for row in rows.index]) for _, rows in by_bin),
        p_value=combine_p_values([repeat.p_value for repeat in repeats]),
    )


def combine_calibrations(repeats: Sequence[Calibration]) -> Calibration:
    bins = combine_deciles([repeat.bins for repeat in repeats])
    return Calibration(bins, combine_estimates([repeat.slope for repeat in repeats]))


def measure_on_dask(measure: Callable[..., Found], **arguments: Any) -> Found:
    """measure(**arguments) on each random block of some Dask collections, and then averaged."""
    settings = {name: arguments.pop(name) for name in _SETTINGS if name in arguments}

    def measure_block(block: Given) -> tuple[Found, float]:
        frame, _, values = resolve_roles(block)
        weight = len(frame) if values.get("sample_weight") is None else float(values["sample_weight"].sum())
        return measure(**{name: block[name] for name in arguments}, **settings), weight

    found, weights = zip(*deal(partitions_of({"X": None, **arguments}))[0].map_aloud(measure_block).get(), strict=True)
    shares = [weight / sum(weights) for weight in weights]
    return cast(Found, float(np.dot(found, shares))) if isinstance(found[0], float) else pool(found, shares)


def pool(by_block: Sequence[Found], shares: Sequence[float]) -> Found:
    """Every estimate and curve, however deep in dataclasses, lists and dicts. Anything else is the first block's.

    `shares` are the blocks' parts of the population. A p-value that is kept in a field must be computed again.
    """
    return by_block[0] if len(by_block) == 1 else cast(Found, _pool(by_block, shares))


def _pool(found: Sequence[Any], shares: Sequence[float]) -> Any:
    first = found[0]
    if isinstance(first, Estimate):
        known = [(one, share) for one, share in zip(found, shares, strict=True) if one.dof > 0]
        if not known:
            return first
        estimates, weights = zip(*known, strict=True)
        return replace(weighted_sum(estimates, [weight / sum(weights) for weight in weights]), limit=first.limit)
    if isinstance(first, Curve):
        return join_folds(list(found), list(shares))
    if isinstance(first, GroupEffects):
        return _pool_bins(found, shares)
    if isinstance(first, list | tuple):
        return type(first)(_pool(items, shares) for items in zip(*found, strict=True))
    if isinstance(first, dict):
        return {key: _pool([one[key] for one in found], shares) for key in first if all(key in one for one in found)}
    if is_dataclass(first) and not isinstance(first, type) and all(type(one) is type(first) for one in found):
        return replace(
            first, **{one.name: _pool([getattr(own, one.name) for own in found], shares) for one in fields(first)}
        )
    return first


def _pool_bins(found: Sequence[GroupEffects], shares: Sequence[float]) -> GroupEffects:
    """Bins of scores. Where scores tie, a block may lack one."""
    tables = (one.details.assign(share=one.details["share"] * share) for one, share in zip(found, shares, strict=True))
    details, effects = pd.concat(tables, ignore_index=True), [effect for one in found for effect in one.effects]
    by_bin = details.assign(mean_score=details["mean_score"] * details["share"]).groupby("bin")
    totals = by_bin.sum()
    pooled = tuple(_pool([effects[row] for row in rows.index], rows["share"].tolist()) for _, rows in by_bin)
    return replace(
        found[0],
        details=totals.assign(mean_score=totals["mean_score"] / totals["share"]).reset_index(),
        effects=pooled,
        p_value=p_that_independent_effects_differ(pooled),
    )
