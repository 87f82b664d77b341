"""Reads a data file into a table of text. No cell is ever retyped: `007`, `NA` and `no` stay as they are."""

import io
import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from itertools import islice
from pathlib import PurePosixPath
from typing import Any, BinaryIO

import fsspec
import polars as pl
from charset_normalizer import from_bytes

from stackelberg_core.datasets.delimited import find_header, parse_delimited
from stackelberg_core.datasets.regular import regular_delimited, regular_json_lines
from stackelberg_core.datasets.rows import LINE, as_text, fold, match_columns
from stackelberg_core.datasets.workbooks import parse_workbook
from stackelberg_core.errors import UserError

MAX_FILE_BYTES = 2**30
MAX_CELL_CHARACTERS = 4_000_000
_BUFFER_BYTES = 2**20
_DELIMITED, _JSON, _PARQUET = (".csv", ".tsv", ".txt"), (".json", ".jsonl", ".ndjson"), (".parquet",)
_WORKBOOK = ".xlsx", ".xlsm"


@contextmanager
def _reading(path: str) -> Iterator[None]:
    try:
        yield
    except FileNotFoundError:
        hint = " In a spec, a path is taken from the spec's folder." * PurePosixPath(path).is_absolute()
        raise UserError(f"There is no file {path}.{hint}") from None
    except Exception as error:  # each filesystem has its own
        raise (error if isinstance(error, UserError) else UserError(f"Cannot read {path}: {error}")) from None


def _check_size(size: int, path: str) -> None:
    if size > MAX_FILE_BYTES:
        raise UserError(f"{path} is over the limit of {MAX_FILE_BYTES // 2**30} GiB. Use a sample of its rows.")


def read_bytes(path: str) -> bytes:
    with _reading(path):
        filesystem, inner = fsspec.core.url_to_fs(path, use_listings_cache=False)
        _check_size(filesystem.size(inner), path)
        return bytes(filesystem.cat_file(inner))


def opened(path: str) -> BinaryIO:
    with _reading(path):
        filesystem, inner = fsspec.core.url_to_fs(path, use_listings_cache=False)
        return io.BufferedReader(filesystem.open(inner), _BUFFER_BYTES)


def decode(content: bytes, where: str) -> str:
    try:
        return content.decode(json.detect_encoding(content))
    except UnicodeDecodeError as error:
        # Not one guess among all encodings: that takes some valid UTF-8 for Windows-1252.
        if content[: error.start].isascii() and (western := from_bytes(content, cp_isolation=["cp1252"]).best()):
            return str(western)
        line = content.count(b"\n", 0, error.start) + 1
        raise UserError(
            f"{where}, line {line}: the text is not UTF-8. Save the file as UTF-8 (in Excel, 'CSV UTF-8')."
        ) from None


def text_lines(path: str) -> dict[int, str]:
    """Those that are not blank, by number."""
    lines = enumerate(decode(read_bytes(path), path).splitlines(), 1)
    return {number: line.strip() for number, line in lines if line.strip()}


def read_table(path: str, needed: Sequence[str] = (), optional: Sequence[str] = ()) -> pl.DataFrame:
    return parse_table(read_bytes(path), path, needed, optional)


def parse_table(
    content: bytes, path: str, needed: Sequence[str], optional: Sequence[str], bare: str | None = None
) -> pl.DataFrame:
    """Columns that the spec names take its spelling. Cells lose their padding, and empty rows are dropped.

    With `bare`, a JSON value that is no object is a row with that one column.
    """
    suffix = PurePosixPath(path).suffix.lower()
    if suffix not in (known := (*_DELIMITED, *_WORKBOOK, *_JSON, *_PARQUET)):
        raise UserError(f"{path}: cannot read {suffix or 'such'} files. Save it as one of {', '.join(known)}.")
    if suffix in _PARQUET:
        try:
            return from_frame(pl.read_parquet(io.BytesIO(content)), needed, optional, path)
        except pl.exceptions.PolarsError as error:
            raise UserError(f"{path} is not a readable Parquet file: {error}") from None
    if suffix in _WORKBOOK:
        header, rows = parse_workbook(content, needed, path)
    elif suffix in _JSON:
        if (frame := regular_json_lines(text := decode(content, path))) is None:
            records = ((n, {bare: r} if bare and not isinstance(r, dict) else r) for n, r in _json_records(text, path))
            return from_records(records, needed, optional, path)
        return _table(frame.columns[:-1], frame.get_columns()[:-1], frame[LINE], needed, optional, path)
    else:
        layout = find_header(text := decode(content, path), needed)
        if (frame := regular_delimited(text, layout)) is not None:
            return _table(layout.header, frame.get_columns()[:-1], frame[LINE], needed, optional, path)
        header, rows = parse_delimited(text, layout, path)
    columns = [pl.Series([cells[index] for _, cells in rows], dtype=pl.String) for index in range(len(header))]
    return _table(header, columns, [line for line, _ in rows], needed, optional, path)


def from_frame(frame: pl.DataFrame, needed: Sequence[str], optional: Sequence[str], where: str) -> pl.DataFrame:
    columns = [
        column.cast(pl.String)
        if column.dtype == pl.String or column.dtype.is_integer()
        else pl.Series([as_text(value) for value in column.to_list()], dtype=pl.String)
        for column in frame
    ]
    return _table(frame.columns, columns, range(1, frame.height + 1), needed, optional, where)


