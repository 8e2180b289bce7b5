"""A table or a query in any database that SQLAlchemy reaches, named as in postgresql://me@host/shop#customers."""

import json
import re
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from typing import Any
from uuid import UUID

import pyarrow as pa

from winnable.errors import SECRET_SETTING, InputError, missing_extra, quoted
from winnable.io.cells import any_as_text, column_of, is_uuid, whole
from winnable.io.layout import checked_names
from winnable.io.part import Part
from winnable.progress import task

# The # that ends the URL comes after any password, and a query may hold @ or # of its own.
_ADDRESS = re.compile(r"(?s)(?P<url>[A-Za-z][\w+]+://(?:[^:/]*:(?!\d+/)[^@]*@)?[^#]*)#?(?P<subject>.*)")
_QUERY = re.compile(r"(?i)\(|--|/\*|(?:select|with|values)[\s(*]")
_EXAMPLE = "postgresql://user@host/database#table"
_DRIVERS = {"psycopg": '"psycopg[binary]"', "psycopg2": "psycopg2-binary", "mysqldb": "mysqlclient"}
# Rows travel as Python objects, which are ten times the size of Arrow's cells.
_BATCH_CELLS = 2**17


def is_url(place: object) -> bool:
    return isinstance(place, str) and bool(_ADDRESS.fullmatch(place))


