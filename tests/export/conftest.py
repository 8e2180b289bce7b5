import os
import shutil
import socket
import subprocess
import tempfile
from contextlib import closing
from pathlib import Path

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
def postgres(unavailable):
    """A server of our own, on a free loopback port. PostgreSQL refuses to run as root."""
    programs = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"))
    if not programs:
        unavailable("PostgreSQL is not installed")
    user = "postgres" if os.geteuid() == 0 else None
    with tempfile.TemporaryDirectory() as folder, closing(socket.socket()) as probe:
        if user:
            shutil.chown(folder, user)

        def run(program, *arguments):
            command = [programs[-1].with_name(program), "-D", f"{folder}/data", *arguments]
            subprocess.run(command, check=True, user=user, cwd=folder, stdout=subprocess.DEVNULL)

        run("initdb", "--no-sync", "--auth=trust", "--username=tester", "--encoding=UTF8", "--locale=C")
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
        probe.close()
        settings = f"-h 127.0.0.1 -p {port} -k '' -F -c timezone={ZONE} -c statement_timeout=120s"
        run("pg_ctl", "start", "--wait", "--log", f"{folder}/log", "-o", settings)
        try:
            with psycopg.connect(
                host="127.0.0.1", port=port, user="tester", dbname="postgres", autocommit=True
            ) as link:
                yield Postgres(link)
        finally:
            run("pg_ctl", "stop", "--mode=immediate")


@pytest.fixture(scope="session", params=["duckdb", "postgres"])
def engine(request):
    return DuckDB() if request.param == "duckdb" else request.getfixturevalue("postgres")
