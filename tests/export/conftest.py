from contextlib import contextmanager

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
    dialect, error = "duckdb", duckdb.Error
    collation = ""

    def __init__(self):
        self.connection = duckdb.connect(config={"threads": 1})
        self.connection.execute(f"SET TimeZone = '{ZONE}'")

    def load(self, name, table):
        self.connection.register("incoming", table)
        self.connection.execute(f"CREATE OR REPLACE TABLE {name} AS FROM incoming")
        for field in table.schema if self.collation else ():
            if field.type == "string":
                self.connection.execute(
                    f'ALTER TABLE {name} ALTER "{field.name}" TYPE VARCHAR COLLATE {self.collation}'
                )

    @contextmanager
    def awkward(self, seed, pads=True):
        """Text columns, or the whole session, in which letter case and accents do not count."""
        self.collation = ["NOCASE", "NOCASE.NOACCENT", "", ""][seed % 4]
        self.connection.execute(f"SET default_collation = '{'nocase' * (seed % 4 == 2)}'")
        try:
            yield
        finally:
            self.collation = ""
            self.connection.execute("SET default_collation = ''")

    def run(self, query):
        return self.connection.execute(query).df()


class Postgres:
    dialect, error = "postgres", psycopg.DataError
    types, style = POSTGRES_TYPES, "ISO"

    def __init__(self, connection):
        self.connection = connection
        connection.execute("CREATE COLLATION loose (provider = icu, locale = 'und-u-ks-level1', deterministic = false)")
        for number, kind in enumerate(POSTGRES_TYPES.values()):
            connection.execute(f"CREATE DOMAIN inner{number} AS {kind}; CREATE DOMAIN own{number} AS inner{number}")

    @contextmanager
    def awkward(self, seed, pads=True):
        """Domains, char(n) or a collation that ignores case, in a session that does not write dates as ISO does."""
        domains = {held: f"own{number}" for number, held in enumerate(POSTGRES_TYPES)}
        texts = ["text COLLATE loose", "char(40)" if pads else "varchar", domains["string"], "text"]
        self.types = (domains if seed % 4 != 3 else POSTGRES_TYPES) | {"string": texts[seed % 4]}
        self.style = ["SQL, DMY", "German", "Postgres, MDY", "SQL, MDY"][seed % 4]
        try:
            yield
        finally:
            self.types, self.style = POSTGRES_TYPES, "ISO"

    def load(self, name, table):
        columns = [f"{sql.Identifier(field.name).as_string()} {self.types[str(field.type)]}" for field in table.schema]
        self.connection.execute(f"DROP TABLE IF EXISTS {name}; CREATE TABLE {name} ({', '.join(columns)})")
        with self.connection.cursor().copy(f"COPY {name} FROM STDIN") as copy:
            for row in zip(*table.to_pydict().values(), strict=True):
                copy.write_row(row)

    def run(self, query):
        if self.style != "ISO":
            # psycopg reads a zoned time only in ISO style, so the result is kept and then fetched.
            with self.connection.transaction():
                self.connection.execute(f"SET LOCAL DateStyle = '{self.style}'; SET LOCAL TimeZone = 'Asia/Kolkata'")
                self.connection.execute(f"DROP TABLE IF EXISTS result; CREATE TABLE result AS {query}")
            query = "TABLE result"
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
