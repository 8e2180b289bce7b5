"""Reading a 1 GB CSV for `fit`, against DuckDB's own `read_csv` to Arrow, which judges types from a sample.

python -m benchmarks.reading [GIGABYTES]
"""

import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import duckdb

from benchmarks.harness import THREADS, print_table, timed
from winnable.errors import without_warnings
from winnable.io import open_table
from winnable.workflows.fit.reading import Reading
from winnable.workflows.fit.roles import Roles

MOST_RATIO = 3
ROW_BYTES = 141
CAMPAIGN = f"""
    SELECT 1000000 + range AS customer_id,
        {", ".join(f"round(4 * (random() - random()), 6) AS x{index}" for index in range(10))},
        {", ".join(f"(100 * random())::INT AS count{index}" for index in range(3))},
        round(exp(7 * random()), 2) AS spend,
        ['north', 'south', 'east', 'west'][1 + floor(4 * random())::INT] AS region,
        DATE '2020-01-01' + (2000 * random())::INT AS joined,
        if(random() < 0.5, 'control', 'mail') AS arm,
        (random() < 0.2)::INT AS bought
    FROM range($rows)
"""


def with_duckdb(path):
    with duckdb.connect(config={"threads": THREADS}) as connection:
        return len(connection.read_csv(str(path)).to_arrow_table())


def with_winnable(path):
    """All that `fit` does before it checks the experiment: every cell judged, ids found, and features packed."""
    roles = Roles("arm", "bought")
    with without_warnings(), open_table(path, n_jobs=THREADS) as table:
        return len(Reading.of_files(table, roles.candidates(table.columns), roles).frame)


def main(gigabytes):
    with TemporaryDirectory() as folder:
        path, rows = Path(folder) / "campaign.csv", []
        duckdb.sql(CAMPAIGN, params={"rows": int(gigabytes * 1e9 / ROW_BYTES)}).write_csv(str(path))
        for name, read in {"DuckDB": with_duckdb, "winnable": with_winnable}.items():
            start = time.process_time()
            seconds, n_rows = timed(lambda read=read: read(path))
            rows.append(
                {"reader": name, "rows": n_rows, "seconds": seconds, "CPU seconds": time.process_time() - start}
            )
        rows = [row | {"over DuckDB": row["seconds"] / rows[0]["seconds"]} for row in rows]
        print_table(f"Reading {path.stat().st_size / 1e9:.2f} GB of CSV with {THREADS} threads", rows)
    return rows[1]["over DuckDB"] <= MOST_RATIO


if __name__ == "__main__":
    sys.exit(not main(float(sys.argv[1]) if sys.argv[1:] else 1.0))
