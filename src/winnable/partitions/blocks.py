"""Rows dealt at random into blocks, each of which is a smaller copy of the study (divide and recombine).

A block is checked, and its nuisance models are cross-fitted, by the very code that serves a table in memory. Blocks
share no unit, so their estimates are independent and can be averaged. A table under a million rows is one block.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from winnable.arrays import Booleans, Floats, Integers
from winnable.backend import Partitioned, Parts, count_partitions, stack_frames
from winnable.data.experiment import Experiment
from winnable.data.schema import Feature, Features, Schema
from winnable.data.values import MISSING_CODE
from winnable.errors import InputError
from winnable.partitions.experiments import Partition, with_sample
from winnable.partitions.tables import Given, Place, find_places, fingerprint, hash_labels, resolve_roles

# A block needs this many units of each arm, or this many strata, for its errors to be close to normal.
_FEWEST_GROUPS = 200
# A stratum that is divided among blocks must leave this many units in each, so that it hardly ever lacks an arm.
_FEWEST_IN_STRATUM = 50
# The number of different hashes is estimated from this many of the smallest, to within about 2%.
_SKETCH = 4_096


def deal(given: Parts[Given], in_use: Parts[Booleans] | None = None) -> tuple[Parts[Given], bool]:
    """The blocks, and whether each has a part of every stratum. Units stay whole, and so do small strata.

    Only the rows `in_use` count towards the number of blocks.
    """
    places, n_rows = find_places(given.map(lambda part: fingerprint(_tables(part))))
    keys = given.map(_keys, places)
    counted = keys
    if in_use is not None:
        counted, n_rows = keys.map(lambda own, rows: own[rows], in_use), in_use.map(np.sum).sum().get()
    by, count = "unit", 1
    # A row with a count stands for people who all had one outcome, so a random half of such rows is no random half.
    if count_partitions(n_rows) > 1 and given.first().ask(lambda part: part.get("count") is None):
        sketch = counted.map(lambda own: _sketch([own])).combine(_sketch)
        by, count = sketch.ask(_choose_blocks, count_partitions(n_rows))
    block = keys.map(lambda own: (pd.util.hash_array(own[by].to_numpy()) % count).astype(np.uint16))
    return given.exchange(count, _stack, _take, block), by == "unit"


def _tables(part: Given) -> list[pd.DataFrame | pd.Series]:
    return [value for value in part.values() if isinstance(value, pd.DataFrame | pd.Series)]


def _keys(part: Given, place: Place) -> pd.DataFrame:
    """Hashes of each row's arm, unit and stratum. Without units, each row is one."""
    place.confirm(_tables(part))
    values = resolve_roles(part)[2]
    keys = {"arm": hash_labels(values["treatment"]), "unit": pd.util.hash_array(place.rows()), "stratum": np.uint64(0)}
    for key, role in (("unit", "unit"), ("stratum", "strata")):
        if values.get(role) is not None:
            keys[key] = hash_labels(values[role])
    return pd.DataFrame(keys)


def _sketch(tables: list[pd.DataFrame]) -> pd.DataFrame:
    """The rows with each arm's smallest hashes of units, and one for each of the smallest hashes of strata."""
    keys = pd.concat(tables).drop_duplicates()
    is_small = keys.groupby("arm")["unit"].rank(method="dense") <= _SKETCH
    return pd.concat([keys[is_small], keys.drop_duplicates("stratum").nsmallest(_SKETCH, "stratum")])


def _count_distinct(hashes: pd.Series) -> float:
    """From the smallest of them (Bar-Yossef and others 2002)."""
    smallest = np.unique(hashes)[:_SKETCH]
    return len(smallest) if len(smallest) < _SKETCH else _SKETCH * 2.0**64 / float(smallest[-1])


def _choose_blocks(sketch: pd.DataFrame, most: int) -> tuple[str, int]:
    """What to deal, and into how many blocks."""
    units, strata = sketch.groupby("arm")["unit"].agg(_count_distinct).min(), _count_distinct(sketch["stratum"])
    most = min(most, int(units / _FEWEST_GROUPS))
    by_unit = min(most, int(units / strata / _FEWEST_IN_STRATUM))
    is_nested = sketch.groupby("unit")["stratum"].nunique().max() == 1
    by_stratum = min(most, int(strata / _FEWEST_GROUPS)) if is_nested else 0
    return ("stratum", by_stratum) if by_stratum > by_unit else ("unit", max(by_unit, 1))


