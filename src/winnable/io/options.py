"""What a user can say about a file that the file does not say for itself."""

import io
from collections.abc import Sequence
from dataclasses import dataclass

from winnable.errors import InputError

DATE_ORDERS = ("dmy", "mdy", "ymd")
_MARK_NAMES = {"point": ".", "dot": ".", "comma": ",", "semicolon": ";", "tab": "\t", "\\t": "\t", "pipe": "|"}


@dataclass(frozen=True)
class ReadOptions:
    """None leaves a setting to the file.

    `decimal` is "." or ",", and `date_order` is "dmy", "mdy" or "ymd". `sheet` is a name, or a position from 1.
    `header_row` counts lines from 1. `categories` names columns that hold labels, whatever they look like.
    """

    encoding: str | None = None
    decimal: str | None = None
    date_order: str | None = None
    sheet: str | int | None = None
    delimiter: str | None = None
    header_row: int | None = None
    categories: Sequence[str] = ()

    def __post_init__(self) -> None:
        for setting in ("decimal", "delimiter", "date_order"):
            if (value := getattr(self, setting)) is not None:
                object.__setattr__(self, setting, _MARK_NAMES.get(str(value).lower(), str(value).lower()))
        names = [self.categories] if isinstance(self.categories, str) else self.categories or ()
        object.__setattr__(self, "categories", tuple(names))
        if self.decimal not in (None, ".", ","):
            raise InputError(f"[[decimal|--decimal]] is {self.decimal!r}. Use point or comma.")
        if self.date_order not in (None, *DATE_ORDERS):
            raise InputError(f"[[date_order|--date-order]] is {self.date_order!r}. Use dmy, mdy or ymd.")
        if self.delimiter is not None and (len(self.delimiter) != 1 or self.delimiter in '"\r\n\0'):
            raise InputError(f"[[delimiter|--delimiter]] is {self.delimiter!r}. Use one character, or the word tab.")
        if self.header_row is not None and not (isinstance(self.header_row, int) and self.header_row >= 1):
            raise InputError(f"[[header_row|--header-row]] is {self.header_row!r}. Use a line number, from 1.")
        try:
            io.TextIOWrapper(io.BytesIO(), encoding=self.encoding or "utf-8")
        except LookupError as error:
            raise InputError(
                f"[[encoding|--encoding]] is {self.encoding!r}, which is unknown. Use a name such as utf-8 or cp1250."
            ) from error
