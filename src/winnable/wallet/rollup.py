"""A purchase log as one row a customer: recency, frequency and monetary value (RFM) as of a day.

The reader's typed batches go to a scratch file, in buckets that each hold all the lines of some customers. DuckDB sums
one bucket at a time, within a fixed memory limit.
"""

import datetime as dt
import glob
import math
import os
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Self

import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from winnable import progress
from winnable.arrays import Array
from winnable.data.frames import as_frame, require_columns
from winnable.errors import InputError, counted, quoted, warn
from winnable.io import Destination, ReadOptions, TableSource, Written, check_output, open_table, write_table
from winnable.limits import MAX_GROUPS

# Each period's part of a column name, as SQL of the day. Names sort in the order of time.
_PERIODS = {
    "month": "strftime(day, '%Y_%m')",
    "quarter": "year(day) || '_q' || quarter(day)",
    "year": "year(day)::VARCHAR",
}
_NO_PRODUCT = "(blank)"
_DATABASE: dict[str, Any] = {
    # With the reader and the interpreter, this stays under 1 GiB. Each thread needs its own share of it.
    "memory_limit": "400MB",
    "threads": 2,
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
}
# A float holds 15 decimal digits faithfully. Amounts are summed as decimals, so that a full refund leaves exactly 0.
_FLOAT_DIGITS = 15
# DuckDB's quick decimals have 18 digits, and the finest currencies need 4 of them after the mark.
_DECIMAL_DIGITS, _FEWEST_DECIMALS = 18, 4
_BATCH_CELLS = 2**20
# A bucket's sums fit in DuckDB's memory. Lines are sorted into buckets in runs, so that each is read in large pieces.
_BUCKET_LINES, _RUN_LINES = 1_500_000, 1_000_000
_LINE = pa.schema(
    {"customer": pa.string(), "day": pa.date32(), "amount": pa.float64(), "product": pa.string(), "bucket": pa.int32()}
)
# One bucket's customers. `parts` lists their spend by period or product. Through text, a decimal is the nearest float.
_BUYERS = """
WITH own AS NOT MATERIALIZED (FROM lines WHERE bucket = {bucket}),
days AS (
    SELECT customer, sum(amount) AS amount, CASE WHEN max(amount) > 0 THEN day END AS bought
    FROM own GROUP BY customer, day
),
cells AS (
    SELECT customer, code::SMALLINT AS code, sum(amount)::VARCHAR::DOUBLE AS spend
    FROM own JOIN codes USING (part) GROUP BY ALL
)
FROM (
    SELECT customer, sum(amount) AS spend, count(bought) AS purchases, min(bought) AS first, max(bought) AS last
    FROM days GROUP BY customer
)
LEFT JOIN (SELECT customer, list(struct_pack(code, spend)) AS parts FROM cells GROUP BY customer) USING (customer)
"""


@dataclass(frozen=True)
class RollupSettings:
    """The columns of the log, and how to sum it. `rollup` documents each."""

    customer: str
    date: str
    amount: str
    as_of: str | dt.date | None = None
    by: str | None = None
    join_on: str | None = None


