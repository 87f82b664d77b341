"""CSV and its relatives, as people save them."""

import csv
import io
from collections.abc import Iterator, Sequence
from itertools import islice, zip_longest
from typing import NamedTuple

from stackelberg_core.datasets.rows import fold
from stackelberg_core.errors import UserError

_SEPARATORS = ",\t;|"
HEADER_SEARCH_ROWS = 50
_SAMPLE_CHARACTERS = 2**18

Record = tuple[int, list[str]]


class Layout(NamedTuple):
    separator: str
    header: list[str]
    line: int  # the header's
    body_line: int
    body_start: int  # in characters


def find_header(text: str, wanted: Sequence[str]) -> Layout:
    """The separator and the line under which most of the wanted columns appear; failing that, most cells."""
    sample, names = text[:_SAMPLE_CHARACTERS], {fold(name) for name in wanted}
    csv.field_size_limit(max(csv.field_size_limit(), len(text)))
    best: tuple[tuple[int, int, int], str, list[str]] = (-1, -1, -1), _SEPARATORS[0], []
    for separator in _SEPARATORS:
        records = list(islice(_records(sample, separator), HEADER_SEARCH_ROWS))
        for (line, cells), following in zip_longest(records, records[1:]):
            fits = not following or len(following[1]) == len(cells)
            if (rank := header_rank(cells, names, -line, fits=fits)) > best[0]:
                best = rank, separator, cells
    (*_, line), separator, header = best
    body_line = -line + 1 + "".join(header).count("\n")
    return Layout(
        separator, header, -line, body_line, sum(map(len, islice(io.StringIO(sample, newline=""), body_line - 1)))
    )


def header_rank(cells: list[str], wanted: set[str], last: int, *, fits: bool = True) -> tuple[int, int, int]:
    names = {fold(cell) for cell in cells} - {""}
    return len(wanted & names), min(len(names), 2) * (fits and "sep=" not in names), last


def parse_delimited(text: str, layout: Layout, where: str) -> tuple[list[str], list[Record]]:
    records = (record for record in _records(text, layout.separator, where) if record[0] >= layout.line)
    return rows_under_header(records, where, layout.separator)


def rows_under_header(records: Iterator[Record], where: str, separator: str) -> tuple[list[str], list[Record]]:
    """The header, and each row after it with its line number."""
    if not (first := next(records, None)):
        return [], []
    header, rows = first[1], []
    named = max(index for index, name in enumerate(header, 1) if name.strip())
    for line, cells in records:
        if len(cells) < named or any(cell.strip() for cell in cells[len(header) :]):
            mend = f"Put text that holds {separator!r} in double quotes" if len(cells) > named else "Fill or delete it"
            count = f"{len(cells)} cell{'s' * (len(cells) > 1)}"
            raise UserError(f"{where}, line {line}: {count}, where the header has {named}. {mend}.")
        if cells != header:  # files that were joined end to end repeat it
            rows.append((line, (cells + [""] * len(header))[: len(header)]))
    return header, rows


def _records(text: str, separator: str, where: str | None = None) -> Iterator[Record]:
    """Rows that are not blank. With `where`, broken quoting is an error; without, it is read past."""
    reader = csv.reader(io.StringIO(text, newline=None), delimiter=separator, skipinitialspace=True, strict=bool(where))
    line = 1
    try:
        for cells in reader:
            if "".join(cells).strip():
                yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        if where:
            mend = 'Close the quote, and write a quote inside quoted text as ""'
            raise UserError(f"{where}, line {line}: broken quoting ({error}). {mend}.") from None
