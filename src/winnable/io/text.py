"""Tables saved as text: delimited, or JSON Lines. DuckDB parses both, and is never left to skip or mend a row."""

import codecs
import csv
import glob
import io
import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from itertools import islice
from pathlib import Path
from typing import Any, BinaryIO

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from charset_normalizer import from_bytes

from winnable.errors import InputError, counted, quoted
from winnable.io import layout
from winnable.io.cells import flags, trimmed, whole, without_empty_rows
from winnable.io.layout import Line
from winnable.io.part import Part, ReadOptions, in_temporary_folder
from winnable.limits import MAX_CELL_CHARACTERS

_PIECE_BYTES = 2**20
_HEAD_CHARACTERS = 2**21
_TAIL_CHARACTERS = 2**16
_BATCH_BYTES = 2**25
_ENCODINGS = {"utf_8": "UTF-8", "utf_16": "UTF-16", "cp1252": "Windows-1252"}
# Left to guess freely, it reads £ as Ł, and takes a table of codes for noise. This way it gives the first that fits.
_FIRST_THAT_FITS: dict[str, Any] = {
    "cp_isolation": list(_ENCODINGS),
    "steps": 1,
    "chunk_size": 1,
    "threshold": 10,
    "preemptive_behaviour": False,
}
_UTF16_MARKS = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
_ALL_BUT_QUOTES_AND_NEWLINES = bytes(set(range(256)) - set(b'"\n'))
# Commas come last because they also stand in numbers and names, so a tie goes to the others.
_DELIMITERS = "\t;|,"
_DIALECT: dict[str, Any] = {
    # The names are read as a row, because DuckDB skips a header leniently: a stray quote there loses rows.
    "header": False,
    "quotechar": '"',
    "escapechar": '"',
    "strict_mode": True,
    "auto_detect": False,
    "buffer_size": 2**23,
    # No bare cell is a line end, so null stands only for a cell that a short row lacks.
    "na_values": "\n",
    "allow_quoted_nulls": False,
    "null_padding": True,
}
_AS_IT_STANDS: dict[str, Any] = {"hive_partitioning": False, "compression": "uncompressed"}


