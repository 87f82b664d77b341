"""The ingest and validate stages: from a spec's files to checked and split rows."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import polars as pl

from stackelberg_core.datasets.checking import check_table
from stackelberg_core.datasets.reading import parse_table, read_bytes
from stackelberg_core.datasets.rows import Row
from stackelberg_core.datasets.splits import HELD_OUT, KEY, Part, split
from stackelberg_core.errors import UserError
from stackelberg_core.search.spec import Spec, needs_of

# Rows come in the order of a hash, so the first so many are a fair sample. No real budget reaches more.
MOST_SEARCH_ROWS, MOST_HELD_OUT_ROWS = 5_000, 10_000


@dataclass(frozen=True)
class DataFile:
    path: str
    content: bytes


@dataclass(frozen=True)
class Rows:
    search: list[Row]
    held_out: list[Row]

    @classmethod
    def of(cls, table: pl.DataFrame) -> Self:
        search, held_out = (table.filter(pl.col(HELD_OUT) == sealed).drop(HELD_OUT) for sealed in (False, True))
        return cls([*search.head(MOST_SEARCH_ROWS).to_dicts()], [*held_out.head(MOST_HELD_OUT_ROWS).to_dicts()])

    @property
    def search_ids(self) -> list[str]:
        return [row[KEY] for row in self.search]

    @property
    def held_out_ids(self) -> list[str]:
        return [row[KEY] for row in self.held_out]


def fetch_files(spec: Spec) -> dict[str, DataFile]:
    if not spec.data_files:
        raise UserError("The spec names no rows. Add a line such as `data: rows.csv`.")
    return {name: DataFile(path, read_bytes(path)) for name, path in spec.data_files.items()}


def columns_of(spec: Spec) -> tuple[list[str], list[str]]:
    """The columns that the data must have, and those that it may have: labels for the other modules."""
    needed = [*spec.graph.columns, spec.target, *filter(None, [spec.group])]
    return needed, [name for name in spec.modules if name != spec.graph.output]


def read_parts(spec: Spec, files: Mapping[str, DataFile]) -> dict[str, Part]:
    return {name: Part(f.path, parse_table(f.content, f.path, *columns_of(spec))) for name, f in files.items()}


def check_parts(spec: Spec, parts: Mapping[str, Part]) -> dict[str, Part]:
    return {name: Part(p.where, check_table(p.table, needs_of(spec), p.where)) for name, p in parts.items()}


def split_parts(spec: Spec, parts: Mapping[str, Part]) -> pl.DataFrame:
    return split(parts, needs_of(spec))
