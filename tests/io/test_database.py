import datetime as dt
import shlex
import socket
import sys
import uuid
import zipfile
from contextlib import closing, suppress
from decimal import Decimal
from urllib.parse import quote

import numpy as np
import pandas as pd
import psycopg
import pytest
import sqlalchemy

import winnable as wn
from winnable.cli.main import main
from winnable.io import database, open_table, write_table
from winnable.io.database import DatabaseTable

PASSWORD = "s3cret#/@:Pw"
ROLES = ["--treatment", "arm", "--control", "none", "--outcome", "bought"]


class Database:
    def __init__(self, url):
        self.url, self.engine = url, sqlalchemy.create_engine(url, poolclass=sqlalchemy.NullPool)

    def run(self, *statements):
        with self.engine.begin() as connection:
            results = [connection.execute(sqlalchemy.text(statement)) for statement in statements]
            return list(map(tuple, results[-1])) if results[-1].returns_rows else None

    def tables(self):
        return sorted(sqlalchemy.inspect(self.engine).get_table_names())


@pytest.fixture(scope="module")
def server(postgres_port):
    with psycopg.connect(
        host="127.0.0.1", port=postgres_port, user="tester", dbname="postgres", autocommit=True
    ) as link:
        link.execute(f"CREATE ROLE analyst LOGIN PASSWORD '{PASSWORD}'")
        link.execute("CREATE DATABASE shop OWNER analyst")
        yield link
        link.execute("DROP DATABASE shop WITH (FORCE)")
        link.execute("DROP ROLE analyst")


@pytest.fixture
def postgres(server):
    found = Database(f"postgresql+psycopg://analyst:{quote(PASSWORD, safe='#/:')}@127.0.0.1:{server.info.port}/shop")
    found.run("DROP SCHEMA public CASCADE", "CREATE SCHEMA public")
    return found


@pytest.fixture(params=["sqlite", "postgres"])
def db(request, tmp_path):
    return (
        Database(f"sqlite:///{tmp_path}/shop.db") if request.param == "sqlite" else request.getfixturevalue("postgres")
    )


@pytest.fixture(scope="module")
def campaign():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"id": [f"{row:05}" for row in range(600)], "x": rng.normal(size=600).round(3)})
    table["arm"] = rng.choice(["none", "mail"], 600)
    return table.assign(bought=(rng.random(600) < 0.1 + 0.7 * (table.x > 0) * (table.arm == "mail")).astype(int))


@pytest.fixture
def run(capsys):
    """A command's status and all that it printed, which never holds any part of the password."""

    def command(*words):
        status = main(list(map(str, words)))
        printed = "".join(capsys.readouterr())
        assert "s3cret" not in printed and ":Pw" not in printed
        return status, printed

    return command


def batches(*columns):
    return ((pd.DataFrame(batch), {}) for batch in columns)


