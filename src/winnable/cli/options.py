"""Arguments and options that several commands share."""

import dataclasses
import functools
import inspect
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from winnable.errors import InputError, missing_extra, warn

if TYPE_CHECKING:
    from winnable.backend import Backend
    from winnable.io import TableSource
    from winnable.io.database import DatabaseTable

DEFAULT_SEED = 0


def option(metavar: str, text: str, panel: str | None = None) -> Any:
    return typer.Option(metavar=metavar, help=text, rich_help_panel=panel, show_default=False)


def flag(name: str, text: str, panel: str | None = None) -> Any:
    return typer.Option(name, help=text, rich_help_panel=panel)


Data = Annotated[str, typer.Argument(metavar="DATA", help="A file such as CSV, a folder, or a database's URL#table.")]
ModelFile = Annotated[Path, typer.Argument(metavar="MODEL", help="A model.winnable file.")]
OutFolder = Annotated[Path, option("DIR", "The folder for the results.")]
OutTable = Annotated[str, option("FILE", "The file to write (.csv, .parquet or .xlsx), or a database's URL#table.")]
Replace = Annotated[bool, flag("--replace", "Replace the database table that --out names, if it exists.")]
Seed = Annotated[int, option("N", "Fixes all randomness. The default is 0.")]
Jobs = Annotated[int | None, typer.Option(metavar="N", min=1, help="Threads. The default is every core.")]
Scheduler = Annotated[str | None, option("ADDRESS", "Work on this Dask cluster, such as tcp://127.0.0.1:8786.")]
Verbatim = Annotated[bool, flag("--verbatim", "In CSV, put no apostrophe before text that looks like a formula.")]
Trust = Annotated[list[str] | None, option("TYPE", "A type in the model file that you accept. May be repeated.")]

_READING = "Reading the file (needed only when a message asks)"


@dataclasses.dataclass(frozen=True)
class Reading:
    """The reader's options. A command takes them all with one parameter, `reading: Reading`."""

    encoding: Annotated[str | None, option("NAME", "Such as cp1250.", _READING)] = None
    delimiter: Annotated[str | None, option("CHAR", "One character, or tab.", _READING)] = None
    decimal: Annotated[str | None, option("MARK", "point or comma.", _READING)] = None
    date_order: Annotated[str | None, option("ORDER", "dmy, mdy or ymd.", _READING)] = None
    sheet: Annotated[str | None, option("NAME", "A workbook's sheet, by name or from 1.", _READING)] = None
    header_row: Annotated[int | None, option("N", "The line with the column names.", _READING)] = None
    categories: Annotated[list[str] | None, option("A,B", "Columns of labels, such as postcodes.", _READING)] = None

    @contextmanager
    def open(self, path: str | Path, jobs: int | None = None, *, tell_notes: bool = True) -> Iterator["TableSource"]:
        """The open table. When the block ends, what was done to read it is told, unless the job does that itself."""
        from winnable.io import ReadOptions, open_table

        settings: dict[str, Any] = dataclasses.asdict(self) | {"categories": split_names(self.categories)}
        with open_table(path, ReadOptions(**settings), jobs) as table:
            yield table
            for note in table.notes if tell_notes else ():
                warn(note)


def destination(out: str, replace: bool) -> "Path | DatabaseTable":
    """Where a table is to be written, checked before any work is done."""
    from winnable.io import check_output
    from winnable.io.database import DatabaseTable, is_url

    place = DatabaseTable.at(out, replace=replace) if is_url(out) else Path(out)
    check_output(place)
    return place


def split_names(values: Iterable[str] | None, whole: Collection[str] = ()) -> list[str]:
    """Names from an option that may be repeated, or hold commas. A name in `whole` keeps its own commas."""
    names = (name for value in values or () for name in ([value] if value in whole else value.split(",")))
    return list(dict.fromkeys(name if name in whole else name.strip() for name in names if name.strip()))


def as_options(settings: Mapping[str, Any]) -> list[Any]:
    """Keywords as the words of a command. A list repeats its option, a flag is True or False, and None is left out."""
    words: list[Any] = []
    for name, value in settings.items():
        spelled = f"--{name.replace('_', '-')}"
        if isinstance(value, bool):
            words += [spelled] * value
        elif value is not None:
            words += [
                word for one in (value if isinstance(value, list | tuple) else [value]) for word in (spelled, one)
            ]
    return words


def with_option_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Show Typer each dataclass parameter as its fields, and hand the command the dataclass."""
    own = inspect.signature(command).parameters
    groups = {name: part.annotation for name, part in own.items() if dataclasses.is_dataclass(part.annotation)}
    fields = {name: inspect.signature(group).parameters for name, group in groups.items()}  # type: ignore[arg-type]
    flat = [part for name in own for part in (fields[name].values() if name in groups else [own[name]])]

    @functools.wraps(command)
    def run(**values: Any) -> None:
        for name, value in values.items():
            if isinstance(value, Path) and re.match(r"[A-Za-z][\w+]+:/", value.as_posix()):
                raise InputError(f"Here, {name} must be a path on this machine. Only a table can be in a database.")
        for name in groups:
            values[name] = own[name].annotation(**{field: values.pop(field) for field in fields[name]})
        command(**values)

    run.__signature__ = inspect.Signature([part.replace(kind=part.KEYWORD_ONLY) for part in flat])  # type: ignore[attr-defined]
    run.__annotations__ = {part.name: part.annotation for part in flat}
    return run


@contextmanager
def backend_at(address: str | None) -> Iterator["Backend"]:
    """The cluster at this address, connected, or the local backend without one."""
    from winnable.backend import LOCAL

    if address is None:
        yield LOCAL
        return
    if not (find_spec("dask") and find_spec("distributed")):
        raise missing_extra("--scheduler", "dask")
    from winnable.cluster.backend import connected

    with connected(address) as backend:
        yield backend
