import duckdb
import pandas as pd
import psycopg
import pytest
from psycopg import sql

POSTGRES_TYPES = {
    "int64": "bigint",
    "double": "float8",
    "float": "real",
    "bool": "boolean",
    "string": "text",
    "decimal128(10, 2)": "numeric(10, 2)",
    "date32[day]": "date",
    "timestamp[us]": "timestamp",
    "timestamp[us, tz=UTC]": "timestamptz",
}
ZONE = "America/New_York"


class DuckDB:
    dialect = "duckdb"

    def __init__(self):
        self.connection = duckdb.connect(config={"threads": 1})
        self.connection.execute(f"SET TimeZone = '{ZONE}'")

    def load(self, name, table):
        self.connection.register("incoming", table)
        self.connection.execute(f"CREATE OR REPLACE TABLE {name} AS FROM incoming")

    def run(self, query):
        return self.connection.execute(query).df()


class Postgres:
    dialect = "postgres"

    def __init__(self, connection):
        self.connection = connection

    def load(self, name, table):
        columns = [
            f"{sql.Identifier(field.name).as_string()} {POSTGRES_TYPES[str(field.type)]}" for field in table.schema
        ]
        self.connection.execute(f"DROP TABLE IF EXISTS {name}; CREATE TABLE {name} ({', '.join(columns)})")
        with self.connection.cursor().copy(f"COPY {name} FROM STDIN") as copy:
            for row in zip(*table.to_pydict().values(), strict=True):
                copy.write_row(row)

    def run(self, query):
        cursor = self.connection.execute(query)
        return pd.DataFrame(cursor.fetchall(), columns=[column.name for column in cursor.description])


@pytest.fixture(scope="session")
def postgres(postgres_port):
    with psycopg.connect(
        host="127.0.0.1", port=postgres_port, user="tester", dbname="postgres", autocommit=True
    ) as link:
        yield Postgres(link)


@pytest.fixture(scope="session", params=["duckdb", "postgres"])
def engine(request):
    return DuckDB() if request.param == "duckdb" else request.getfixturevalue("postgres")