def rollup(
    log: Any,
    *,
    customer: str,
    date: str,
    amount: str,
    as_of: str | dt.date | None = None,
    by: str | None = None,
    join: Any = None,
    join_on: str | None = None,
    encoding: str | None = None,
    delimiter: str | None = None,
    decimal: str | None = None,
    date_order: str | None = None,
    sheet: str | int | None = None,
    header_row: int | None = None,
) -> pd.DataFrame:
    """Sum a purchase log to one row a customer: spend, purchases, recency and tenure.

    Parameters
    ----------
    log : data frame or path
        One line for each purchase, item or refund. A file may be far larger than memory.
    customer, date, amount : str
        The log's columns. A negative amount is a refund, and is netted against the customer's spend.
    as_of : str or date, optional
        Only lines before this day count, so features for a campaign that starts on it cannot leak its outcome.
        Text is written as "2025-07-01". The default is the day after the last line.
    by : str, optional
        "month", "quarter", "year", or a column such as the product line. Adds a column of spend for each.
    join : data frame or path, optional
        A table with one row a customer. The result then has its rows, order and columns, so it includes the
        customers who bought nothing.
    join_on : str, optional
        The customer's column in `join`, if it has another name than in the log.
    encoding, delimiter, decimal, date_order, sheet, header_row : optional
        How to read the log, as for `read_table`. They are needed only when a message asks for one.

    Returns
    -------
    pandas.DataFrame
        The customer's column, `spend`, `purchases` (the days on which the customer bought), `days_since_last`,
        `tenure_days` (since the first purchase), and with `by` the columns `spend_<period or label>`. The two
        counts of days are missing for a customer with no purchase. `attrs["as_of"]` is the day that was used.
    """
    settings = RollupSettings(customer, date, amount, as_of, by, join_on)
    options = ReadOptions(
        encoding=encoding,
        delimiter=delimiter,
        decimal=decimal,
        date_order=date_order,
        sheet=sheet,
        header_row=header_row,
    )
    log, join = (
        table if table is None or isinstance(table, str | os.PathLike) else as_frame(table) for table in (log, join)
    )
    with ExitStack() as stack:
        lines = _open(log, "the log", [customer, date, amount, by], options, stack)
        customers = None
        if join is not None:
            customers = _open(join, "the customers", [join_on or customer], ReadOptions(encoding=encoding), stack)
        summed = stack.enter_context(Rollup(lines, settings, customers))
        result = pd.concat(summed.frames(), ignore_index=True)
        if customers is not None:
            own = join if isinstance(join, pd.DataFrame) else customers.read(ids=[summed.customer])
            if taken := [name for name in summed.columns if name in own]:
                raise InputError(f"join already has a column {quoted(taken)}. Rename or drop it.")
            result = pd.concat([own, result[summed.columns].set_axis(own.index)], axis="columns")
        elif isinstance(log, pd.DataFrame):
            # The ids get the log's own type back, so that the result merges with the user's other frames.
            ids = pd.Series(log[summed.customer].dropna().unique().tolist())
            result[summed.customer] = result[summed.customer].astype(str).astype(ids.dtype)
        for note in lines.notes:
            warn(note)
    result.attrs["as_of"] = summed.as_of.isoformat()
    return result


def _open(table: Any, name: str, wanted: list[str | None], options: ReadOptions, stack: ExitStack) -> TableSource:
    """A frame is read as a file is, so that the same values give the same sums."""
    if isinstance(table, pd.DataFrame):
        names = [name for name in dict.fromkeys(wanted) if name and (name in table or name.lower() not in _PERIODS)]
        require_columns(table.columns, names, name)
        path = Path(stack.enter_context(TemporaryDirectory(prefix="winnable-")), "frame.parquet")
        write_table(path, [(table[names], {})])
        table = path.rename(path.with_name(name))
    return stack.enter_context(open_table(table, options))