@dataclass(frozen=True)
class DatabaseTable:
    """`subject` is a table's name or a query. As text, the address has no password, and so may be shown or run."""

    url: Any = field(repr=False)
    subject: str
    replace: bool = False

    @classmethod
    def at(cls, address: str, *, replace: bool = False) -> "DatabaseTable":
        try:
            import sqlalchemy
        except ImportError:
            raise missing_extra("A database", "databases") from None
        url, subject = _ADDRESS.findall(address)[0]
        try:
            parsed = sqlalchemy.make_url(url)
        except (sqlalchemy.exc.ArgumentError, ValueError):
            parsed = None
        # After a bare @, the rest of a password would be taken for the host or the table, and be shown.
        if parsed is None or re.search("://[^:/]*:[^@]*@[^=]*@", url if _QUERY.match(subject.strip()) else address):
            raise InputError(f"The database's URL is not of the form {_EXAMPLE}. In a password, write @ as %40.")
        return cls(parsed, subject.strip(), replace)

    def __str__(self) -> str:
        return f"{self.database}#{self.subject}"

    @property
    def database(self) -> str:
        url = self.url
        plain = {key: value for key, value in url.query.items() if not re.search(SECRET_SETTING, key)}
        return str(url.create(url.drivername, url.username, None, url.host, url.port, url.database, plain))

    @property
    def is_query(self) -> bool:
        return bool(_QUERY.match(self.subject))

    @property
    def _is_missing_file(self) -> bool:
        is_file = self.url.get_backend_name() == "sqlite" and "uri" not in self.url.query
        return is_file and not Path(self.url.database or "").is_file()

    @property
    def _schema_and_name(self) -> tuple[str | None, str]:
        schema, _, name = self.subject.rpartition(".")
        return schema or None, name

    def check_writable(self) -> None:
        """Refuse, before the work starts, a database that cannot be reached and a table that must not be replaced."""
        if self.is_query or not self.subject:
            raise InputError(f"Name the table to write after a #, as in {self.database}#scores.")
        if self._is_missing_file and self.url.database in (None, "", ":memory:"):
            raise InputError(f"{self.database} names no file, so the table would be lost. Use sqlite:///NAME.db.")
        if not self._is_missing_file:
            with self._transaction("write") as connection:
                self._columns_to_replace(connection)

    def read(self) -> Generator[pa.Table, None, None]:
        """The rows in batches, after one batch of none. The transaction is never committed."""
        import sqlalchemy

        if self._is_missing_file:
            raise InputError(
                f"There is no database {self.database}. A full path has four slashes: sqlite:////data/a.db."
            )
        with self._transaction("read") as connection:
            query, (schema, name) = self.subject, self._schema_and_name
            if not self.is_query:
                inspector = sqlalchemy.inspect(connection)
                if not (name and inspector.has_table(name, schema)):
                    known = inspector.get_table_names(schema) + inspector.get_view_names(schema)
                    raise InputError(
                        f"{self.database} has {f'no table {self.subject!r}' if name else 'to be followed by a table'}. "
                        f"After a #, put a SELECT query or a table's name. It has {quoted(sorted(known)) or 'none'}."
                    )
                table = sqlalchemy.table(name, schema=schema)
                statement = sqlalchemy.select(sqlalchemy.text("*")).select_from(table)
            connection = connection.execution_options(stream_results=True, no_parameters=self.is_query)
            with connection.exec_driver_sql(query) if self.is_query else connection.execute(statement) as result:
                names = checked_names(list(result.keys()), str(self))
                yield pa.table({name: pa.nulls(0) for name in names})
                for rows in result.partitions(max(1, _BATCH_CELLS // len(names))):
                    yield pa.table(list(map(_column, zip(*rows, strict=True))), names)

    def write(self, tables: Iterator[pa.Table]) -> int:
        """All the rows in one transaction. A table that is replaced by one with the same columns is only emptied."""
        import sqlalchemy

        first, n_rows, (schema, name) = next(tables), 0, self._schema_and_name
        with self._transaction("write") as connection:
            dialect = connection.dialect
            if long := [name for name in first.column_names if len(name.encode()) > dialect.max_identifier_length]:
                raise InputError(f"{self.database} would cut short the names {quoted(long)}. Give them shorter ones.")
            kinds = {column.name: _sql_type(column.type, dialect) for column in first.schema}
            columns = [
                sqlalchemy.Column(column, sqlalchemy.Text() if kind is None else kind) for column, kind in kinds.items()
            ]
            table = sqlalchemy.Table(name, sqlalchemy.MetaData(), *columns, schema=schema)
            existing = self._columns_to_replace(connection)
            if existing == {column.name: column.type.compile(dialect) for column in columns}:
                connection.execute(table.delete())
            else:
                if existing is not None and dialect.name in ("mysql", "mariadb", "oracle"):
                    raise InputError(f"{self} has other columns, and dropping it could not be undone. Drop it first.")
                table.drop(connection, checkfirst=True)
                table.create(connection)
            for batch in chain([first], tables):
                cells = {own: whole(batch[own]) for own in kinds}
                rows = pa.table({own: any_as_text(cells[own]) if kinds[own] is None else cells[own] for own in kinds})
                for piece in rows.to_batches(max(1, _BATCH_CELLS // len(kinds))):
                    connection.execute(table.insert(), piece.to_pylist())
                n_rows += len(batch)
            connection.commit()
        return n_rows

    def _columns_to_replace(self, connection: Any) -> dict[str, str] | None:
        """The type of each column of the table, if it exists."""
        import sqlalchemy

        inspector, (schema, name) = sqlalchemy.inspect(connection), self._schema_and_name
        if not inspector.has_table(name, schema):
            return None
        if not self.replace:
            raise InputError(f"The table {self} exists already. Name another, or add --replace to lose its rows.")
        kinds = {column["name"]: column["type"] for column in inspector.get_columns(name, schema)}
        known = {own: kind for own, kind in kinds.items() if not isinstance(kind, sqlalchemy.types.NullType)}
        return dict.fromkeys(kinds, "") | {own: kind.compile(connection.dialect) for own, kind in known.items()}

    @contextmanager
    def _transaction(self, action: str) -> Iterator[Any]:
        """A connection whose work is undone unless it is committed. Errors are told without their cause's text."""
        import sqlalchemy

        try:
            engine = sqlalchemy.create_engine(self.url, poolclass=sqlalchemy.NullPool)
        except sqlalchemy.exc.NoSuchModuleError:
            raise InputError(
                f"SQLAlchemy knows no database called {self.url.drivername!r}. Start the URL with a name such as "
                "postgresql, mysql or sqlite, or install that database's dialect. To read a file, download it first."
            ) from None
        except ImportError:
            driver = _DRIVERS.get(self.url.get_driver_name(), self.url.get_driver_name())
            raise InputError(
                f"The driver for {self.database} is missing. Install it with: pip install {driver}"
            ) from None
        except (sqlalchemy.exc.ArgumentError, ValueError, TypeError) as error:
            raise InputError(f"Cannot use {self.database} ({self._reason(error)}). Correct the URL.") from None
        connection = None
        try:
            with engine.connect() as connection:
                if engine.name == "sqlite":
                    # Python's driver would otherwise commit CREATE and DROP at once.
                    connection.exec_driver_sql("BEGIN")
                yield connection
        except (sqlalchemy.exc.SQLAlchemyError, engine.dialect.loaded_dbapi.Error) as error:
            safe = " No table was left half written." * (action == "write")
            if connection is None:
                fault, remedy = f"Cannot connect to {self.database}", "Check the URL, the password and the server."
            elif getattr(error, "connection_invalidated", False):
                fault, remedy = f"The connection to {self.database} was lost", "Run the command again."
            else:
                fault, remedy = f"Cannot {action} {self}", "Correct that, or ask the database's owner."
            raise InputError(f"{fault} ({self._reason(error)}).{safe} {remedy}") from None

    def _reason(self, error: BaseException) -> str:
        """The driver's own words, which may quote what it was given."""
        reason = str(getattr(error, "orig", None) or error).strip() or type(error).__name__
        settings = self.url.normalized_query.items()
        secrets = [value for key, values in settings if re.search(SECRET_SETTING, key) for value in values]
        for secret in filter(None, [self.url.password, *secrets]):
            reason = reason.replace(secret, "***")
        return reason.splitlines()[0].rstrip(".:")


class DatabasePart(Part):
    """The rows are fetched at once, so that no transaction stays open while a model is fitted."""

    def __init__(self, address: str, scratch: Path) -> None:
        table = DatabaseTable.at(address)
        super().__init__("the query" if table.is_query else table.subject, scratch)
        self._batches = table.read()
        with closing(self._batches), task(f"Fetching {self.name}"):
            self.names = next(self._batches).column_names
            _ = self.n_rows

    def parse(self) -> Iterator[pa.Table]:
        return self._batches


def _column(cells: Sequence[Any]) -> pa.Array:
    """A driver's values in Arrow. SQLite lets one column hold several types."""
    types = set(map(type, cells)) - {type(None)}
    if types & {dict, list}:
        return pa.array([None if cell is None else json.dumps(cell, ensure_ascii=False, default=str) for cell in cells])
    if types == {UUID}:
        return pa.array([cell and cell.bytes for cell in cells], pa.uuid())
    if len(types) > 1:
        return column_of(list(cells))
    try:
        column = pa.array(cells, from_pandas=True)
    except (pa.ArrowException, OverflowError, TypeError):
        return pa.array([None if cell is None else str(cell) for cell in cells])
    return column.cast(pa.timestamp("us", "UTC")) if getattr(column.type, "tz", None) else column


def _sql_type(kind: pa.DataType, dialect: Any) -> Any:
    """The type that holds a column without loss, or None where that is text."""
    from sqlalchemy import types

    is_sqlite = dialect.name == "sqlite"
    if pa.types.is_decimal(kind) or kind == pa.uint64():
        return None if is_sqlite and getattr(kind, "precision", 20) > 15 else types.Numeric(asdecimal=False)
    if pa.types.is_timestamp(kind):
        return types.DateTime(timezone=kind.tz is not None)
    choices = {
        types.Boolean: pa.types.is_boolean(kind),
        types.BigInteger: pa.types.is_integer(kind),
        types.Double: pa.types.is_floating(kind),
        types.Date: pa.types.is_date(kind),
        types.Time: pa.types.is_time(kind),
        types.LargeBinary: pa.types.is_binary(kind),
        types.Interval: pa.types.is_duration(kind) and dialect.name == "postgresql",
        types.Uuid: is_uuid(kind) and dialect.supports_native_uuid,
    }
    return next((choice() for choice, fits in choices.items() if fits), None)
