"""`winnable export`."""

import sys
from typing import Annotated

from winnable.cli.options import ModelFile, Trust, flag, option, split_names


def export(
    *,
    model: ModelFile,
    sql: Annotated[str, option("DIALECT", "duckdb, postgres, spark, bigquery or snowflake.")],
    table: Annotated[str, option("NAME", "The table to score, such as crm.customers.")],
    absent: Annotated[list[str] | None, option("A,B", "For a wallet: columns of spend that the table lacks.")] = None,
    intervals: Annotated[bool, flag("--intervals", "Add the ends of a 95% interval for each row's uplift.")] = False,
    trust: Trust = None,
) -> None:
    """Print a query that scores a table where it lives. Nothing else goes to standard output."""
    from winnable import load, to_sql

    query = to_sql(load(model, trusted=trust or ()), table, sql, absent=split_names(absent), intervals=intervals)
    # Labels in the query must match the table's, whatever the terminal's encoding and line ends.
    if hasattr(sys.stdout, "reconfigure"):
        sys.stdout.reconfigure(encoding="utf-8", newline="\n")
    print(query, flush=True)
