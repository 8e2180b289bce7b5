"""`winnable score`."""

from typing import Annotated

from winnable.cli import terminal
from winnable.cli.options import (
    Data,
    ModelFile,
    OutTable,
    Reading,
    Replace,
    Scheduler,
    Trust,
    Verbatim,
    backend_at,
    destination,
    flag,
)
from winnable.errors import counted, quoted, warn


def score(
    *,
    model: ModelFile,
    data: Data,
    out: OutTable,
    replace: Replace = False,
    explain: Annotated[bool, flag("--explain", "Add each feature's contribution to each row's uplift.")] = False,
    intervals: Annotated[bool, flag("--intervals", "Add the ends of a 95% interval for each row's uplift.")] = False,
    verbatim: Verbatim = False,
    trust: Trust = None,
    scheduler: Scheduler = None,
    reading: Reading,
) -> None:
    """Add a model's uplift or wallets to a table, keeping its rows, order and columns."""
    with terminal.loading():
        from winnable import load
        from winnable.workflows.scoring import score_table

        fitted, place = load(model, trusted=trust or ()), destination(out, replace)
    with backend_at(scheduler) as backend, reading.open(data) as table:
        written, added = score_table(fitted, table, place, verbatim, backend, explain, intervals)
    for note in written.notes:
        warn(note)
    terminal.deliver(f"Added {quoted(added)} to {counted(written.n_rows)}.", [written.path])
