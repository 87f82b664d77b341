"""Reads regular files many times faster than the careful readers can, with the same result.

polars repairs what it does not understand without a word, so it gets only text that matches a strict grammar.
"""

import io
import re

import polars as pl

from stackelberg_core.datasets.rows import LINE, fold

# A surrogate must be one of a pair.
_HEX = "[0-9a-fA-F]"
_ESCAPE = rf'\\(?:["\\/bfnrt]|u(?:[0-9a-cA-Ce-fE-F]{_HEX}|[dD][0-7]|[dD][89abAB]{_HEX}{{2}}\\u[dD][c-fC-F]){_HEX}{{2}})'
_JSON_VALUE = rf'(?:"(?:[^"\\\x00-\x1f]|{_ESCAPE})*"|0|-?[1-9][0-9]{{0,14}}|null)'
_MOST_COLUMNS = 100


def _matches(text: str, line: str) -> bool:
    """Rust's regular expressions take linear time."""
    return bool(pl.Series([text]).str.contains(rf"\A(?:{line}\n)*(?:{line})?\z").item())


def regular_delimited(body: str, separator: str, header: list[str], first_line: int) -> pl.DataFrame | None:
    """The rows after the header, if each has as many cells as that and plain quoting."""
    mark = f"\\x{ord(separator):02x}"
    cell, names = rf'(?:"(?:[^"]|"")*"|[^"\n{mark}]*)', [str(index) for index in range(len(header))]
    if not 1 < len(header) <= _MOST_COLUMNS or not body.strip() or body[0] == "\ufeff":
        return None
    if not _matches(body, rf"(?:{cell}(?:{mark}{cell}){{{len(header) - 1}}})?"):
        return None
    schema = dict.fromkeys(names, pl.String)
    # A first line of our own keeps polars from skipping blank ones, which would shift the line numbers.
    content = f"{separator.join(names)}\n{body}".encode()
    frame = pl.read_csv(content, separator=separator, schema=schema).fill_null("")
    breaks = pl.sum_horizontal(pl.all().str.count_matches("\n", literal=True)).cast(pl.Int64)
    lines = first_line + pl.int_range(pl.len()) + breaks.cum_sum() - breaks
    repeats = pl.all_horizontal(
        pl.col(name).str.strip_chars_start(" ") == own for name, own in zip(names, header, strict=True)
    )
    return frame.with_columns(lines.alias(LINE)).filter(~repeats)


def regular_json_lines(text: str) -> pl.DataFrame | None:
    """Two or more lines that are each an object of text and whole numbers, all with the same keys in one order."""
    if not (first := re.match(r"(\{[^\n]{0,100000})\n\{", text)):
        return None
    keys = re.findall(r'[{,] ?"([A-Za-z0-9_ ]+)" ?:', first[1])
    pairs = ",".join(rf' ?"{key}" ?: ?{_JSON_VALUE}' for key in keys)
    if not 0 < len(keys) < len({fold(key) for key in [*keys, LINE]}) <= _MOST_COLUMNS:
        return None
    if not _matches(text, rf"\{{{pairs} ?\}}\r?"):
        return None
    frame = pl.read_ndjson(io.BytesIO(text.encode()), schema=dict.fromkeys(keys, pl.String))
    return frame.with_columns((pl.int_range(pl.len()) + 1).alias(LINE))
