"""A file, a folder, a glob, an archive or a database's table as one run of rows, with columns matched by name."""

import bz2
import errno
import glob
import gzip
import lzma
import os
import re
import shutil
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import chain, islice
from pathlib import Path, PurePath
from tempfile import mkdtemp
from typing import Any, TypeVar
from urllib.parse import unquote

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from winnable.data.values import spelling_key
from winnable.errors import InputError, quoted, without_passwords
from winnable.io.cells import as_text, is_text, native_kind
from winnable.io.database import DatabasePart, is_url
from winnable.io.formats import STATISTICAL, ParquetPart, StatisticalPart, WorkbookPart
from winnable.io.layout import rows_to_skip
from winnable.io.part import Part, ReadOptions, in_temporary_folder
from winnable.io.text import DelimitedPart, JsonPart, Text
from winnable.limits import MAX_CELL_CHARACTERS
from winnable.progress import task
from winnable.threads import stop_if_abandoned

File = TypeVar("File", bound=PurePath)

_USUAL = r"(?:csv|tsv|tab|txt)(?:\.gz)?|parquet|pq|xls[xmb]?|ods"
_RARER = rf"(?:csv|tsv|tab|txt|jsonl|ndjson|{'|'.join(STATISTICAL).replace('.', '')})(?:\.gz|\.bz2|\.xz)?"
# A folder gives the files of the first kind that it has, so that an archive or a summary beside the data is left alone.
_IN_FOLDER = (_USUAL, _RARER, r"json(?:\.gz)?|zip")
_IN_ARCHIVE = (rf"(?!txt)(?:{_USUAL}|{_RARER})", r"txt|json|dat")
# Hidden files, Spark's _SUCCESS and Excel's lock files.
_NOT_DATA = (".", "_", "~$")
_NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"
_COMPRESSIONS: dict[bytes, Any] = {b"\x1f\x8b": gzip, b"BZh[1-9]1AY": bz2, b"\xfd7zXZ": lzma}
# Totals are looked for in the first columns only, so that a wide table costs no more.
_TOTAL_COLUMNS = 40


class Stack:
    """`columns` are known at once. The files are parsed when their rows or types are first needed."""

    def __init__(self, path: str | os.PathLike[str], options: ReadOptions, scratch: Path) -> None:
        root, self.parts, self._partitions = Path(path).expanduser(), list[Part](), list[dict[str, str | None]]()
        if is_url(path):
            self.parts, self._partitions = [DatabasePart(str(path), scratch)], [{}]
        self.name = self.parts[0].name if self.parts else root.name or str(root)
        self.files = [] if self.parts else _find_files(root)
        for file in self.files:
            for part in _open(file, str(file.relative_to(root)) if root.is_dir() else file.name, options, scratch):
                self.parts.append(part)
                self._partitions.append(_partitions(file, root, part.names))
        if options.sheet is not None and not any(isinstance(part, WorkbookPart) for part in self.parts):
            raise InputError(f"{self.name} is not a workbook, so it has no sheets. Leave out [[sheet=|--sheet]].")
        self.columns = [*self.parts[0].names, *self._partitions[0]]
        self._own_names = list(map(self._match, self.parts, self._partitions))
        self._labels = set(map(spelling_key, options.categories))

    @property
    def is_all_text(self) -> bool:
        return all(isinstance(part, DelimitedPart) for part in self.parts)

    @cached_property
    def schema(self) -> pa.Schema:
        with task(f"Parsing {self.name}"):
            if not sum(part.n_rows for part in self.parts):
                raise InputError(f"{self.name} has column names but no rows. Give one with rows of data.")
        kinds: dict[str, set[pa.DataType]] = {name: set() for name in self.columns}
        for part, own_names in zip(self.parts, self._own_names, strict=True):
            for schema in part.schemas:
                types = dict(zip(schema.names, schema.types, strict=True))
                for name, own in own_names.items():
                    kinds[name].add(types.get(own, pa.string()))
        return pa.schema((name, _common_type(found)) for name, found in kinds.items())

    @cached_property
    def n_rows(self) -> int:
        return sum(part.n_rows - len(rows) for rows, part in zip(self._skipped, self.parts, strict=True))

    def scan(self, names: Sequence[str]) -> Iterator[pa.Table]:
        for part, own_names, partitions, to_skip in zip(
            self.parts, self._own_names, self._partitions, self._skipped, strict=True
        ):
            stored, start = [own_names[name] for name in names if own_names[name] not in partitions], 0
            for table in part.scan(stored or part.names[:1]):
                stop_if_abandoned()
                rows, start = range(start, start + len(table)), start + len(table)
                if skipped := [row - rows.start for row in to_skip if row in rows]:
                    table = table.take(np.delete(np.arange(len(table)), skipped))
                columns = {}
                for name in names or self.columns[:1]:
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
            if own_names[name] in part.names and (row := part.find(own_names[name], value)) >= 0:
                return f"on {part.place(row)} of {part.name}"
        return f"in {self.name}"

    @cached_property
    def _skipped(self) -> list[list[int]]:
        fields = [field for field in islice(self.schema, _TOTAL_COLUMNS) if native_kind(field.type) in ("number", None)]
        names = [field.name for field in fields if spelling_key(field.name) not in self._labels]
        return [
            rows_to_skip(part, [own[name] for name in names if own[name] in part.names])
            for part, own in zip(self.parts, self._own_names, strict=True)
        ]

    def _match(self, part: Part, partitions: dict[str, str | None]) -> dict[str, str]:
        exact = {*part.names, *partitions}
        by_key = {spelling_key(name): name for name in chain(part.names, partitions)}
        matched = {name: name if name in exact else by_key.get(spelling_key(name), "") for name in self.columns}
        if odd := [name for name in self.columns if not matched[name]] + sorted(exact - set(matched.values())):
            raise InputError(
                f"{self.parts[0].name} and {part.name} differ in their columns: only one has {quoted(odd)}. Give them "
                "the same columns, or name just the files that belong together."
            )
        return matched