class Rollup:
    """A summed log, held on disk while its `with` block lasts. `customer` and `columns` name the result's columns."""

    def __init__(self, log: TableSource, settings: RollupSettings, customers: TableSource | None = None) -> None:
        if settings.join_on is not None and customers is None:
            raise InputError("[[join_on=|--join-on]] names a column of [[join=|--join]]. Give that table too.")
        as_of = None if settings.as_of is None else _parse_day(settings.as_of)
        self._log, self._customers = log, customers
        self._settings, self._period = _resolve(log, settings)
        self.customer = self._settings.customer
        if customers is not None:
            purpose = f"the customers in {customers.name} (name another with [[join_on=|--join-on]])"
            self.customer = customers.resolve(settings.join_on or self.customer, purpose)
        with ExitStack() as stack:
            self._scratch = Path(stack.enter_context(TemporaryDirectory(prefix="winnable-")))
            self._db = stack.enter_context(duckdb.connect(self._scratch / "sums.duckdb", config=_DATABASE))
            self._db.execute("SET enable_progress_bar = false")
            try:
                self._n_buckets = math.ceil(log.n_rows / _BUCKET_LINES)
                self._stage("log", _LINE, _in_buckets(self._lines()))
                with progress.task("Adding up"):
                    self._cut_off(as_of)
                    self._parts = self._find_parts()
                    self._sum()
            except duckdb.OutOfMemoryException as error:
                raise InputError(f"The sums do not fit ({str(error).splitlines()[0]}). Split the log.") from error
            except duckdb.IOException as error:
                raise InputError(
                    f"The sums need more room in {self._scratch.parent}. Free some, or set TMPDIR to another folder."
                ) from error
            self._close = stack.pop_all().close
        self.columns = ["spend", "purchases", "days_since_last", "tenure_days", *(f"spend_{p}" for p in self._parts)]
        if customers is None and self.customer in self.columns:
            raise InputError(f"The result needs the name {self.customer!r}. Rename the customer's column.")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._close()

    def frames(self) -> Iterator[pd.DataFrame]:
        """The customers and their sums, in batches."""
        step = max(1, _BATCH_CELLS // len(self.columns))
        return (self._frame(start, min(start + step, self.n_rows)) for start in range(0, self.n_rows, step))

    def write(self, path: Destination, verbatim: bool = False) -> Written:
        """Write the sums. A joined table's own cells are written as they were typed."""
        check_output(path, self._customers, self.columns)
        if self._customers is None:
            return write_table(path, ((frame, {}) for frame in self.frames()), verbatim)

        def extended(table: TableSource, start: int = 0) -> Iterator[Any]:
            for rows, _ in table.batches([]):
                yield rows, self._frame(start, start + len(rows))[self.columns]
                start += len(rows)

        return write_table(path, extended(self._customers), verbatim)

    def _stage(self, name: str, schema: pa.Schema, tables: Iterable[pa.Table]) -> None:
        """Make batches a view in the database."""
        path = self._scratch / f"{name}.parquet"
        with pq.ParquetWriter(path, schema) as writer:
            for table in tables:
                writer.write_table(table)
        self._db.read_parquet(glob.escape(str(path)), hive_partitioning=False).create_view(name)

    def _lines(self) -> Iterator[pa.Table]:
        """The lines that have a customer, a day and an amount."""
        log, names = self._log, self._settings
        frames = log.frames(
            [names.date], ids=[names.customer], numbers=[names.amount], labels=[names.by] if names.by else []
        )
        n_missing = Counter[str]()
        with progress.task(f"Reading {log.name}", log.n_rows) as advance:
            for frame in frames:
                self._ids_are_numbers = pd.api.types.is_integer_dtype(frame[names.customer])
                needed = {
                    names.customer: _ids(frame[names.customer]),
                    names.date: _days(frame[names.date]),
                    names.amount: _amounts(frame[names.amount]),
                }
                n_missing.update({name: column.null_count for name, column in needed.items()})
                products = _text(frame[names.by]) if names.by else pa.nulls(len(frame), pa.string())
                buckets = _hashes(frame[names.customer], needed[names.customer]) % self._n_buckets
                columns = [*needed.values(), products.fill_null(_NO_PRODUCT), buckets.astype(np.int32)]
                yield pa.table(columns, schema=_LINE).drop_null()
                advance(len(frame))
        for name, count in (+n_missing).items():
            warn(f"Left out {counted(count, 'line')} of {log.n_rows:,} with a blank {name!r}.")

    def _cut_off(self, as_of: dt.date | None) -> None:
        """Make the view `lines`. All else reads it, so nothing on or after the day can reach the result."""
        first, last = self._row("SELECT min(day), max(day) FROM log")
        if first is None:
            raise InputError(f"No line of {self._log.name} has a customer, a date and an amount. Check those columns.")
        if as_of is None and last == dt.date.max:
            raise InputError(f"Column {self._settings.date!r} has the day {last}. Give [[as_of=|--as-of]].")
        self.as_of: dt.date = as_of or last + dt.timedelta(days=1)
        if self.as_of <= first:
            raise InputError(
                f"No line is before {self.as_of}: the log runs from {first} to {last}. Give a later [[as_of=|--as-of]]."
            )
        before = f"FROM log WHERE day < DATE '{self.as_of}'"
        self.n_lines, largest = self._row(f"SELECT count(*), max(abs(amount)) {before}")
        self.first_day: dt.date = first
        digits = len(str(math.floor(largest)))
        money = f"DECIMAL({_DECIMAL_DIGITS}, {max(_FEWEST_DECIMALS, _FLOAT_DIGITS - digits)})"
        part = _PERIODS[self._period] if self._period else "product"
        self._db.execute(
            f"CREATE VIEW lines AS SELECT bucket, customer, day, amount::{money} AS amount, {part} AS part {before}"
        )

    def _find_parts(self) -> list[str]:
        """The periods or product lines that get a column, in order."""
        if not (by := self._period or self._settings.by):
            return []
        query = f"SELECT DISTINCT part FROM lines ORDER BY TRY_CAST(part AS DOUBLE), part LIMIT {MAX_GROUPS + 1}"
        parts = [part for (part,) in self._db.execute(query).fetchall()]
        if len(parts) > MAX_GROUPS:
            raise InputError(
                f"Spend by {by!r} would take more than the limit of {MAX_GROUPS:,} columns. Give [[by=|--by]] a "
                "broader grouping, such as the product line or the quarter."
            )
        return parts

    def _sum(self) -> None:
        """Make the table `totals`, whose rows are the result's, in order."""
        self._db.register(
            "codes", pa.table({"part": pa.array(self._parts, pa.string()), "code": range(len(self._parts))})
        )
        for bucket in range(self._n_buckets):
            into = "INSERT INTO buyers" if bucket else "CREATE TABLE buyers AS"
            self._db.execute(f"{into} {_BUYERS.format(bucket=bucket)}")
        if self._customers is None:
            order = "customer::BIGINT" if self._ids_are_numbers else "customer"
            self._db.execute(f"CREATE TABLE totals AS FROM buyers ORDER BY {order}")
        else:
            schema = pa.schema({"position": pa.int64(), "customer": pa.string()})
            self._stage("customers", schema, self._listed(self._customers))
            self._check_join(self._customers.name)
            self._db.execute("CREATE TABLE joined AS FROM customers LEFT JOIN buyers USING (customer)")
            self._db.execute("CREATE TABLE totals AS FROM joined ORDER BY position")
        self.n_rows, self.n_buyers, self.spend, n_negative = self._row(
            "SELECT count(*), count_if(purchases > 0), sum(spend), count_if(spend < 0) FROM totals"
        )
        if n_negative:
            warn(f"Refunds exceed purchases for {counted(n_negative, 'customer')}, whose spend is therefore negative.")

    def _listed(self, table: TableSource, start: int = 0) -> Iterator[pa.Table]:
        for frame in table.frames([], ids=[self.customer]):
            yield pa.table({"position": np.arange(start, start + len(frame)), "customer": _ids(frame[self.customer])})
            start += len(frame)

    def _check_join(self, name: str) -> None:
        """Refuse a table on which spend would be counted twice, or buyers would pass for non-buyers."""
        if n_blank := self._row("SELECT count(*) - count(customer) FROM customers")[0]:
            raise InputError(f"{self.customer!r} is blank in {counted(n_blank)} of {name}. Fill in or remove those.")
        if repeated := self._row(
            "SELECT min(customer) FROM (FROM customers SELECT customer GROUP BY 1 HAVING count(*) > 1)"
        )[0]:
            raise InputError(f"Customer {repeated!r} has several rows in {name}. Keep one row a customer.")
        self._db.execute("CREATE VIEW unlisted AS FROM buyers ANTI JOIN customers USING (customer)")
        n_unlisted, spend, example = self._row("SELECT count(*), sum(spend), min(customer) FROM unlisted")
        if not n_unlisted:
            return
        if alike := self._row(
            """
            SELECT unlisted.customer, idle.customer
            FROM unlisted JOIN (FROM customers ANTI JOIN buyers USING (customer)) AS idle
            ON lower(ltrim(unlisted.customer, '0')) = lower(ltrim(idle.customer, '0'))
            ORDER BY ALL LIMIT 1
            """
        ):
            raise InputError(
                f"{self._log.name} has customer {alike[0]!r} where {name} has {alike[1]!r}. Write the ids alike in "
                "both. A spreadsheet drops leading zeros unless the column is formatted as text."
            )
        if n_unlisted == self._row("SELECT count(*) FROM buyers")[0]:
            raise InputError(
                f"No customer of {self._log.name}, such as {example!r}, is in column {self.customer!r} of {name}. "
                "Name the column that holds the same ids with [[join_on=|--join-on]]."
            )
        warn(f"Left out {counted(n_unlisted, 'customer')} not in {name}, such as {example!r}, who spent {spend:,.2f}.")

    def _frame(self, start: int, stop: int) -> pd.DataFrame:
        day = f"DATE '{self.as_of}'"
        found = self._db.sql(
            f"SELECT customer, coalesce(spend, 0)::VARCHAR::DOUBLE, coalesce(purchases, 0), {day} - last, "
            f"{day} - first, parts FROM totals WHERE rowid >= {start} AND rowid < {stop} ORDER BY rowid"
        ).to_arrow_table()
        totals, parts = found.drop_columns("parts"), found["parts"].combine_chunks()
        frame = totals.rename_columns([self.customer, *self.columns[:4]]).to_pandas()
        frame = frame.astype({"days_since_last": float, "tenure_days": float})
        if self._ids_are_numbers and self._customers is None:
            frame[self.customer] = totals[0].cast(pa.int64()).to_numpy()
        if not self._parts:
            return frame
        code, spend = parts.flatten().flatten()
        wide = np.zeros((stop - start, len(self._parts)))
        wide[np.repeat(np.arange(stop - start), parts.value_lengths().fill_null(0)), code.to_numpy()] = spend.to_numpy()
        return pd.concat([frame, pd.DataFrame(wide, columns=self.columns[4:])], axis="columns")

    def _row(self, query: str) -> Any:
        return next(iter(self._db.execute(query).fetchall()), None)


def _resolve(log: TableSource, settings: RollupSettings) -> tuple[RollupSettings, str | None]:
    """The settings in the log's own spellings, and the period if `by` names one. The log's own column comes first."""
    names = {role: log.resolve(getattr(settings, role), f"the {role}") for role in ("customer", "date", "amount")}
    period, by = None, settings.by
    if by is not None and by.lower() in _PERIODS and (by not in log.columns or by == names["date"]):
        period, by = by.lower(), None
    elif by is not None:
        by = log.resolve(by, "[[by=|--by]], which takes a column, month, quarter or year")
    if len({*names.values(), by}) < 4:
        raise InputError("The customer, the date, the amount and [[by=|--by]] each need a column of their own.")
    return replace(settings, **names, by=by), period


def _in_buckets(tables: Iterable[pa.Table]) -> Iterator[pa.Table]:
    """The same lines in tables of one bucket each. Parquet then lets DuckDB skip the other buckets unread."""
    tables = iter(tables)
    for first in tables:
        run = [first]
        while sum(map(len, run)) < _RUN_LINES and (table := next(tables, None)) is not None:
            run.append(table)
        lines = pa.concat_tables(run).combine_chunks()
        buckets = lines["bucket"].to_numpy()
        order = np.argsort(buckets, kind="stable")
        for rows in np.split(order, np.flatnonzero(np.diff(buckets[order])) + 1):
            yield lines.take(rows)


def _hashes(column: pd.Series, ids: pa.Array) -> Array:
    if pd.api.types.is_integer_dtype(column):
        return pd.util.hash_array(column.to_numpy())
    return pd.util.hash_array(ids.fill_null("").to_numpy(zero_copy_only=False), categorize=False)


def _parse_day(day: Any) -> dt.date:
    try:
        return dt.datetime.fromisoformat(str(day).strip()).date()
    except ValueError:
        raise InputError(
            f"[[as_of|--as-of]] is {day!r}. Write the day as year-month-day, such as 2025-07-01."
        ) from None


def _text(column: pd.Series) -> pa.Array:
    return pa.array(column).cast(pa.string())


def _ids(column: pd.Series) -> pa.Array:
    """Ids as text. Programs write 17.0 for 17 in a column that has blanks."""
    text = _text(column)
    return text if pd.api.types.is_integer_dtype(column) else pc.replace_substring_regex(text, r"^(\d+)\.0$", r"\1")


def _days(column: pd.Series) -> pa.Array:
    days = column
    if pd.api.types.is_float_dtype(column):
        # Warehouses write a day as the number 20250701.
        keys = column.where(column.between(1900_01_01, 9999_12_31) & (column % 1 == 0))
        days = pd.to_datetime({"year": keys // 10_000, "month": keys // 100 % 100, "day": keys % 100}, errors="coerce")
    unread = column[days.isna()] if pd.api.types.is_datetime64_dtype(days) else column
    if examples := unread.dropna().head(1).tolist():
        raise InputError(
            f"Column {column.name!r} has {quoted(examples)}, which is not a date. Write dates as 2025-07-01, or give "
            "[[date=|--date]] another column."
        )
    return pa.array(days.to_numpy("datetime64[D]"), pa.date32(), from_pandas=True)


def _amounts(column: pd.Series) -> pa.Array:
    amounts = pa.array(column, from_pandas=True)
    # Through text, a single-precision 12.99 stays 12.99.
    amounts = (amounts.cast(pa.string()) if amounts.type == pa.float32() else amounts).cast(pa.float64())
    if (largest := pc.max(pc.abs(amounts)).as_py() or 0) >= 10 ** (_DECIMAL_DIGITS - _FEWEST_DECIMALS):
        raise InputError(f"Column {column.name!r} has {largest:g}, which is too large for an amount. Correct it.")
    return amounts
