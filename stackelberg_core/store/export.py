"""CSV for spreadsheets."""

import csv
import io
import re
from collections.abc import Iterable, Sequence

from stackelberg_core.store.home import location, write_atomically

_FORMULA = re.compile(r"[\t\r\n]|\s*[=+\-@\uff1d\uff0b\uff0d\uff20]")
_NUMBER = re.compile(r"[+-]?\d+(\.\d+)?")


def write_csv(path: str, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Text that a spreadsheet would run as a formula gets an apostrophe before it."""
    buffer = io.StringIO()
    # Text is always quoted, so that a spreadsheet which splits on semicolons finds no formula inside it either.
    writer = csv.writer(buffer, quoting=csv.QUOTE_NONNUMERIC)
    writer.writerows(map(_inert, row) for row in (header, *rows))
    write_atomically(location(path), buffer.getvalue().encode("utf-8-sig", "backslashreplace"))


def _inert(value: object) -> object:
    return f"'{value}" if isinstance(value, str) and _FORMULA.match(value) and not _NUMBER.fullmatch(value) else value
