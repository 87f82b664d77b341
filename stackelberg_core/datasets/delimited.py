"""CSV and its relatives, as people save them."""

import csv
import io
from collections.abc import Iterator, Sequence
from itertools import islice

from stackelberg_core.datasets.rows import fold
from stackelberg_core.errors import UserError

_SEPARATORS = ",\t;|"
_HEADER_SEARCH_ROWS = 50
_SAMPLE_CHARACTERS = 2**18

Record = tuple[int, list[str]]


def parse_delimited(text: str, wanted: Sequence[str], where: str) -> tuple[list[str], list[Record]]:
    """The header, and each row after it with its line number."""
    separator, header_line = _find_header(text[:_SAMPLE_CHARACTERS], {fold(name) for name in wanted})
    csv.field_size_limit(max(csv.field_size_limit(), len(text)))
    records = (record for record in _records(text, separator, where) if record[0] >= header_line)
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


def _find_header(sample: str, wanted: set[str]) -> tuple[str, int]:
    """The separator and the line under which most of the wanted columns appear; failing that, most cells."""
    best, found = (-1, -1, 0), (_SEPARATORS[0], 1)
    for separator in _SEPARATORS:
        records = list(islice(_records(sample, separator), _HEADER_SEARCH_ROWS))
        for index, (line, cells) in enumerate(records):
            names = {fold(cell) for cell in cells} - {""}
            following = records[index + 1 : index + 6]
            fits = all(len(other) == len(cells) for _, other in following[:1]) and "sep=" not in names
            rank = len(wanted & names), min(len(names), 2) * fits, -line
            if rank > best:
                best, found = rank, (separator, line)
    return found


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
