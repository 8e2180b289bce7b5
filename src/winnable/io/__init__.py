"""The one reader and the one writer of files.

    with open_table("campaign.csv", ReadOptions(decimal=",")) as table:
        arm = table.resolve("Segment", "the treatment")     # the file's own spelling of a name
        table.columns, table.n_rows, table.facts()           # facts never raise: they find id columns
        frame = table.read(["age", arm, "visit"], labels=[arm], ids=["school"], numbers=["propensity"])

        check_output("scores.xlsx", table, added=["uplift"])  # refuse before the work starts
        scored = ((rows, {"uplift": model.predict(typed)}) for rows, typed in table.batches(schema=schema))
        written = write_table("scores.xlsx", scored, verbatim=False)
        table.notes, written.notes                           # plain sentences to show the user

`read` gives one frame, `frames` gives it in batches, and `batches` pairs each batch with its rows as typed. All
take the same arguments, and give every column that any of the arguments names, under the name that was asked for:

- `columns` are numbers, dates or categories, as the whole column shows. Yes and No are categories.
- `labels` (an arm) are always categories of text: NA is a label, 007 is not 7, and letter case is set aside.
- `ids` (a unit) are labels in which letter case counts.
- `numbers` (a score, a weight, a spend) must be numbers. Yes and No count as 1 and 0.
- `schema` reads a model's features, as the kinds and in the spellings that the model knows.

Messages name each field of `ReadOptions` by its option: --encoding, --decimal, --date-order, --sheet, --delimiter,
--header-row and --categories A,B. A command that reads a file should offer them all.
"""

from winnable.io.census import ColumnFacts
from winnable.io.part import ReadOptions
from winnable.io.source import Rows, TableSource, open_table, read_table
from winnable.io.writing import Destination, Written, check_output, write_table

__all__ = [
    "ColumnFacts",
    "Destination",
    "ReadOptions",
    "Rows",
    "TableSource",
    "Written",
    "check_output",
    "open_table",
    "read_table",
    "write_table",
]
