"""Results from independent random blocks of one study, averaged as the results of folds are."""

from collections.abc import Callable, Sequence
from dataclasses import fields, is_dataclass, replace
from typing import Any, TypeVar, cast

import numpy as np
import pandas as pd

from winnable.evaluation.curve import Curve, join_folds
from winnable.evaluation.effects import GroupEffects, p_that_independent_effects_differ
from winnable.evaluation.estimate import Estimate, weighted_sum
from winnable.partitions.blocks import deal
from winnable.partitions.tables import Given, partitions_of, resolve_roles

Found = TypeVar("Found")
# The arguments of a measure that have no value for each row.
_SETTINGS = ("control", "positive", "arm", "level", "model")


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