def _find_files(root: Path) -> list[Path]:
    if root.is_file():
        return [root]
    if root.is_dir():
        if not (files := _tables_among(_files_in(root), _IN_FOLDER)):
            raise InputError(f"The folder {root} holds no CSV or other table. Name a file, or another folder.")
        return files
    if root.exists():
        raise InputError(f"{root} is a pipe or a device, which can be read only once. Save it to a file first.")
    found = map(Path, glob.glob(str(root), recursive=True))  # noqa: PTH207 (the pattern may be absolute)
    files = sorted((file for file in found if file.is_file() and not file.name.startswith(_NOT_DATA)), key=_natural)
    if not files:
        raise InputError(f"There is no file {without_passwords(str(root))}. Check its name and its folder.")
    return files


def _files_in(folder: Path) -> list[Path]:
    """A folder's files, and those in its partitions, such as week=1. Other folders inside it are left alone."""
    entries = [entry for entry in folder.iterdir() if entry.is_file() or (entry.is_dir() and "=" in entry.name)]
    return [file for entry in entries for file in (_files_in(entry) if entry.is_dir() else [entry])]


def _tables_among(files: Sequence[File], kinds: Sequence[str]) -> list[File]:
    files = sorted((file for file in files if not file.name.startswith(_NOT_DATA)), key=_natural)
    found = ([file for file in files if re.fullmatch(rf"(?i).*\.(?:{kind})", file.name)] for kind in kinds)
    return next(filter(None, found), [])


def _natural(path: PurePath) -> list[str | int]:
    """An order in which part 2 comes before part 10."""
    return [int(piece) if index % 2 else piece for index, piece in enumerate(re.split(r"(\d+)", str(path)))]


def _partitions(file: Path, root: Path, names: list[str]) -> dict[str, str | None]:
    folders = file.relative_to(root).parts[:-1] if root.is_dir() else ()
    pairs = (map(unquote, folder.split("=", 1)) for folder in folders)
    return {name: None if value == _NULL_PARTITION else value for name, value in pairs if name not in names}