class Text:
    """A text file, in pieces so that its size does not matter, and what one pass over it shows."""

    def __init__(self, path: Path, name: str, encoding: str | None) -> None:
        self.path, self.name, self._given = path, name, encoding
        with path.open("rb") as file:
            start = file.readline(_TAIL_CHARACTERS)
        if b"\0" in start and not (encoding or start.startswith(_UTF16_MARKS)):
            raise InputError(
                f"{name} is not a table of text. Give a CSV, Parquet or Excel file or, if it is UTF-16 with no "
                "byte-order mark, set [[encoding|--encoding]] to utf-16-le."
            )
        self.has_bom = start.startswith(codecs.BOM_UTF8)
        self._newlines = io.IncrementalNewlineDecoder(None, translate=True)
        self.encoding, self.head, self.tail = codecs.lookup(encoding or "utf_8").name.replace("-", "_"), "", ""
        self.n_lines, self.line_bytes, self.has_open_quotes = 1, 1, False
        quotes, has_padding = b"", False
        for piece, n_ends in self._pieces():
            self.head += piece[: _HEAD_CHARACTERS - len(self.head)]
            self.tail = (self.tail + piece[-_TAIL_CHARACTERS:])[-_TAIL_CHARACTERS:]
            if '"' in piece or quotes.endswith(b'"'):
                quotes = (quotes[-1:] + piece.encode().translate(None, _ALL_BUT_QUOTES_AND_NEWLINES)).replace(
                    b'""', b""
                )
                self.has_open_quotes |= b'"\n' in quotes
            self.line_bytes = max(self.line_bytes, len(piece) // (1 + n_ends))
            self.n_lines, has_padding = self.n_lines + n_ends, has_padding or "\0" in piece
        self._is_tidy = self.encoding == "utf_8" and not (has_padding or isinstance(self._newlines.newlines, tuple))

    @property
    def notes(self) -> list[str]:
        if self.encoding == "utf_8":
            return []
        other = " If its letters look wrong, name another with --encoding (in Python, encoding=)."
        is_a_guess = self.encoding == "cp1252" and not self._given
        return [f"Read {self.name} in the encoding {self._given or _ENCODINGS[self.encoding]}.{other * is_a_guess}"]

    def lines(self, first: int = 1, stop: int | None = None) -> Iterator[str]:
        """The lines numbered from `first`, up to but not including `stop`, without the NULs that pad some exports."""

        def every_line() -> Iterator[str]:
            rest = ""
            for piece, _ in self._pieces():
                *ended, rest = (rest + piece.replace("\0", "")).split("\n")
                yield from (line + "\n" for line in ended)
            yield rest

        return islice(every_line(), first - 1, stop and stop - 1)

    def for_duckdb(self, scratch: Path, first: int = 1, stop: int | None = None, *, copy: bool = False) -> str:
        """The path of those lines as UTF-8 with one kind of line end: the file itself, or else a copy."""
        if self._is_tidy and first == 1 and stop is None and not copy:
            return glob.escape(str(self.path.resolve()))
        with in_temporary_folder(), (scratch / "text").open("w", encoding="utf-8", newline="\n") as file:
            file.writelines(self.lines(first, stop))
        return glob.escape(str(scratch / "text"))

    def _pieces(self) -> Iterator[tuple[str, int]]:
        """The text without a byte-order mark and with every line end as a newline, and the count of those."""
        self._newlines.reset()
        line = 1
        try:
            with self.path.open("rb") as file:
                texts = codecs.iterdecode(_cut(file), self._given) if self._given else self._decoded(_cut(file))
                for text in texts:
                    piece = self._newlines.decode(text.removeprefix("\ufeff"))
                    yield piece, (n_ends := int(np.count_nonzero(np.frombuffer(piece.encode(), np.uint8) == ord("\n"))))
                    line += n_ends
        except UnicodeError as error:
            line += getattr(error, "object", b"")[: getattr(error, "start", 0)].count(b"\n")
            raise InputError(
                f"Line {line} of {self.name} has a character that is cut off, or is not text in "
                f"{self._given or _ENCODINGS[self.encoding]}. Correct it or, if the whole file has another encoding, "
                "name that with [[encoding=|--encoding]]."
            ) from error
        yield (last := self._newlines.decode("", final=True)), len(last)

    def _decoded(self, pieces: Iterable[bytes]) -> Iterator[str]:
        """Later pieces of UTF-16 borrow the first one's byte-order mark."""
        mark, has_utf8 = b"", False
        for piece in pieces:
            match = from_bytes(mark + piece, **_FIRST_THAT_FITS).best()
            if match is None or (match.encoding == "cp1252" and (has_utf8 or _is_damaged_unicode(mark + piece))):
                self.encoding = "utf_16" if (mark + piece).startswith(_UTF16_MARKS) else "utf_8"
                (mark + piece).decode(self.encoding)  # raises the error that says where
            assert match is not None
            mark = mark or piece[:2] * (match.encoding == "utf_16")
            has_utf8 |= match.encoding == "utf_8" and not piece.isascii()
            self.encoding = self.encoding if match.encoding == "utf_8" else match.encoding
            yield str(match)


def _cut(file: BinaryIO) -> Iterator[bytes]:
    """Pieces that end with two ASCII bytes at an even position, which is never inside a character."""
    while piece := file.read(_PIECE_BYTES):
        pieces = [piece]
        while not pieces[-1][-2:].isascii() and (more := file.read(2)):
            pieces.append(more)
        yield b"".join(pieces)


def _is_damaged_unicode(piece: bytes) -> bool:
    """Any bytes pass for Windows-1252, in which one broken character would garble every sound one."""
    text = piece.decode("utf_8", "replace")
    # In Windows-1252, ß or Ü before a quotation mark happens to be a letter of UTF-8 from U+0700 to U+07FF.
    n_sound = len(re.findall("[^\0-\x7f\u0700-\u07ff\ufffd]", text))
    return n_sound > text.count("\ufffd") or piece.startswith((codecs.BOM_UTF8, *_UTF16_MARKS))


class DelimitedPart(Part):
    """Every cell is read as text. Python's own reader looks at the two ends of the file, and finds a faulty line."""

    def __init__(self, text: Text, options: ReadOptions, scratch: Path) -> None:
        super().__init__(text.name, scratch)
        self._text, self.needs_bom = text, text.has_bom or text.encoding != "utf_8"
        head = [line + "\n" for line in text.head.split("\n")[: (options.header_row or 1) + layout.HEAD_ROWS]]
        self.delimiter = options.delimiter or max(_DELIMITERS, key=lambda mark: _regularity(head, mark))
        self._header = layout.find_header(list(self._lines(head)), self.name, options.header_row)
        self.names = [name for name in self._header.names if name]
        self._footer, footnotes = layout.find_footer(self._last_lines(), self._header, self.name)
        self.notes += text.notes + self._header.notes + footnotes

    @property
    def batch_rows(self) -> int:
        return max(1, min(super().batch_rows, _BATCH_BYTES // self._text.line_bytes))

    def parse(self) -> Iterator[pa.Table]:
        n_rows = n_empty = 0
        for table in self._raw_batches():
            rows = without_empty_rows(table)
            self._check(rows, n_rows)
            n_rows, n_empty = n_rows + len(rows), n_empty + len(table) - len(rows)
            cells = zip(self._header.names, rows.columns, strict=True)
            yield pa.table({name: _null_if_empty(whole(column)) for name, column in cells if name})
        if n_empty:
            self.notes.append(f"Skipped {counted(n_empty, 'empty row')} in {self.name}.")

    def place(self, row: int) -> str:
        if self._text.n_lines - self._header.line - self._text.tail.endswith("\n") == self.n_rows:
            return f"line {self._header.line + 1 + row}"
        return f"line {next(islice(self._data_lines(), row, None)).number}"

    def _lines(self, text: Iterable[str], first: int = 1, *, strict: bool = False) -> Iterator[Line]:
        """Rows with their line numbers, which DuckDB does not give."""
        reader = csv.reader(text, delimiter=self.delimiter, strict=strict, skipinitialspace=True)
        number = first
        try:
            for cells in reader:
                yield Line(number, cells)
                number = first + reader.line_num
        except csv.Error as error:
            fault = "a quote that is not closed where its cell ends"
            if "limit" in str(error):
                fault = f"a cell over the limit of {MAX_CELL_CHARACTERS:,} characters, or {fault}"
            raise InputError(
                f'Line {number} of {self.name} has {fault}. Correct it: inside quotes, a quote is written "".'
            ) from error

    def _last_lines(self) -> list[Line]:
        """The last lines that are each a whole row."""
        lines = self._text.tail.split("\n")[1:][-layout.HEAD_ROWS :]
        lines = lines[max((index + 1 for index, line in enumerate(lines) if line.count('"') % 2), default=0) :]
        return list(self._lines(lines, self._text.n_lines - len(lines) + 1))

    def _data_lines(self, *, strict: bool = False) -> Iterator[Line]:
        lines = self._lines(self._text.lines(self._header.line, self._footer), self._header.line, strict=strict)
        return (line for line in islice(lines, 1, None) if any(map(str.strip, line.cells)))

    def _raw_batches(self) -> Iterator[pa.Table]:
        width = len(self._header.names)
        path = self._text.for_duckdb(self._scratch, self._header.line, self._footer)
        try:
            with _connection(self._text.line_bytes + 16 * width) as connection:
                relation = connection.read_csv(
                    path,
                    columns={f"c{position}": "VARCHAR" for position in range(width)},
                    delimiter=self.delimiter,
                    # Its threads cannot pad short rows in a file whose cells hold line breaks.
                    parallel=not self._text.has_open_quotes,
                    **_DIALECT,
                    **_AS_IT_STANDS,
                )
                for index, batch in enumerate(relation.to_arrow_reader(self.batch_rows)):
                    # A copy, because older Arrow builds broken text from a slice.
                    yield pa.Table.from_batches([batch.take(np.arange(1, len(batch))) if index == 0 else batch])
        except (duckdb.Error, OSError, pa.ArrowInvalid) as error:
            self._refuse_faulty_line()
            reason = str(error).splitlines()[0]
            raise InputError(f"{self.name} cannot be read ({reason}). Save it again as CSV.") from error
        (self._scratch / "text").unlink(missing_ok=True)

    def _check(self, rows: pa.Table, n_before: int) -> None:
        for name, column in zip(self._header.names, rows.columns, strict=True):
            if column.null_count if name else pc.any(pc.not_equal(trimmed(whole(column)), "")).as_py():
                self._refuse_faulty_line()
                raise InputError(f"The rows of {self.name} differ in length. Save it again as CSV.")
            if self._text.has_open_quotes and len(self._header.names) > 2:
                broken = np.flatnonzero(flags(pc.match_substring(whole(column), "\n")))
                delimiters = pc.count_substring(column.take(broken), self.delimiter).to_numpy()
                for row in broken[delimiters >= len(self._header.names) - 1].tolist():
                    self._refuse_hidden_rows([cells[row].as_py() or "" for cells in rows.columns], n_before + row)

    def _refuse_hidden_rows(self, cells: list[str], row: int) -> None:
        """Two stray quotes make one cell of all the rows between them, and what is left is valid CSV."""
        pieces = [piece.split(self.delimiter) for piece in self.delimiter.join(cells).split("\n")]
        numbers = [position for position, cell in enumerate(cells) if layout.is_number(cell)]
        if any(len(piece) != len(cells) for piece in pieces):
            return
        # The lines of an address have no numbers where the rows have, and a space after each comma.
        is_prose = not numbers and any(f"{self.delimiter} " in cell for cell in cells if "\n" in cell)
        others = [piece[position] for piece in pieces for position in numbers]
        if not is_prose and all(map(layout.is_number, filter(lambda cell: cell.strip() not in ("", "NA"), others))):
            line = next(islice(self._data_lines(), row, None)).number
            raise InputError(
                f"A quote on line {line} of {self.name} is not closed until line {line + len(pieces) - 1}, which "
                f"would make one row of {len(pieces):,}. Remove both quotes."
            )

    def _refuse_faulty_line(self) -> None:
        names = self._header.names
        needed = max(position for position, name in enumerate(names) if name) + 1
        for line in self._data_lines(strict=True):
            if len(line.cells) < needed or any(map(str.strip, line.cells[len(names) :])):
                raise InputError(
                    f"Line {line.number} of {self.name} has {counted(len(line.cells), 'cell')}, but the names on line "
                    f"{self._header.line} are for {needed}. Correct or remove it, and put quotes around any value "
                    f"that holds {self.delimiter!r}. If the layout was misjudged, set [[delimiter|--delimiter]] or "
                    "[[header_row|--header-row]]."
                )
            for position, (name, cell) in enumerate(zip(names, line.cells, strict=False)):
                if not name and cell.strip():
                    raise layout.unnamed_column(position, cell, f"line {line.number}", self.name)


class JsonPart(Part):
    """An object a row, each on its line or all in one list. A key that a row lacks is a blank."""

    def __init__(self, text: Text, scratch: Path) -> None:
        super().__init__(text.name, scratch)
        self.notes += text.notes
        self._text = text
        self._path = text.for_duckdb(scratch, copy=text.has_bom)
        self._layout: Any = "array" if text.head.lstrip().startswith("[") else "unstructured"
        every_key = {"sample_size": -1, "map_inference_threshold": -1, "field_appearance_threshold": 0.0}
        with self._read(maximum_depth=2, **every_key) as relation:
            types = dict(zip(relation.columns, map(str, relation.types), strict=True))
        # The rest is read as text, or DuckDB would guess which part of a date is the day.
        self._types = {name: re.sub("^(?!(BIGINT|DOUBLE|BOOLEAN)$).*", "VARCHAR", kind) for name, kind in types.items()}
        self.names = layout.checked_names(list(types), self.name)

    def parse(self) -> Iterator[pa.Table]:
        with self._read(columns=self._types) as relation:
            yield from (pa.Table.from_batches([batch]) for batch in relation.to_arrow_reader(self.batch_rows))

    @contextmanager
    def _read(self, **settings: Any) -> Iterator[Any]:
        try:
            with _connection(min(self._text.line_bytes, 2**16), megabytes=512) as connection:
                yield connection.read_json(self._path, format=self._layout, records="true", **settings, **_AS_IT_STANDS)
        except (duckdb.Error, OSError) as error:
            reason = self._first_fault() or re.sub(
                r'^.*?Error: |(?: in)? file ".*?"| Try .*', "", str(error).splitlines()[0]
            ).rstrip(". ")
            raise InputError(
                f'{self.name} cannot be read as JSON ({reason}). Give each row a line like {{"age": 30, "arm": "A"}}.'
            ) from error

    def _first_fault(self) -> str | None:
        """DuckDB counts values, not lines."""
        for number, line in enumerate(self._text.lines() if self._layout != "array" else (), 1):
            try:
                if line.strip() and not isinstance(json.loads(line), dict):
                    return f"line {number} is not an object"
            except ValueError:
                return f"line {number} is {quoted([line.strip()])}"
        return None


@contextmanager
def _connection(row_bytes: int, megabytes: int = 128) -> Iterator[duckdb.DuckDBPyConnection]:
    """DuckDB fills whatever memory it is given, and each thread needs room for a few chunks of 2,048 rows."""
    with _database(megabytes + 128 * (1 + 6 * 2048 * row_bytes // 2**25)).cursor() as connection:
        connection.execute("SET enable_progress_bar = false")
        yield connection


@cache
def _database(megabytes: int) -> duckdb.DuckDBPyConnection:
    """Starting a database takes longer than reading a small file, so files share an empty one."""
    offline = {"autoinstall_known_extensions": False, "autoload_known_extensions": False}
    return duckdb.connect(config={"threads": 2, "temp_directory": "", "memory_limit": f"{megabytes}MB", **offline})


def _regularity(head: list[str], delimiter: str) -> tuple[bool, int]:
    """Whether a delimiter splits most lines, and how many of them it splits alike."""
    try:
        widths = Counter(len(cells) for cells in csv.reader(head, delimiter=delimiter) if "".join(cells).strip())
    except csv.Error:
        return False, 0
    layout.refuse_too_wide(max(widths, default=0), "The file")
    split = Counter({width: count for width, count in widths.items() if width > 1})
    if split.total() < max(1, widths[1]):
        return False, int(delimiter == ",")
    return True, max(split.values())


def _null_if_empty(text: pa.Array) -> pa.Array:
    lengths = pc.binary_length(text).to_numpy(zero_copy_only=False)
    return text if lengths.all() else pc.if_else(lengths == 0, None, text)