def _take(part: Given, index: int, block: Integers) -> Given:
    rows = np.flatnonzero(block == index)
    return {role: one.iloc[rows] if isinstance(one, pd.DataFrame | pd.Series) else one for role, one in part.items()}


def _stack(parts: list[Given]) -> Given:
    def stacked(values: list[Any]) -> Any:
        if isinstance(values[0], pd.Series):
            return stacked([one.to_frame(0) for one in values])[0].rename(values[0].name)
        return stack_frames(values).reset_index(drop=True) if isinstance(values[0], pd.DataFrame) else values[0]

    return {role: stacked([part[role] for part in parts]) for role in parts[0]}


def with_one_schema(blocks: Parts[Experiment]) -> Parts[Experiment]:
    """Each block has learned a schema from its own rows. One model needs the schema of them all."""
    if len(blocks) == 1:
        return blocks
    learned = blocks.map(lambda block: (block.arms, block.outcome, block.features.schema, _count_codes(block))).get()
    if (
        len(
            {
                (arms, outcome, *((one.name, one.kind) for one in schema.features))
                for arms, outcome, schema, _ in learned
            }
        )
        > 1
    ):
        raise InputError(
            f"The rows were dealt at random into {len(blocks)} blocks, which differ in their arms, in the outcome's "
            "labels or in their columns. Some label is very rare: correct it, or leave its rows out."
        )
    by_block = (zip(schema.features, counts, strict=True) for *_, schema, counts in learned)
    schema = Schema(tuple(map(_merge_feature, zip(*by_block, strict=True))), learned[0][2].named)
    return blocks.map(lambda block: replace(block, features=_recode(block.features, schema)))


def _count_codes(block: Experiment) -> list[dict[str, int]]:
    return [
        dict(zip(one.categories, np.bincount(codes[codes >= 0]).tolist(), strict=False)) if one.categories else {}
        for one, codes in zip(block.features.schema.features, block.features.columns, strict=True)
    ]


def _merge_feature(by_block: Sequence[tuple[Feature, dict[str, int]]]) -> Feature:
    features = [feature for feature, _ in by_block]
    first, has_missing = features[0], any(feature.has_missing for feature in features)
    if first.kind != "category":
        largest, in_percent = max(one.largest for one in features), any(one.in_percent for one in features)
        return replace(first, has_missing=has_missing, largest=largest, in_percent=in_percent)
    counts = sum((Counter(own) for _, own in by_block), Counter[str]())
    return Feature.of_categories(first.name, list(counts), list(counts.values()), has_missing=has_missing)


def _recode(features: Features, schema: Schema) -> Features:
    def recoded(own: Feature, common: Feature, column: Integers) -> Integers:
        if own.kind != "category":
            return column
        return np.array([*map(common.lookup.find, own.categories), MISSING_CODE], dtype=np.int32)[column]

    columns = map(recoded, features.schema.features, schema.features, features.columns)
    return Features(schema, tuple(columns), features.n_rows)


def as_partitions(blocks: Parts[Experiment]) -> Partitioned[Experiment]:
    """Blocks with one schema as the partitions of one experiment, for a model to learn from."""
    sizes, totals, weighted, with_propensity = zip(*blocks.map(_survey).get(), strict=True)
    shares, starts = np.sum(totals, axis=0) / np.sum(totals), np.cumsum([0, *sizes])

    def as_partition(block: Experiment, start: int) -> Partition:
        fields = {
            **{name: getattr(block, name) for name in ("features", "outcome", "arms", "y", "arm", "y_class")},
            # One block may have needed a correction that another did not.
            "weight": block.weights() if any(weighted) else None,
            "propensity": np.ascontiguousarray(block.chances()) if any(with_propensity) else None,
        }
        row = np.arange(start, start + block.n_rows, dtype=np.uint32)
        unit_hash = None if block.unit is None else pd.util.hash_array(block.unit.astype(np.uint64) + (start << 32))
        return Partition(**fields, unit=block.unit, row=row, unit_hash=unit_hash, shares=shares)

    return with_sample(blocks.map(as_partition, blocks.beside(starts[:-1].tolist())), int(starts[-1]))


def _survey(block: Experiment) -> tuple[int, Floats, bool, bool]:
    totals = block.arm_shares() * block.weights().sum()
    return block.n_rows, totals, block.weight is not None, block.propensity is not None
