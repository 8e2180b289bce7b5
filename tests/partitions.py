"""Tables divided as awkwardly as a cluster may find them."""

import dask.dataframe as dd
import numpy as np
import pandas as pd


def in_partitions(table, count=4):
    """Neighbouring rows in `count` partitions, with an empty one first and another in the middle."""
    parts = [table.iloc[rows] for rows in np.array_split(np.arange(len(table)), count)]
    parts = [table.iloc[:0], *parts[:1], table.iloc[:0], *parts[1:]]
    return dd.from_map(lambda index: parts[index], range(len(parts)), meta=table.iloc[:0], enforce_metadata=False)


def sorted_by(table, *columns):
    return table.sort_values(list(columns), kind="stable", ignore_index=True)


def customers(rows):
    """Two views of spend with zeros and blanks, a skewed predictor, and sectors that lie apart."""
    rng = np.random.default_rng(0)
    revenue, tenure = rng.lognormal(8, 1, rows), rng.uniform(0, 10, rows)
    sector = np.sort(rng.choice(["farm", "mill", "shop"], rows, p=[0.2, 0.3, 0.5]))
    wallet = revenue**0.7 * np.exp(0.3 * (sector == "mill") + 0.5 * rng.normal(size=rows))
    return pd.DataFrame(
        {
            "revenue": revenue,
            "sector": sector,
            "age": np.where(rng.random(rows) < 0.1, np.nan, rng.uniform(1, 40, rows)),
            "tenure": tenure,
            "goods": wallet * rng.lognormal(-2.5 + 0.1 * tenure, 0.5) * (rng.random(rows) > 0.05),
            "services": np.where(rng.random(rows) < 0.3, np.nan, wallet * rng.lognormal(-2.5, 0.7, rows)),
            "known": np.where(rng.random(rows) < 0.03, wallet, np.nan),
        }
    )
