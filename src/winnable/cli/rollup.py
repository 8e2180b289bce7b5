"""`winnable rollup`."""

from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import typer

from winnable.cli import terminal
from winnable.cli.options import OutTable, Reading, Replace, Verbatim, destination, option
from winnable.errors import InputError, counted, quoted, warn


@dataclass(frozen=True)
class Columns:
    customer: Annotated[str, option("COL", "The customer's id.")]
    date: Annotated[str, option("COL", "The day of each purchase.")]
    amount: Annotated[str, option("COL", "What was paid. A refund is negative.")]
    as_of: Annotated[str | None, option("DATE", "Count only the lines before this day, such as 2025-07-01.")] = None
    by: Annotated[str | None, option("COL|PERIOD", "Add spend by month, quarter, year, or a column's labels.")] = None
    join_on: Annotated[str | None, option("COL", "The id in the --join table, if it has another name there.")] = None


def rollup(
    *,
    log: Annotated[str, typer.Argument(metavar="LOG", help="A table with a line for each purchase, item or refund.")],
    columns: Columns,
    join: Annotated[str | None, option("TABLE", "Add the sums to this table of customers, non-buyers too.")] = None,
    join_sheet: Annotated[str | None, option("NAME", "The sheet of the --join workbook.")] = None,
    out: OutTable,
    replace: Replace = False,
    verbatim: Verbatim = False,
    reading: Reading,
) -> None:
    """Sum a purchase log to one row a customer: spend, purchases, recency and tenure."""
    from winnable.wallet.rollup import Rollup, RollupSettings

    place = destination(out, replace)
    if join_sheet is not None and join is None:
        raise InputError("--join-sheet names a sheet of --join. Give that workbook too.")
    joined = nullcontext() if join is None else Reading(encoding=reading.encoding, sheet=join_sheet).open(join)
    with reading.open(log) as lines, joined as customers:
        if _holds_log(place, log, lines.files):
            raise InputError(f"{place} holds the log, whose lines would be lost. Give --out another name.")
        with Rollup(lines, RollupSettings(**vars(columns)), customers) as summed:
            written = summed.write(place, verbatim)
    for note in written.notes:
        warn(note)
    idle = summed.n_rows - summed.n_buyers
    terminal.deliver(
        f"Summed {counted(summed.n_lines, 'line')} from {summed.first_day}, as of {summed.as_of}. "
        f"{counted(summed.n_rows, 'customer')} spent {summed.spend:,.2f}"
        f"{f', and {idle:,} of them bought nothing' if idle else ''}.\nThe sums are in {quoted(summed.columns)}.",
        [written.path],
    )


def _holds_log(place: object, log: str, files: list[Path]) -> bool:
    from winnable.io.database import DatabaseTable, is_url

    if isinstance(place, Path):
        return place.exists() and any(map(place.samefile, files))
    return is_url(log) and str(place) == str(DatabaseTable.at(log))
