"""Run the exported SQL on engines that are too slow to start for the test suite, and compare it with Python.

    python -m checks.sql_engines ENGINE [CASE ...]

`bigquery` runs on ZetaSQL, Google's reference implementation of BigQuery's language, and `snowflake` on fakesnow, which
imitates Snowflake on DuckDB. Both come with the extra `sql-engines`. `spark` needs Java 17 and pyspark.
"""

import os
import sys
import tempfile
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import pandas as pd
import pyarrow as pa
from pyarrow import parquet

import winnable as wn
from benchmarks.harness import SHARED
from winnable.export.dialects import DIALECTS

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))
import awkward_values
import sql_cases

# From a query of the table `customers`, and that table, to the query's result.
Run = Callable[[str, pa.Table], pd.DataFrame]
ZONE = "America/New_York"


@contextmanager
def spark() -> Iterator[Run]:
    from pyspark.sql import SparkSession

    os.environ["SPARK_LOCAL_IP"] = "127.0.0.1"
    with tempfile.TemporaryDirectory() as folder:
        settings = {
            "spark.driver.host": "127.0.0.1",
            "spark.driver.bindAddress": "127.0.0.1",
            "spark.ui.enabled": "false",
            "spark.sql.warehouse.dir": folder,
            "spark.sql.session.timeZone": ZONE,
        }
        with SparkSession.builder.master("local[1]").config(map=settings).getOrCreate() as session:
            session.sparkContext.setLogLevel("OFF")

            def run(query: str, table: pa.Table) -> pd.DataFrame:
                parquet.write_table(table, path := f"{tempfile.mkdtemp(dir=folder)}/customers.parquet")
                session.read.parquet(path).createOrReplaceTempView("customers")
                result = session.sql(query)
                return pd.DataFrame(result.collect(), columns=result.columns)

            yield run


@contextmanager
def bigquery() -> Iterator[Run]:
    from zetasql import api, types

    # The external mode has BigQuery's types and names, and not those that Google keeps for itself.
    language = types.LanguageOptions.maximum_features()
    language.product_mode = types.ProductMode.PRODUCT_EXTERNAL
    functions = types.ZetaSQLBuiltinFunctionOptions(language_options=language)
    options = types.AnalyzerOptions(language_options=language, default_timezone=ZONE)
    plain = {"int64": "INT64", "double": "DOUBLE", "float": "DOUBLE", "bool": "BOOL", "string": "STRING"}
    # zetasql takes rows of the plain types alone, so the others are sent as text.
    cast = {
        "decimal128(10, 2)": "NUMERIC",
        "date32[day]": "DATE",
        "timestamp[us]": "DATETIME",
        "timestamp[us, tz=UTC]": "TIMESTAMP",
    }

    def run(query: str, table: pa.Table) -> pd.DataFrame:
        sent, columns, selected = api.TableBuilder("sent"), [], []
        for number, (field, column) in enumerate(zip(table.schema, table.columns, strict=True)):
            kind = cast.get(str(field.type))
            sent.add_column(f"c{number}", types.TypeKind[f"TYPE_{'STRING' if kind else plain[str(field.type)]}"])
            columns.append((column.cast(pa.string()) if kind else column).to_pylist())
            value = f"CAST(c{number} AS {kind})" if kind else f"c{number}"
            selected.append(f"{value} AS {DIALECTS['bigquery'].identifier(field.name)}")
        catalog = api.CatalogBuilder("test").add_table(sent.build()).with_builtin_functions(functions).build()
        whole = f"WITH customers AS (SELECT {', '.join(selected)} FROM sent) SELECT * FROM ({query})"
        content = {"sent": api.create_table_content(list(zip(*columns, strict=True)))}
        builder = api.PreparedQuery.builder().set_sql(whole).set_analyzer_options(options).set_catalog(catalog)
        with builder.set_table_content(content).prepare() as prepared:
            rows = prepared.execute().content.table_data.row
            numbers = [
                [one.int64_value if one.double_value is None else one.double_value for one in row.cell] for row in rows
            ]
            return pd.DataFrame(numbers, columns=[column.name for column in prepared.columns])

    yield run


@contextmanager
def snowflake() -> Iterator[Run]:
    import fakesnow
    from snowflake import connector

    kinds = {
        "int64": "NUMBER",
        "double": "FLOAT",
        "float": "FLOAT",
        "bool": "BOOLEAN",
        "string": "VARCHAR",
        "decimal128(10, 2)": "NUMBER(10, 2)",
        "date32[day]": "DATE",
        "timestamp[us]": "TIMESTAMP_NTZ",
        "timestamp[us, tz=UTC]": "TIMESTAMP_TZ",
    }
    # Inside the patch, `connect` gives the imitation, which is in this process.
    with fakesnow.patch(), connector.connect(database="test", schema="test", paramstyle="qmark") as connection:

        def run(query: str, table: pa.Table) -> pd.DataFrame:
            cursor, quote = connection.cursor(), DIALECTS["snowflake"].identifier
            # fakesnow cannot create a column whose name holds an apostrophe, so the query names them.
            columns = ", ".join(f"c{at} {kinds[str(field.type)]}" for at, field in enumerate(table.schema))
            named = ", ".join(f"c{at} AS {quote(name)}" for at, name in enumerate(table.column_names))
            cursor.execute(f"CREATE OR REPLACE TABLE sent ({columns})")
            slots = ", ".join([f"({', '.join('?' * table.num_columns)})"] * len(table))
            cursor.execute(
                f"INSERT INTO sent VALUES {slots}", [one for row in table.to_pylist() for one in row.values()]
            )
            return cursor.execute(
                f"WITH customers AS (SELECT {named} FROM sent) SELECT * FROM ({query})"
            ).fetch_pandas_all()

        yield run


def cases(dialect: str) -> dict[str, Callable[[], tuple[str, pa.Table, pd.DataFrame]]]:
    """Each makes a query, a table, and the columns to expect."""

    def exported(make: Callable[..., tuple], *arguments: object) -> Callable[[], tuple]:
        def build() -> tuple:
            model, table, expected = make(*arguments)
            names = DIALECTS[dialect].output_name
            return wn.to_sql(model, "customers", dialect), table, expected.rename(columns=names)

        return build

    found = {name: exported(sql_cases.case, name) for name in sql_cases.CASES}
    for number in range(2):
        found[f"types-{number}"] = exported(lambda at: list(sql_cases.retyped_cases("svm"))[at], number)
    for seed in awkward_values.SEEDS:
        found[f"values-{seed}"] = exported(awkward_values.drawn_case, "linear", seed)
        found[f"labels-{seed}"] = lambda seed=seed: awkward_values.label_case(dialect, "customers", seed)
    if SHARED.is_dir():
        found["hillstrom"] = exported(sql_cases.hillstrom_case, SHARED)
    return found


def main(dialect: str, *names: str) -> int:
    warnings.simplefilter("ignore")
    failures = 0
    with {"spark": spark, "bigquery": bigquery, "snowflake": snowflake}[dialect]() as run:
        for name, build in cases(dialect).items():
            if names and name.partition("-")[0] not in names:
                continue
            start, verdict = time.perf_counter(), "equal"
            try:
                query, table, expected = build()
                sql_cases.assert_same(run(query, table), table, expected)
            except Exception as error:
                failures, verdict = failures + 1, f"FAILED: {str(error)[:500]}"
            print(f"{dialect}, {name}: {verdict} ({time.perf_counter() - start:.1f} s)", flush=True)
    return min(failures, 1)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
