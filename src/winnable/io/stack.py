"""A file, a folder or a glob of files as one run of rows, with columns matched by name."""

import glob
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.compute as pc

from winnable.data.columns import spelling_key
from winnable.errors import InputError, quoted
from winnable.io.cells import as_text, is_text
from winnable.io.delimited import DelimitedPart
from winnable.io.options import ReadOptions
from winnable.io.parquet import ParquetPart
from winnable.io.part import Part
from winnable.io.workbook import WorkbookPart
from winnable.limits import MAX_CELL_CHARACTERS
from winnable.threads import stop_if_abandoned

_TABLE_NAME = re.compile(r"(?i).*\.(?:(?:csv|tsv|tab|txt)(?:\.gz)?|parquet|pq|xls[xmb]?|ods)")
# Hidden files, Spark's _SUCCESS and Excel's lock files.
_NOT_DATA = (".", "_", "~$")
_NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"


class Stack:
    def __init__(self, path: str | os.PathLike[str], options: ReadOptions, scratch: Path) -> None:
        root = Path(path).expanduser()
        self.name = root.name or str(root)
        self.parts = [_open(file, options, scratch / str(index)) for index, file in enumerate(_find_files(root))]
        if options.sheet is not None and not any(isinstance(part, WorkbookPart) for part in self.parts):
            raise InputError(f"{self.name} is not a workbook, so it has no sheets. Leave out [[sheet=|--sheet]].")
        self._partitions = [_partitions(part, root) for part in self.parts]
        schemas = [
            pa.schema([*part.schema, *((name, pa.string()) for name in partitions)])
            for part, partitions in zip(self.parts, self._partitions, strict=True)
        ]
        self._own_names = [self._match(schemas[0].names, own.names, index) for index, own in enumerate(schemas)]
        self.schema = pa.schema(
            (
                name,
                _common_type(
                    [own.field(names[name]).type for own, names in zip(schemas, self._own_names, strict=True)]
                ),
            )
            for name in schemas[0].names
        )

    @property
    def is_all_text(self) -> bool:
        return all(isinstance(part, DelimitedPart) for part in self.parts)

    def scan(self, names: Sequence[str]) -> Iterator[pa.Table]:
        for part, own_names, partitions in zip(self.parts, self._own_names, self._partitions, strict=True):
            stored = [own_names[name] for name in names if own_names[name] not in partitions]
            for table in part.scan(stored or part.schema.names[:1]):
                stop_if_abandoned()
                columns = {}
                for name in names:
                    own, kind = own_names[name], self.schema.field(name).type
                    column = (
                        pa.repeat(pa.scalar(partitions[own], kind), len(table)) if own in partitions else table[own]
                    )
                    if column.type != kind:
                        column = as_text(column) if kind == pa.string() else column.cast(kind, safe=False)
                    columns[name] = column
                    _refuse_long_cells(column, name, part)
                if len(table):
                    yield pa.table(columns)

    def place_of(self, name: str, value: str) -> str:
        """Where a value first stands in a column, such as "on line 12 of week.csv"."""
        for part, own_names in zip(self.parts, self._own_names, strict=True):
            if own_names[name] in part.schema.names and (place := part.place_of(own_names[name], value)):
                return f"on {place} of {part.path.name}"
        return f"in {self.name}"

    def _match(self, names: list[str], own: list[str], index: int) -> dict[str, str]:
        by_key, exact = {spelling_key(name): name for name in own}, set(own)
        matched = {name: name if name in exact else by_key.get(spelling_key(name), "") for name in names}
        if odd := [name for name in names if not matched[name]] + sorted(exact - set(matched.values())):
            raise InputError(
                f"{self.parts[0].path} and {self.parts[index].path} differ in their columns: only one has "
                f"{quoted(odd)}. Give them the same columns, or name just the files that belong together."
            )
        return matched


def _find_files(root: Path) -> list[Path]:
    if root.is_file():
        return [root]
    if root.is_dir():
        if not (files := _tables_in(root)):
            raise InputError(f"The folder {root} holds no CSV, Parquet or Excel file. Name a file, or another folder.")
        return files
    if root.exists():
        raise InputError(f"{root} is a pipe or a device, which can be read only once. Save it to a file first.")
    found = map(Path, glob.glob(str(root), recursive=True))  # noqa: PTH207 (the pattern may be absolute)
    files = sorted((file for file in found if file.is_file() and not file.name.startswith(_NOT_DATA)), key=_natural)
    if not files:
        raise InputError(f"There is no file {root}. Check its name and its folder.")
    return files


def _tables_in(folder: Path) -> list[Path]:
    """A folder's tables, and those in its partitions, such as week=1. Other folders inside it are left alone."""
    files = []
    for entry in sorted(folder.iterdir(), key=_natural):
        if entry.is_dir() and "=" in entry.name:
            files += _tables_in(entry)
        elif entry.is_file() and _TABLE_NAME.fullmatch(entry.name) and not entry.name.startswith(_NOT_DATA):
            files.append(entry)
    return files


def _natural(path: Path) -> list[str | int]:
    """An order in which part 2 comes before part 10."""
    return [int(piece) if index % 2 else piece for index, piece in enumerate(re.split(r"(\d+)", str(path)))]


def _partitions(part: Part, root: Path) -> dict[str, str | None]:
    folders = part.path.relative_to(root).parts[:-1] if root.is_dir() else ()
    pairs = (map(unquote, folder.split("=", 1)) for folder in folders)
    return {name: None if value == _NULL_PARTITION else value for name, value in pairs if name not in part.schema.names}


def _open(path: Path, options: ReadOptions, scratch: Path) -> Part:
    """The first bytes tell the format, since systems often give text the name of a workbook."""
    try:
        with path.open("rb") as file:
            start = file.read(4)
        if start == b"PAR1" or (start and path.suffix.lower() == ".parquet"):
            return ParquetPart(path)
        if start in (b"PK\x03\x04", b"\xd0\xcf\x11\xe0"):
            return WorkbookPart(path, options)
        return DelimitedPart(path, options, scratch)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error


def _refuse_long_cells(column: pa.ChunkedArray, name: str, part: Part) -> None:
    if is_text(column.type):
        text = as_text(column)
        # Bytes are quicker to count than characters, and never fewer.
        for length in (pc.binary_length, pc.utf8_length):
            if (longest := pc.max(length(text)).as_py() or 0) <= MAX_CELL_CHARACTERS:
                return
        raise InputError(
            f"Column {name!r} of {part.path.name} has a cell of {longest:,} characters, over the limit of "
            f"{MAX_CELL_CHARACTERS:,}. Shorten it, or delete the column."
        )


def _common_type(kinds: list[pa.DataType]) -> pa.DataType:
    if len(set(kinds)) == 1:
        return kinds[0]
    try:
        return pa.unify_schemas([pa.schema([("", kind)]) for kind in kinds], promote_options="permissive").types[0]
    except pa.ArrowException:
        return pa.string()
