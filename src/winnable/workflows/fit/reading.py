"""The columns of a study, from a table in memory or from files, with ids set apart.

A large file's features are packed as they are read. An id that repeats may mean that rows are not independent."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial, reduce
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd

from winnable.arrays import Booleans, Integers
from winnable.data.columns import is_in_percent, kind_of
from winnable.data.experiment import describing_strata
from winnable.data.packing import Levels, Packed, PackedColumns
from winnable.data.schema import Feature, Features, Schema
from winnable.errors import InputError, counted, quoted, warn
from winnable.evaluation.design.identifiers import Repeat, find_identifiers
from winnable.io import ColumnFacts, TableSource
from winnable.threads import row_blocks
from winnable.workflows.fit.roles import Roles

MOST_RAW_ROWS = 1_000_000
MOST_RAW_VALUES = 50_000_000
_FEWEST_PACKED_ROWS = 250_000
# Each block is sorted together with the levels so far, so it should be far longer than they are.
_BLOCK_ROWS = 2**18
_FEWEST_IDS = 20


@dataclass(frozen=True, eq=False)
class Reading:
    """For each column in `packed`, the frame holds the codes of its levels."""

    frame: pd.DataFrame
    features: list[str]
    id_columns: list[str]
    repeating_ids: list[str]
    packed: Mapping[str, tuple[Feature, Levels]] = field(default_factory=dict)
    is_large: bool = False

    @classmethod
    def of_frame(cls, frame: pd.DataFrame, offered: list[str], roles: Roles) -> "Reading":
        return cls.with_features(frame, *leave_out_ids(frame, offered, roles), roles)

    @classmethod
    def with_features(
        cls, frame: pd.DataFrame, features: list[str], id_columns: list[str], repeating: list[str], roles: Roles
    ) -> "Reading":
        return cls(frame[_in_use([*features, *repeating], roles)], features, id_columns, repeating)

    @classmethod
    def of_files(cls, table: TableSource, offered: list[str], roles: Roles) -> "Reading":
        arguments, numeric_ids = with_possible_ids(table, offered, roles)
        most_rows = min(MOST_RAW_ROWS, max(MOST_RAW_VALUES // max(len(offered), 1), _FEWEST_PACKED_ROWS))
        if table.n_rows <= most_rows:
            return cls.of_frame(ids_as_numbers(table.read(**arguments), numeric_ids), offered, roles)
        sampled = np.random.default_rng(0).random(table.n_rows, dtype=np.float32) < most_rows / table.n_rows
        exact = {*roles.described, *roles.dates, *arguments["labels"], *arguments["ids"], *arguments["numbers"]}
        packed = _packed(table, [name for name in offered if name not in exact], sampled)
        names = list(dict.fromkeys(chain(*arguments.values())))
        # Ids are found in a sample, because millions of them would take more memory than all the features.
        others = [name for name in names if name not in packed]
        sample = table.map_columns(_without_unused_labels, rows=sampled, **_only(arguments, others))
        sample |= {name: column.sample for name, column in packed.items()}
        sample = ids_as_numbers(pd.DataFrame({name: sample[name] for name in names}, copy=False), numeric_ids)
        features, id_columns, repeating = leave_out_ids(sample, offered, roles, is_sample=True)
        # An id's levels would be ranges, which lump its groups together.
        packed = {name: column for name, column in packed.items() if name not in repeating}
        in_use = _in_use([*features, *repeating], roles)
        whole = table.map_columns(lambda column: column, **_only(arguments, set(in_use) - set(packed)))
        frame = pd.DataFrame(
            {name: packed[name].codes if name in packed else whole[name] for name in in_use}, copy=False
        )
        levels = {name: (packed[name].feature, packed[name].levels) for name in features if name in packed}
        return cls(frame, features, id_columns, repeating, levels, is_large=True)

    def features_of(self, frame: pd.DataFrame) -> Features:
        """`frame` has some of the rows that were read."""
        if not self.is_large:
            return Features.learn(frame, self.features)
        learned = [self._pack(frame[name]) for name in self.features]
        schema = Schema(tuple(feature for feature, _ in learned))
        return Features(schema, PackedColumns(tuple(column for _, column in learned)), len(frame))

    def _pack(self, column: pd.Series) -> tuple[Feature, Packed]:
        if column.name in self.packed:
            (feature, levels), codes = self.packed[str(column.name)], column.to_numpy()
            has_missing = bool(codes.max() == len(levels.lowest))
            largest = levels.largest if feature.kind == "number" else 0.0
            return replace(feature, has_missing=has_missing, largest=largest), Packed.of_numbers(codes, levels)
        feature, values = Feature.learn(column)
        if feature.kind == "category":
            return feature, Packed.of_categories(values)
        # A feature that is also a score or a stratum was read in full.
        levels = Levels.none().including(values)
        return feature, Packed.of_numbers(levels.encode(values), levels)


def _in_use(features: Sequence[str], roles: Roles) -> list[str]:
    return list(dict.fromkeys([*roles.design_columns, *roles.described, *features, *roles.numbers, *roles.dates]))


@dataclass(frozen=True, eq=False)
class _Coded:
    """A column of numbers or dates as the codes of its levels, and a sample of its rows as they were."""

    feature: Feature
    levels: Levels
    codes: Integers
    sample: pd.Series

    @classmethod
    def of(cls, column: pd.Series, sampled: Booleans) -> "_Coded":
        feature = Feature(str(column.name), kind_of(column), in_percent=is_in_percent(column))
        values = feature.encode(column)
        blocks = [values[rows] for rows in row_blocks(len(values), _BLOCK_ROWS)]
        levels = reduce(Levels.including, blocks, Levels.none())
        codes = np.concatenate([levels.encode(block) for block in blocks])
        return cls(feature, levels, codes, pd.Series(column.array[sampled]))


def _packed(table: TableSource, names: list[str], sampled: Booleans) -> dict[str, _Coded]:
    """Those of the columns that hold numbers or dates."""
    pack = partial(_Coded.of, sampled=sampled)
    packed = table.map_plain_numbers(pack, names)
    first = next(table.frames([name for name in names if name not in packed]))
    return packed | table.map_columns(pack, [name for name in first if kind_of(first[name]) != "category"])


def _only(arguments: Mapping[str, list[str]], wanted: Collection[str]) -> dict[str, Any]:
    return {role: [name for name in names if name in wanted] for role, names in arguments.items()}


def _without_unused_labels(column: pd.Series) -> pd.Series:
    return column.cat.remove_unused_categories() if column.dtype == "category" else column


def with_possible_ids(table: TableSource, features: list[str], roles: Roles) -> tuple[dict[str, Any], list[str]]:
    """The columns in use, and any other that could be a repeated id: ignoring one does not undo its repeats.

    Those others are read as typed, so that a messy column which nobody asked for never stops the job.
    Returns the arguments of `read`, and the columns for `ids_as_numbers`.
    """
    used = {*roles.design_columns, *roles.described, *features, *roles.numbers, *roles.dates}
    unused = [] if roles.independent_rows else [name for name in table.columns if name not in used]
    facts = table.facts(unused) if unused else {}
    suspects = [name for name in unused if _could_repeat(facts[name], table.n_rows)]
    declared = [name for name in roles.described if name not in (*roles.design_columns, *roles.numbers)]
    # `evaluate` only tests the columns that nobody named, and for that a date or a label may stay as it was typed.
    unnamed = [name for name in features if roles.is_evaluation and name not in (*roles.features, *roles.described)]
    as_text = [name for name, one in table.facts(unnamed).items() if one.kind != "number"] if unnamed else []
    features = [name for name in features if name not in as_text]
    arguments = {
        "columns": list(dict.fromkeys([*features, *declared, *roles.outcome_columns, *roles.guardrails, *roles.dates])),
        "labels": [*filter(None, [roles.treatment, roles.factor, roles.received]), *roles.where, *roles.actions],
        "ids": [*suspects, *as_text, *filter(None, [roles.unit])],
        "numbers": [*roles.propensity, *roles.numbers, *filter(None, [roles.weight, roles.count])],
    }
    return arguments, [name for name in suspects if facts[name].kind == "number"]


def ids_as_numbers(frame: pd.DataFrame, names: list[str]) -> pd.DataFrame:
    for name in names:
        if not pd.api.types.is_numeric_dtype(frame[name]):
            frame[name] = pd.to_numeric(frame[name].astype(object), errors="coerce")
    return frame


def _could_repeat(facts: ColumnFacts, n_rows: int) -> bool:
    return (
        facts.kind == "category" or facts.whole_numbers
    ) and _FEWEST_IDS <= facts.n_distinct < n_rows - facts.n_blank


def leave_out_ids(
    frame: pd.DataFrame, features: list[str], roles: Roles, *, is_sample: bool = False
) -> tuple[list[str], list[str], list[str]]:
    """The features that remain, the ids among those offered, and the ids whose rows come in groups of mixed arms.

    A column named as a feature always remains.
    """
    skip = [*roles.design_columns, *roles.described, *roles.numbers, *roles.dates]
    found = find_identifiers(frame, roles.treatment, skip=skip)
    if roles.unit is not None:
        n_units = frame[roles.unit].nunique()
        _note_coarser_groups([one for one in found.repeats if one.name in found.names and one.n_values < n_units])
    elif not roles.independent_rows:
        _settle_repeats(found.repeats, f" in a sample of {counted(len(frame))}" if is_sample else "")
    ids = [name for name in features if name in found.names and name not in (*roles.vouch, *roles.features)]
    if ids and not roles.is_evaluation:
        what = "an id" if len(ids) == 1 else "ids"
        warn(f"Left out {quoted(ids)} as {what}. To use such a column, list it in [[features=|--features]].")
    blocks = set(roles.strata) - {*describing_strata(frame, list(roles.strata)), *roles.features}
    remaining = [name for name in features if name not in (*ids, *blocks)]
    return remaining, ids, [one.name for one in found.repeats if not one.arm_constant and one.name not in remaining]


def _settle_repeats(repeats: tuple[Repeat, ...], where: str) -> None:
    for repeat in repeats:
        found = (
            f"Column {repeat.name!r} repeats{where}: {counted(repeat.repeated_rows)} share a value with another row, "
            f"among {counted(repeat.n_values, 'different value')}"
        )
        if repeat.arm_constant:
            raise InputError(
                f"{found}, and rows with one value are always in the same arm. Counted as independent, they would "
                f"make every result look surer than it is. Name the column that was randomized with [[unit=|--unit]]"
                ", or use [[independent_rows=True|--independent-rows]] if each row really was randomized on its own."
            )
        warn(f"{found}. Rows were taken as independent. If they are not, name that column with [[unit=|--unit]].")


def _note_coarser_groups(repeats: list[Repeat]) -> None:
    if names := [repeat.name for repeat in repeats if repeat.arm_constant]:
        warn(
            f"Rows that share a value of {quoted(names)} are always in the same arm, and those groups are larger than "
            "the unit. If they are what was randomized, name them with [[unit=|--unit]], or errors are too small."
        )
