"""Reads regular files many times faster than the careful readers can, with the same result.

polars repairs what it does not understand without a word, so it gets only text that matches a strict grammar.
"""

import re
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import polars as pl

from stackelberg_core.datasets.delimited import Layout
from stackelberg_core.datasets.rows import LINE, fold

# A surrogate must be one of a pair.
_HEX = "[0-9a-fA-F]"
_ESCAPE = rf'\\(?:["\\/bfnrt]|u(?:[0-9a-cA-Ce-fE-F]{_HEX}|[dD][0-7]|[dD][89abAB]{_HEX}{{2}}\\u[dD][c-fC-F]){_HEX}{{2}})'
_JSON_VALUE = rf'(?:"(?:[^"\\\x00-\x1f]|{_ESCAPE})*"|0|-?[1-9][0-9]{{0,14}}|null)'
_MOST_COLUMNS = 100


def _matches(content: bytes, line: str) -> bool:
    """Rust's regular expressions take linear time."""
    return bool(pl.Series([content]).cast(pl.String).str.contains(rf"\A(?:{line}\r?\n)*(?:{line})?\z").item())


def _read_if_all(line: str, content: bytes, read: Callable[[bytes], pl.DataFrame]) -> pl.DataFrame | None:
    """The check and the reading run side by side. What polars makes of other text is never looked at."""
    with ThreadPoolExecutor(1) as thread:
        frame = thread.submit(read, content)
        return frame.result() if _matches(content, line) else None


def regular_delimited(text: str, layout: Layout) -> pl.DataFrame | None:
    """The rows after the header, if each has as many cells as that and plain quoting."""
    separator, header, first_line = layout.separator, layout.header, layout.body_line
    mark, names = f"\\x{ord(separator):02x}", [str(index) for index in range(len(header))]
    cell = rf'(?:"(?:[^"\r]|"")*"|[^"\r\n{mark}]*)'
    # A first line of our own keeps polars from skipping blank ones, which would shift the line numbers.
    content = text.replace(text[: layout.body_start], f"{separator.join(names)}\n", 1).encode()
    line = rf"(?:{cell}(?:{mark}{cell}){{{len(header) - 1}}})?"
    read = partial(pl.read_csv, separator=separator, schema=dict.fromkeys(names, pl.String))
    if not 1 < len(header) <= _MOST_COLUMNS or (frame := _read_if_all(line, content, read)) is None:
        return None
    frame = frame.fill_null("")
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
    read = partial(pl.read_ndjson, schema=dict.fromkeys(keys, pl.String))
    frame = _read_if_all(rf"\{{{pairs} ?\}}", text.encode(), read)
    return None if frame is None else frame.with_columns((pl.int_range(pl.len()) + 1).alias(LINE))
