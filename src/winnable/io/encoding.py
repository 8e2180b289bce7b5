"""A text file's bytes: their compression, their encoding and their line ends."""

import gzip
import io
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TextIO

from charset_normalizer import from_bytes

from winnable.errors import InputError

_BLOCK_BYTES = 2**22
_GZIP_START = b"\x1f\x8b"


@dataclass(frozen=True)
class TextFile:
    """`is_tidy` means plain UTF-8 with one kind of line end, which DuckDB reads as it stands.

    It reads gzip too, but keeps all that it has unzipped in memory. `line_bytes` is the mean length of a line where
    lines are longest.
    """

    path: Path
    compressed: bool
    encoding: str
    is_tidy: bool
    has_bom: bool
    line_bytes: int

    @classmethod
    def inspect(cls, path: Path, encoding: str | None) -> "TextFile":
        with path.open("rb") as file:
            compressed = file.read(2) == _GZIP_START
        sample, line_ends, line_bytes = b"", set[str](), 1
        with _explained(path, encoding), gzip.open(path) if compressed else path.open("rb") as stream:
            while block := stream.read(_BLOCK_BYTES):
                block += stream.readline(_BLOCK_BYTES)
                # The first bytes that are not ASCII may come millions of rows in.
                if not sample or (sample.isascii() and not block.isascii()):
                    sample = block
                counts = _count_line_ends(block)
                line_ends.update(counts)
                line_bytes = max(line_bytes, len(block) // (1 + sum(counts.values())))
        encoding = encoding or _encoding_of(sample, path)
        is_tidy = encoding == "utf_8" and len(line_ends) < 2 and not compressed
        return cls(path, compressed, encoding, is_tidy, sample.startswith(b"\xef\xbb\xbf"), line_bytes)

    @contextmanager
    def open(self) -> Iterator[TextIO]:
        """The text, with every line end as a newline."""
        with (
            _explained(self.path, self.encoding),
            gzip.open(self.path) if self.compressed else self.path.open("rb") as stream,
            io.TextIOWrapper(stream, self.encoding) as text,
        ):
            yield text


def _count_line_ends(block: bytes) -> dict[str, int]:
    returns = block.count(b"\r") if b"\r" in block else 0
    both = block.count(b"\r\n") if returns else 0
    counts = {"\r\n": both, "\r": returns - both, "\n": block.count(b"\n") - both}
    return {end: count for end, count in counts.items() if count}


def _encoding_of(sample: bytes, path: Path) -> str:
    # Left to guess among all encodings, it reads £ as Ł. Tables of codes look like noise to it, hence the threshold.
    found = from_bytes(sample, cp_isolation=["utf_8", "utf_16", "cp1252"], threshold=10, preemptive_behaviour=False)
    if (best := found.best()) is None:
        raise _not_text(path, "UTF-8, UTF-16 or Windows-1252")
    return "utf_8" if "utf_8" in {name for match in found for name in match.could_be_from_charset} else best.encoding


def _not_text(path: Path, encoding: str | None) -> InputError:
    return InputError(
        f"{path.name} is not text in {encoding}. Give a CSV, Parquet or Excel file, or name its encoding with "
        "[[encoding=|--encoding]]."
    )


@contextmanager
def _explained(path: Path, encoding: str | None) -> Iterator[None]:
    try:
        yield
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise InputError(f"{path.name} is cut off or damaged, and cannot be unzipped. Get a new copy.") from error
    except UnicodeError as error:
        raise _not_text(path, encoding) from error