def from_records(
    records: Iterable[tuple[int, Any]], needed: Sequence[str], optional: Sequence[str], where: str
) -> pl.DataFrame:
    lines: list[int] = []
    cells: dict[str, dict[int, str]] = {}
    names: dict[str, str] = {}
    for line, record in records:
        if not isinstance(record, Mapping):
            raise UserError(f'{where}, row {line}: expected an object of columns, such as {{"input": "…"}}.')
        for key, value in record.items():
            # Rows may spell a key differently, but two keys of one row are two columns.
            name = names.get(key) or names.setdefault(key, _first_spelling(str(key), cells, record))
            cells.setdefault(name, {})[len(lines)] = as_text(value)
        lines.append(line)
    try:
        columns = [pl.Series(list(map(column.get, range(len(lines)))), dtype=pl.String) for column in cells.values()]
    except UnicodeEncodeError as error:
        raise UserError(
            f"{where} holds half of a character in {error.object[:60]!r}. Mend or delete that row."
        ) from None
    return _table(list(cells), columns, lines, needed, optional, where)


def _first_spelling(key: str, known: Iterable[str], record: Mapping[str, Any]) -> str:
    return next((name for name in known if fold(name) == fold(key) and name not in record), key)


def stream_records(stream: BinaryIO, where: str) -> Iterator[tuple[int, Any]]:
    """JSON Lines are parsed only as far as they are asked for. Any other JSON is read whole."""
    if PurePosixPath(where).suffix.lower() not in _JSON:
        raise UserError(
            f"{where} is no JSON file. Name one that ends in {', '.join(_JSON)}, and unpack an archive first."
        )
    given = 0
    with _reading(where):
        with suppress(ValueError, RecursionError):  # the careful reader will name the cause
            for line, content in enumerate(iter(lambda: stream.readline(MAX_FILE_BYTES), b""), 1):
                if content.isspace():
                    continue
                if not isinstance(record := json.loads(content, parse_float=_Number), dict) or len(record) == 1:
                    break
                given += 1
                yield line, record
            else:
                return
        _check_size(stream.seek(0, io.SEEK_END), where)
        stream.seek(0)
        text = decode(stream.read(), where)
    yield from islice(_json_records(text, where), given, None)


def _json_records(text: str, where: str) -> Iterable[tuple[int, Any]]:
    """A list of objects, an object that holds one such list, or one object after another."""
    decoder = json.JSONDecoder(parse_float=_Number, parse_constant=_Number)
    values, position, line = [], 0, 1
    try:
        while (start := json.decoder.WHITESPACE.match(text, position).end()) < len(text):  # type: ignore[attr-defined]
            line += text.count("\n", position, start)
            value, position = decoder.raw_decode(text, start)
            values.append((line, value))
            line += text.count("\n", start, position)
    except json.JSONDecodeError as error:
        raise UserError(f"{where}, line {error.lineno}: not valid JSON ({error.msg}).") from None
    except (RecursionError, ValueError):
        raise UserError(f"{where}, line {line}: nested too deeply, or a number is too long.") from None
    if len(values) != 1:
        return values
    only = values[0][1]
    if isinstance(only, dict) and len(only) == 1 and isinstance(inner := next(iter(only.values())), list):
        only = inner
    return enumerate(only, 1) if isinstance(only, list) else values


class _Number(float):
    """Keeps the file's spelling, so that 1.10 does not become 1.1."""

    def __init__(self, spelling: str) -> None:
        self._spelling = spelling

    def __str__(self) -> str:
        return self._spelling


def _table(
    header: Sequence[str],
    columns: Sequence[pl.Series],
    lines: Sequence[int] | pl.Series,
    needed: Sequence[str],
    optional: Sequence[str],
    where: str,
) -> pl.DataFrame:
    if not len(lines):
        raise UserError(f"{where} has no rows.")
    spelling = match_columns(header, needed, optional, where)
    named: dict[str, pl.Series] = {}
    for number, (name, column) in enumerate(zip(header, columns, strict=True), 1):
        cells = column.fill_null("").str.strip_chars()
        label = spelling.get(name, name.strip())
        taken = label in named or label == LINE or (name not in spelling and label in spelling.values())
        if label or (cells != "").any():
            named[label if label and not taken else f"column {number}"] = cells
    table = pl.DataFrame(named | {LINE: pl.Series(lines, dtype=pl.Int64)})
    table = table.filter(pl.any_horizontal(pl.exclude(LINE) != "")) if named else table.clear()
    if table.is_empty():
        raise UserError(f"{where} has no rows.")
    long = table.filter(pl.any_horizontal(pl.exclude(LINE).str.len_bytes() > MAX_CELL_CHARACTERS))
    if (long := long.filter(pl.any_horizontal(pl.exclude(LINE).str.len_chars() > MAX_CELL_CHARACTERS))).height:
        raise UserError(
            f"{where}, row {long[LINE][0]}: a cell is over the limit of {MAX_CELL_CHARACTERS:,} characters."
        )
    return table
