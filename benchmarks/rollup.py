"""Time and peak memory of `winnable rollup` on a simulated log, with twenty lines a customer in random order.

python -m benchmarks.rollup [LINES] [csv|parquet]

The default is 100 million lines of CSV, which take about 10 GB of the temporary folder with the sums.
"""

import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq

from benchmarks.harness import print_table
from benchmarks.scale import measure

LINES, LINES_A_CUSTOMER, BATCH = 100_000_000, 20, 200_000
SCHEMA = pa.schema({"customer": pa.int64(), "day": pa.date32(), "amount": pa.float64()})


def write_log(path, n_lines):
    rng = np.random.default_rng(0)
    with (pq.ParquetWriter if path.suffix == ".parquet" else pyarrow.csv.CSVWriter)(path, SCHEMA) as writer:
        for _ in range(n_lines // BATCH):
            customer = rng.integers(n_lines // LINES_A_CUSTOMER, size=BATCH)
            day = np.datetime64("2024-01-01") + rng.integers(731, size=BATCH)
            amount = rng.lognormal(3, 1, BATCH).round(2) * np.where(rng.random(BATCH) < 0.02, -1, 1)
            writer.write_table(pa.table([customer, day, amount], schema=SCHEMA))


def main(n_lines=LINES, extension="csv"):
    with TemporaryDirectory() as name:
        log, out = Path(name, f"log.{extension}"), Path(name, "customers.parquet")
        write_log(log, int(n_lines))
        columns = [word for column in SCHEMA.names for word in (f"--{column.replace('day', 'date')}", column)]
        figures = measure("rollup", log, *columns, "--by", "quarter", "--out", out)
        row = {"lines": int(n_lines), "log, GB": log.stat().st_size / 1e9, "customers": pq.read_metadata(out).num_rows}
        print_table("winnable rollup --by quarter", [row | figures])


if __name__ == "__main__":
    main(*sys.argv[1:])
