"""Run the exported SQL on a local Spark, and compare it with Python. Too slow for the test suite.

Needs Java 17, and pyspark beside winnable. Run from the repository's root: python -m checks.spark_sql
"""

import os
import sys
import tempfile
import time
import warnings
from pathlib import Path

import pandas as pd
import pyarrow as pa
from pyarrow import parquet
from pyspark.sql import SparkSession

import winnable as wn
from benchmarks.harness import SHARED

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))
import sql_cases


def start_spark(folder: str) -> SparkSession:
    os.environ["SPARK_LOCAL_IP"] = "127.0.0.1"
    settings = {
        "spark.driver.host": "127.0.0.1",
        "spark.driver.bindAddress": "127.0.0.1",
        "spark.ui.enabled": "false",
        "spark.sql.warehouse.dir": folder,
        "spark.sql.session.timeZone": "America/New_York",
    }
    spark = SparkSession.builder.master("local[1]").config(map=settings).getOrCreate()
    spark.sparkContext.setLogLevel("OFF")
    return spark


def compare(spark: SparkSession, path: Path, model: object, table: pa.Table, expected: pd.DataFrame) -> None:
    parquet.write_table(table, path)
    spark.read.parquet(str(path)).createOrReplaceGlobalTempView("customers")
    result = spark.sql(wn.to_sql(model, "global_temp.customers", "spark"))
    sql_cases.assert_same(pd.DataFrame(result.collect(), columns=result.columns), table, expected)


def main(names: list[str]) -> int:
    warnings.simplefilter("ignore", wn.WinnableWarning)
    cases = {name: sql_cases.case(name) for name in sql_cases.CASES if name in names or not names}
    if "types" in names or not names:
        cases |= {f"types {number}": case for number, case in enumerate(sql_cases.retyped_cases("forest"), 1)}
    if SHARED.is_dir() and ("hillstrom" in names or not names):
        cases["hillstrom"] = sql_cases.hillstrom_case(SHARED)
    failures = 0
    with tempfile.TemporaryDirectory() as folder, start_spark(folder) as spark:
        for name, case in cases.items():
            start, verdict = time.perf_counter(), "equal"
            try:
                compare(spark, Path(folder, f"{name}.parquet"), *case)
            except Exception as error:
                failures, verdict = failures + 1, f"FAILED: {str(error)[:500]}"
            print(f"{name}: {verdict} ({time.perf_counter() - start:.1f} s)", flush=True)
    return min(failures, 1)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
