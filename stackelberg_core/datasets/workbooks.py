"""Excel workbooks."""

import io
import re
import warnings
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import closing
from datetime import datetime, time
from itertools import islice
from typing import Any

from stackelberg_core.datasets.delimited import HEADER_SEARCH_ROWS, Record, header_rank, rows_under_header
from stackelberg_core.datasets.rows import as_text, fold
from stackelberg_core.errors import UserError

MAX_UNPACKED_BYTES, MAX_COLUMNS = 2**30, 1000


def parse_workbook(content: bytes, wanted: Sequence[str], where: str) -> tuple[list[str], list[Record]]:
    """The header, and each row after it with its number, from the one visible sheet that has the wanted columns."""
    import openpyxl

    try:
        if sum(member.file_size for member in zipfile.ZipFile(io.BytesIO(content)).infolist()) > MAX_UNPACKED_BYTES:
            raise UserError(f"{where} is over the limit of {MAX_UNPACKED_BYTES // 2**30} GiB when unpacked.")
        with warnings.catch_warnings(action="ignore"):  # about styles and extensions, which are not read
            book = openpyxl.load_workbook(io.BytesIO(content), read_only=True, data_only=True, keep_links=False)
            with closing(book):
                records = list(_chosen_sheet(book, {fold(name) for name in wanted}, where))
    except UserError:
        raise
    except Exception as error:  # the zip, XML and workbook readers each have their own
        raise UserError(f"{where} is not a readable workbook ({error}). Save it as .xlsx with no password.") from None
    width = max((len(cells) for _, cells in records), default=0)
    return rows_under_header(((line, cells + [""] * (width - len(cells))) for line, cells in records), where, "")


def _chosen_sheet(book: Any, wanted: set[str], where: str) -> Iterator[Record]:
    found = []
    for sheet in book.worksheets:
        if sheet.sheet_state == "visible" and (top := list(islice(_records(sheet), HEADER_SEARCH_ROWS))):
            found.append((max(header_rank(cells, wanted, -line) for line, cells in top), sheet))
    if not found:
        return iter(())
    rank, sheet = max(found, key=lambda entry: entry[0][:2])
    # A sheet with one column, such as notes, is no rival to a table.
    if len(rivals := [repr(other.title) for own, other in found if own[:2] == (len(wanted), rank[1])]) > 1:
        raise UserError(f"{where}: the rows could be in any of the sheets {', '.join(rivals)}. Hide all but one.")
    return (record for record in _records(sheet) if record[0] >= -rank[-1])


def _records(sheet: Any) -> Iterator[Record]:
    sheet.reset_dimensions()  # some programs write wrong ones
    for line, row in enumerate(sheet.iter_rows(), 1):
        cells = list(map(_text, row[:MAX_COLUMNS]))
        while cells and not cells[-1].strip():
            cells.pop()
        if cells:
            yield line, cells


def _text(cell: Any) -> str:
    """Close to what the cell shows: a whole number has no point, a code keeps its zeros, and a date has no time."""
    value = cell.value
    if isinstance(value, datetime):
        return value.date().isoformat() if value.time() == time() else value.isoformat(" ")
    if isinstance(value, int | float) and not isinstance(value, bool):
        if padded := re.fullmatch(r"(0+)(?:\.(0+))?", cell.number_format or ""):
            shown = f"{value:0{len(padded[0])}.{len(padded[2] or '')}f}"
            return shown if float(shown) == value else f"{value:.15g}"
        return str(value) if isinstance(value, int) else f"{value:.15g}"
    return as_text(value)