def test_a_campaign_from_table_to_table_gives_what_files_give(db, campaign, run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(database, "_BATCH_CELLS", 1000)
    campaign.to_sql("Spring campaign", db.engine, index=False)
    source = f"{db.url}#Spring campaign"
    assert run("fit", source, *ROLES, "--model", "tree", "--out", "run")[0] == 0
    with zipfile.ZipFile("run/model.winnable") as model:
        contents = [*map(model.read, model.namelist()), *(path.read_bytes() for path in tmp_path.glob("run/*"))]
    assert not any(b"s3cret" in content for content in contents)

    assert run("score", "run/model.winnable", source, "--out", f"{db.url}#scores")[0] == 0
    scores = pd.read_sql("SELECT * FROM scores ORDER BY id", db.engine)
    pd.testing.assert_frame_equal(scores.drop(columns="uplift"), campaign)
    np.testing.assert_array_equal(scores["uplift"], wn.load("run/model.winnable").predict(campaign))

    query = f"{db.url}#SELECT id, x, bought FROM scores WHERE id LIKE '0%' AND arm <> 'a@b:c#?' ORDER BY id;"
    prices = ["--value", 10, "--cost", 1, "--holdout", 0.5]
    status, printed = run("target", "run/model.winnable", query, *prices, "--out", f"{db.url}#list")
    assert status == 0
    assert db.run("SELECT count(*) FROM list WHERE randomized = 1") == [((scores["uplift"] * 10 > 1).sum(),)]
    monkeypatch.setenv("PGPASSWORD", PASSWORD)
    suggested = shlex.split(next(line for line in printed.splitlines() if "winnable fit" in line))
    assert run(*suggested[1:], "--model", "tree")[0] == 0


def test_a_table_is_replaced_only_when_asked_and_keeps_its_views(db):
    place = f"{db.url}#scores"
    write_table(DatabaseTable.at(place), batches({"a": [1], "b": ["x"]}))
    with pytest.raises(wn.InputError, match=r"#scores exists already.*--replace"):
        write_table(DatabaseTable.at(place), batches({"a": [2], "b": ["y"]}))
    write_table(DatabaseTable.at(place, replace=True), batches({"a": [0.5], "b": ["y"]}))
    db.run("CREATE VIEW best AS SELECT * FROM scores")
    write_table(DatabaseTable.at(place, replace=True), batches({"a": [2.5], "b": ["z"]}, {"a": [np.nan], "b": ["w"]}))
    assert db.run("SELECT * FROM best") == [(2.5, "z"), (None, "w")]


@pytest.mark.parametrize("before", [None, "a BIGINT", "other INTEGER"])
def test_a_failure_half_way_leaves_what_was_there(db, before):
    def interrupted():
        yield from batches({"a": [1]}, {"a": [2]})
        raise KeyboardInterrupt

    db.run(f"CREATE TABLE {'scores' if before else 'notes'} ({before or 'a INTEGER'})")
    db.run(f"INSERT INTO {db.tables()[0]} VALUES (7)")
    with pytest.raises(KeyboardInterrupt):
        write_table(DatabaseTable.at(f"{db.url}#scores", replace=True), interrupted())
    (table,) = db.tables()
    assert (table, db.run(f"SELECT * FROM {table}")) == ("scores" if before else "notes", [(7,)])


def test_a_lost_connection_is_told_and_leaves_no_table(postgres, server):
    def cut_off():
        yield from batches({"a": [1]}, {"a": [2]})
        server.execute("SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity WHERE usename = 'analyst'")
        yield from batches({"a": [3]})

    with pytest.raises(wn.InputError, match=r"was lost .* No table was left half written. Run the command again"):
        write_table(DatabaseTable.at(f"{postgres.url}#scores"), cut_off())
    assert postgres.tables() == []
    dying = (
        "SELECT n, CASE WHEN n = 90000 THEN pg_terminate_backend(pg_backend_pid()) END FROM generate_series(1, 99999) n"
    )
    with pytest.raises(wn.InputError, match="was lost"):
        wn.read_table(f"{postgres.url}#{dying}")


def test_names_and_values_stay_text(db):
    name, column = 'x"; DROP TABLE y; --%s', "a'\" %(b)s :c"
    write_table(DatabaseTable.at(f"{db.url}#{name}"), batches({column: ["O'Brien", "=1+1"]}))
    assert db.tables() == [name]
    assert wn.read_table(f"{db.url}#{name}")[column].tolist() == ["O'Brien", "=1+1"]


def test_a_query_changes_nothing(db):
    db.run("CREATE TABLE t (a INTEGER)", "INSERT INTO t VALUES (1)")
    for query in ("WITH u AS (SELECT 1) DELETE FROM t RETURNING a", "/**/ DROP TABLE t", "DELETE FROM t"):
        with suppress(wn.InputError):
            wn.read_table(f"{db.url}#{query}")
    assert db.run("SELECT * FROM t") == [(1,)]


def test_postgres_rows_come_through_a_cursor_and_keep_their_types(postgres, monkeypatch):
    monkeypatch.setattr(database, "_BATCH_CELLS", 1)
    assert wn.read_table(f"{postgres.url}#SELECT count(*) AS n FROM pg_cursors")["n"][0] == 1
    moment = dt.datetime(2025, 1, 2, 3, tzinfo=dt.UTC)
    row = (
        uuid.UUID(int=5),
        2**62 + 1,
        Decimal("12345678901234567.89"),
        True,
        dt.date(2025, 1, 2),
        moment,
        dt.timedelta(2),
    )
    postgres.run(
        "CREATE SCHEMA IF NOT EXISTS crm",
        "CREATE TABLE crm.t (id uuid, big bigint, money numeric, yes boolean, day date, at timestamptz, wait interval)",
        "INSERT INTO crm.t DEFAULT VALUES",
        f"INSERT INTO crm.t VALUES ({', '.join(repr(str(value)) for value in row[:-1])}, '2 days')",
        "INSERT INTO crm.t (money) VALUES (0.125)",
    )
    with open_table(f"{postgres.url}#crm.t") as table:
        write_table(DatabaseTable.at(f"{postgres.url}#crm.copy"), ((rows, {}) for rows, _ in table.batches([])))
        typed = table.read().iloc[1].tolist()
    assert typed == [str(row[0]), 2.0**62, float(row[2]), True, pd.Timestamp(row[4]), pd.Timestamp("2025-01-02 03"), 2]
    assert postgres.run("SELECT * FROM crm.copy") == postgres.run("SELECT * FROM crm.t")


def test_a_column_of_several_types_in_sqlite_is_judged_as_a_whole(tmp_path, monkeypatch):
    monkeypatch.setattr(database, "_BATCH_CELLS", 2)
    found = Database(f"sqlite:///{tmp_path}/shop.db")
    found.run("CREATE TABLE t (x)", "INSERT INTO t VALUES (NULL), (NULL), (1), (2), (2.5), (3), ('n/a'), (4)")
    np.testing.assert_array_equal(wn.read_table(f"{found.url}#t")["x"], [np.nan, np.nan, 1, 2, 2.5, 3, np.nan, 4])


def test_mistakes_name_the_remedy_and_never_the_password(postgres, run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    postgres.run("CREATE TABLE customers (a INTEGER)")
    url, place = postgres.url, postgres.url.split("@")[1]
    with closing(socket.socket()) as deaf:
        deaf.bind(("127.0.0.1", 0))
        mistakes = {
            url: "put a SELECT query or a table's name. It has 'customers'",
            f"{url}#custmers": "no table 'custmers'",
            f"{url}#SELECT b FROM customers": 'column "b" does not exist',
            f"{url}#SELECT 1 AS a, 2 AS a": "Give each its own name",
            f"postgresql+psycopg://analyst:s3cret@{place}#t": "password authentication failed",
            f"postgresql+psycopg://analyst@{place}?password=s3cret#t": "password authentication failed",
            f"postgresql+psycopg://analyst:s3cret@127.0.0.1:{deaf.getsockname()[1]}/shop#t": "Cannot connect",
            f"postgresql://analyst:x@s3cret@{place}#t": "write @ as %40",
            f"postgresql://analyst:x@s3cret#x@{place}#t": "write @ as %40",
            f"postgres://analyst:s3cret@{place}#t": "knows no database called 'postgres'",
            f"postgresql:/analyst:s3cret@{place}#t": "There is no file",
            "sqlite:///absent.db#t": "There is no database",
        }
        for address, message in mistakes.items():
            status, printed = run("fit", address, "--treatment", "a", "--outcome", "a2", "--out", "run")
            assert status == 2
            assert message in printed
    assert "path on this machine" in run("fit", "a.csv", *ROLES, "--out", url)[1]
    assert "extra argument" in run("fit", "a.csv", url, *ROLES, "--out", "run")[1]
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(("module", "remedy"), [("sqlalchemy", "winnable.databases"), ("psycopg", "psycopg.binary")])
def test_a_missing_package_is_named(postgres, monkeypatch, module, remedy):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(wn.InputError, match=f'pip install "{remedy}'):
        wn.read_table(f"{postgres.url}#t")
