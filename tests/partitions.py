"""Tables divided as awkwardly as a cluster may find them."""

import dask.dataframe as dd
import numpy as np


def in_partitions(table, count=4):
    """Neighbouring rows in `count` partitions, with an empty one first and another in the middle."""
    parts = [table.iloc[rows] for rows in np.array_split(np.arange(len(table)), count)]
    parts = [table.iloc[:0], *parts[:1], table.iloc[:0], *parts[1:]]
    return dd.from_map(lambda index: parts[index], range(len(parts)), meta=table.iloc[:0], enforce_metadata=False)


def sorted_by(table, *columns):
    return table.sort_values(list(columns), kind="stable", ignore_index=True)
