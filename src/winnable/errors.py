"""The errors and the warning that winnable raises, and the wording that they share."""

import re
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

# Messages write a setting as [[control=|--control]], so that each reader is told the remedy in their own terms.
_SETTING = re.compile(r"\[\[([^|\]]*)\|([^\]]*)\]\]")
# The settings of a database's URL that may hold a password.
SECRET_SETTING = r"(?i:pass|pwd|secret|token|key|credential|odbc_connect)"


class _TwoAudiences(Exception):
    def __init__(self, message: str) -> None:
        super().__init__(_SETTING.sub(r"\1", message))
        self.template = message
        self.for_command_line = _SETTING.sub(r"\2", message)


class InputError(_TwoAudiences, ValueError):
    """Bad input. The message names the cause and the remedy."""


class _ColumnsError(InputError):
    def __init__(self, message: str, columns: Sequence[str] = ()) -> None:
        super().__init__(message)
        self.columns = tuple(columns)


class AssignmentError(_ColumnsError):
    """The features in `columns` predict the arm, which they cannot do in a clean experiment."""


class LeakError(_ColumnsError):
    """The features in `columns` all but restate the outcome."""


class ModelFileError(InputError):
    """A model file is damaged, too new, or holds something that is not trusted."""


class ClusterError(InputError):
    """A Dask cluster cannot be reached, or lost work that cannot be done again."""


class WinnableWarning(_TwoAudiences, UserWarning):
    """The result stands, but there is something that the user should know about it."""


def warn(message: str) -> None:
    warnings.warn(WinnableWarning(message), stacklevel=3)


@contextmanager
def without_warnings() -> Iterator[None]:
    """For work whose warnings have been given already, or would mislead. Other libraries' still show."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", WinnableWarning)
        yield


def without_passwords(text: str) -> str:
    """Text that may quote a URL as it was typed, even a faulty one, with stars for any password."""
    text = re.sub(r"(\w\w:/+[^:/\s]*:)[^\n]*@", r"\1***@", text)
    return re.sub(rf"([?&;]\w*{SECRET_SETTING}\w*=)[^&#\s]*", r"\1***", text)


def quoted(values: Iterable[object], most: int = 8) -> str:
    """A short, readable list of names or values for a message."""
    items = [repr(value) for value in values]
    shown = ", ".join(item if len(item) <= 60 else item[:57] + "..." for item in items[:most])
    return shown if len(items) <= most else f"{shown} and {len(items) - most:,} more"


def counted(count: int, noun: str = "row") -> str:
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"


class MissingExtraError(InputError, ImportError):
    """An optional package is not installed."""


def missing_extra(what: str, extra: str) -> MissingExtraError:
    # Double quotes are the only kind that every shell understands.
    return MissingExtraError(f'{what} needs the extra {extra!r}. Run: pip install "winnable[{extra}]"')
