"""A row is text by column name."""

import json
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from stackelberg_core.errors import UserError, did_you_mean
from stackelberg_core.hashing import digest

Row = Mapping[str, str]
LINE = "__line"  # where each row stands in its file, for messages
KEY, SOURCE, HELD_OUT = "__key", "__source", "__held_out"
_BUFFERED_ROWS = 32


def fold(name: str) -> str:
    return " ".join(name.split()).casefold()


def as_text(value: Any) -> str:
    """A Python value as JSON spells it. A missing one is empty."""
    if isinstance(value, str):
        return value
    if type(value).__module__ == "numpy":
        return as_text(value.tolist())
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return ""
    is_json = isinstance(value, bool | list | dict | tuple)
    return json.dumps(value, ensure_ascii=False, default=str) if is_json else str(value)


def match_columns(found: Sequence[str], needed: Sequence[str], optional: Iterable[str], where: str) -> dict[str, str]:
    """The spec's spelling of each found column that it names, whatever the case or padding."""
    spelling: dict[str, str] = {}
    for name in dict.fromkeys([*needed, *optional]):
        matches = [name] if found.count(name) == 1 else [column for column in found if fold(column) == fold(name)]
        if len(matches) > 1:
            raise UserError(f"{where} has {len(matches)} columns named {name!r}. Rename all but one.")
        if matches and spelling.setdefault(matches[0], name) != name and name in needed:
            raise UserError(f"The spec spells one column as {spelling[matches[0]]!r} and as {name!r}. Pick one.")
        if not matches and name in needed:
            raise UserError(f"{where} has no column {name!r}, which the spec needs. " + did_you_mean(name, found))
    return spelling


def rows_of(table: Any) -> list[dict[str, str]]:
    """A polars frame's rows. Equal cells share their memory, as the many rows of one long context must."""
    cells: dict[str, str] = {}
    rows = table.iter_rows(named=True, buffer_size=_BUFFERED_ROWS)
    return [{name: cells.setdefault(text, text) for name, text in row.items()} for row in rows]


def records_of(rows: Any) -> list[Any]:
    """The rows of a polars or pandas frame as dicts, and of anything else as they are."""
    if hasattr(rows, "to_dicts"):
        return list(rows.to_dicts())
    if hasattr(rows, "columns") and hasattr(rows, "notna"):
        return list(rows.astype(object).where(rows.notna(), None).to_dict("records"))
    return list(rows)


def as_row(given: Mapping[str, Any] | str, needed: Sequence[str], optional: Sequence[str], number: int) -> Row:
    if isinstance(given, str) and len(needed) == 1:
        given = {needed[0]: given}
    if not isinstance(given, Mapping):
        raise UserError(f"Row {number} is a {type(given).__name__}. Pass a dict with the keys {', '.join(needed)}.")
    spelling = match_columns([str(key) for key in given], needed, optional, f"Row {number}")
    return {spelling.get(str(key), str(key)): as_text(value).strip() for key, value in given.items()}


def input_key(row: Row, columns: Sequence[str]) -> str:
    """The same for rows whose inputs differ only in case or spacing."""
    return digest([fold(row[column]) for column in sorted(columns)])[:16]


def source_key(row: Row, columns: Sequence[str], group: str | None) -> str:
    """The same for rows that are not independent: those of one group, or else those with one input."""
    return digest(fold(row[group]))[:16] if group and row.get(group) else input_key(row, columns)
