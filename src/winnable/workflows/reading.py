"""The columns of a study, from a table in memory or from files. A large file's features are packed as they are read."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from winnable import progress
from winnable.data.columns import kind_of
from winnable.data.packing import Levels, Packed, PackedColumns
from winnable.data.schema import Feature, Features, Schema
from winnable.io import TableSource, join_frames
from winnable.workflows.identifiers import ids_as_numbers, leave_out_ids, with_possible_ids
from winnable.workflows.roles import Roles

MOST_RAW_ROWS = 1_000_000
MOST_RAW_VALUES = 50_000_000
_FEWEST_PACKED_ROWS = 250_000


@dataclass(frozen=True, eq=False)
class Reading:
    """For each column in `packed`, the frame holds the codes of its levels."""

    frame: pd.DataFrame
    features: list[str]
    id_columns: list[str]
    packed: Mapping[str, tuple[Feature, Levels]] = field(default_factory=dict)
    is_large: bool = False

    @classmethod
    def of_frame(cls, frame: pd.DataFrame, offered: list[str], roles: Roles) -> "Reading":
        features, id_columns = leave_out_ids(frame, offered, roles)
        return cls(frame[_in_use(features, roles)], features, id_columns)

    @classmethod
    def of_files(cls, table: TableSource, offered: list[str], roles: Roles) -> "Reading":
        arguments, numeric_ids = with_possible_ids(table, offered, roles)
        most_rows = min(MOST_RAW_ROWS, max(MOST_RAW_VALUES // max(len(offered), 1), _FEWEST_PACKED_ROWS))
        if table.n_rows <= most_rows:
            return cls.of_frame(ids_as_numbers(table.read(**arguments), numeric_ids), offered, roles)
        to_pack = [name for name in offered if name not in roles.numbers]
        sample, levels = _first_pass(table, table.frames(**arguments), to_pack, most_rows)
        features, id_columns = leave_out_ids(ids_as_numbers(sample, numeric_ids), offered, roles, is_sample=True)
        del sample
        packed, in_use = {name: levels[name] for name in features if name in levels}, _in_use(features, roles)
        arguments = {role: [name for name in names if name in in_use] for role, names in arguments.items()}
        frames = table.frames(**arguments)
        with progress.task(f"Reading {table.name}", table.n_rows) as advance:
            frame = join_frames((_with_codes(batch, packed) for batch in frames), table.n_rows, advance)
        return cls(frame, features, id_columns, packed, is_large=True)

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
            has_blanks = bool(codes.max() == len(levels.lowest))
            return Feature(feature.name, feature.kind, has_blanks=has_blanks), Packed.of_numbers(codes, levels)
        feature, values = Feature.learn(column)
        if feature.kind == "category":
            return feature, Packed.of_categories(values)
        # A feature that is also a score was read in full.
        levels = Levels.none().including(values)
        return feature, Packed.of_numbers(levels.encode(values), levels)


def _in_use(features: Sequence[str], roles: Roles) -> list[str]:
    return list(dict.fromkeys([*roles.design_columns, *features, *roles.numbers]))


def _first_pass(
    table: TableSource, frames: Iterator[pd.DataFrame], names: list[str], sample_rows: int
) -> tuple[pd.DataFrame, dict[str, tuple[Feature, Levels]]]:
    """A sample of the rows as they are, in which to look for ids, and the levels of every number and date."""
    sampled = np.random.default_rng(0).random(table.n_rows, dtype=np.float32) < sample_rows / table.n_rows
    learned: dict[str, tuple[Feature, Levels]] = {}

    def samples(advance: progress.Advance) -> Iterator[pd.DataFrame]:
        start = 0
        for batch in frames:
            for name in names:
                if (kind := kind_of(batch[name])) != "category":
                    feature, levels = learned.get(name, (Feature(name, kind), Levels.none()))
                    learned[name] = feature, levels.including(feature.encode(batch[name]))
            rows = batch[sampled[start : start + len(batch)]]
            labels = rows.select_dtypes("category")
            yield rows.assign(**{str(name): column.cat.remove_unused_categories() for name, column in labels.items()})
            start += len(batch)
            advance(len(batch))

    with progress.task(f"Surveying {table.name}", table.n_rows) as advance:
        return join_frames(samples(advance), int(sampled.sum())), learned


def _with_codes(batch: pd.DataFrame, packed: Mapping[str, tuple[Feature, Levels]]) -> pd.DataFrame:
    codes = {name: levels.encode(feature.encode(batch[name])) for name, (feature, levels) in packed.items()}
    return pd.DataFrame({name: codes.get(str(name), column) for name, column in batch.items()}, copy=False)