def _open(path: Path, name: str, options: ReadOptions, scratch: Path, *, unpack: bool = True) -> list[Part]:
    """The first bytes tell the format where they can, since systems often give text the name of a workbook."""
    scratch = Path(mkdtemp(dir=scratch))
    with path.open("rb") as file:
        start = file.read(8)
    with in_temporary_folder():
        files = _unpacked(path, start, scratch) if unpack else []
    if files:
        return [part for own, file in files for part in _open(file, own, options, scratch, unpack=False)]
    suffix = PurePath(re.sub(r"(?i)\.(gz|bz2|xz)$", "", name)).suffix.lower()
    if start.startswith(b"PAR1") or (start and suffix == ".parquet"):
        return [ParquetPart(path, name, scratch)]
    if start.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        return [WorkbookPart(path, name, options, scratch)]
    if start == b"SQLite f":
        raise InputError(f"{name} is a SQLite database. Name one of its tables, as in sqlite:///{path}#customers.")
    if suffix in STATISTICAL:
        return [StatisticalPart(path, name, STATISTICAL[suffix], options, scratch)]
    text = Text(path, name, options.encoding)
    is_json = re.match(r'\s*(\[\s*)?\{\s*"', text.head) or suffix in (".jsonl", ".ndjson", ".json")
    return [JsonPart(text, scratch) if is_json and text.head.strip() else DelimitedPart(text, options, scratch)]


def _unpacked(path: Path, start: bytes, scratch: Path) -> list[tuple[str, Path]]:
    """The name and a copy of each table in a compressed file or a zip archive. Nothing, for any other file."""
    try:
        for signature, compression in _COMPRESSIONS.items():
            if re.match(signature, start):
                with compression.open(path) as packed, (scratch / "table").open("wb") as file:
                    shutil.copyfileobj(packed, file)
                return [(path.name, scratch / "table")]
        if not start.startswith(b"PK\x03\x04"):
            return []
        with zipfile.ZipFile(path) as archive:
            members = {PurePath(member.filename): member for member in archive.infolist() if not member.is_dir()}
            if {"[Content_Types].xml", "workbook.xml", "mimetype"} & {member.name for member in members}:
                return []
            if not (tables := _tables_among(list(members), _IN_ARCHIVE)):
                raise InputError(f"{path.name} holds no CSV, Parquet, Excel or other table. Name a file that does.")
            catalogs = [member for member in members if member.suffix == ".sas7bcat"]
            if sum(members[member].file_size for member in tables + catalogs) > shutil.disk_usage(scratch).free:
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
            copies = {member: Path(archive.extract(members[member], scratch)) for member in tables + catalogs}
            return [(member.name, copies[member]) for member in tables]
    except (EOFError, zlib.error, gzip.BadGzipFile, lzma.LZMAError, zipfile.BadZipFile, RuntimeError) as error:
        raise InputError(
            f"{path.name} is cut off, damaged, or locked with a password, and cannot be unzipped. Get a new copy, or "
            "unzip it first."
        ) from error


def _refuse_long_cells(column: pa.ChunkedArray, name: str, part: Part) -> None:
    if is_text(column.type) and len(column):
        text = as_text(column)
        # The bytes of 64 cells at a time are far quicker to count than each one's characters, and never fewer.
        ends = np.frombuffer(text.buffers()[1], np.int32)[text.offset : text.offset + len(text) + 1]
        if np.diff(ends[::64], append=ends[-1]).max() <= MAX_CELL_CHARACTERS:
            return
        if (longest := pc.max(pc.utf8_length(text)).as_py() or 0) <= MAX_CELL_CHARACTERS:
            return
        raise InputError(
            f"Column {name!r} of {part.name} has a cell of {longest:,} characters, over the limit of "
            f"{MAX_CELL_CHARACTERS:,}. Shorten it, or delete the column."
        )


def _common_type(kinds: set[pa.DataType]) -> pa.DataType:
    if len(kinds) < 2:
        return next(iter(kinds), pa.string())
    try:
        return pa.unify_schemas([pa.schema([("", kind)]) for kind in kinds], promote_options="permissive").types[0]
    except pa.ArrowException:
        return pa.string()
