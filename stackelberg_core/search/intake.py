"""The ingest and validate stages: from a spec's files to checked and split rows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import polars as pl

from stackelberg_core.datasets.checking import check_table
from stackelberg_core.datasets.formats.table import GENERATED, BenchmarkReader
from stackelberg_core.datasets.reading import parse_table, read_bytes
from stackelberg_core.datasets.rows import HELD_OUT, KEY, Row, rows_of
from stackelberg_core.datasets.splits import Part, split
from stackelberg_core.errors import UserError
from stackelberg_core.functions import is_function
from stackelberg_core.program.candidate import SystemCandidate
from stackelberg_core.search.adversary import AS_GIVEN, Adversary
from stackelberg_core.search.spec import Spec, needs_of
from stackelberg_core.store.records import Stored

# Rows come in the order of a hash, so the first so many are a fair sample. No real budget reaches more.
MOST_SEARCH_ROWS, MOST_HELD_OUT_ROWS = 5_000, 10_000


@dataclass(frozen=True)
class DataFile:
    path: str
    content: bytes


class DataPaths(Stored):
    files: dict[str, str]  # by split


@dataclass(frozen=True)
class Rows:
    search: list[Row]
    held_out: list[Row]
    shares: Mapping[str, float]  # of ordinary input, for each of the adversary's moves

    @classmethod
    def of(cls, table: pl.DataFrame, spec: Spec) -> Self:
        if spec.robust:
            adversary = Adversary(spec, table)
            sides = adversary.rows(MOST_SEARCH_ROWS, held_out=False), adversary.rows(MOST_HELD_OUT_ROWS, held_out=True)
            return cls(*sides, adversary.shares)
        search, held_out = (
            rows_of(table[(table[HELD_OUT] == sealed).arg_true().head(most)].drop(HELD_OUT))
            for sealed, most in ((False, MOST_SEARCH_ROWS), (True, MOST_HELD_OUT_ROWS))
        )
        return cls([*search], [*held_out], {AS_GIVEN: 1.0})

    @property
    def search_ids(self) -> list[str]:
        return [row[KEY] for row in self.search]

    @property
    def held_out_ids(self) -> list[str]:
        return [row[KEY] for row in self.held_out]


def makes_own_rows(program: SystemCandidate) -> bool:
    return bool(program.benchmark and program.benchmark.format.generate)


def sources_of(spec: Spec) -> dict[str, str]:
    """Each split's path."""
    if not spec.data_files and not makes_own_rows(spec):
        example = "FILE`, with the benchmark's published file" if spec.benchmark else "rows.csv`"
        raise UserError(f"The spec names no rows. Add a line such as `data: {example}.")
    return spec.data_files or {"train": GENERATED}


def fetch_files(spec: Spec) -> dict[str, DataFile]:
    paths = sources_of(spec)
    return {name: DataFile(path, read_bytes(path) if spec.data_files else b"") for name, path in paths.items()}


def read_source(
    program: SystemCandidate,
    path: str,
    columns: tuple[Sequence[str], Sequence[str]],
    content: bytes | None = None,
    limit: int | None = None,
) -> pl.DataFrame:
    """In the format of the program's benchmark, if it has one. `columns` are the needed and the optional ones."""
    if program.benchmark:
        return BenchmarkReader(program.benchmark, program.models["task"], *columns).read(path, content, limit)
    return parse_table(read_bytes(path) if content is None else content, path, *columns)[:limit]


def columns_of(spec: Spec) -> tuple[list[str], list[str]]:
    """The columns that the data must have, and those that it may have: labels for the other modules."""
    others = {name: module.metric for name, module in spec.modules.items() if name != spec.graph.output}
    labelled = [name for name, metric in others.items() if metric and not is_function(metric)]
    named = filter(None, [spec.group, spec.robust.slice if spec.robust else None])
    return [*spec.graph.columns, spec.target, *named, *labelled], list(others)


def read_parts(spec: Spec, files: Mapping[str, DataFile]) -> dict[str, Part]:
    return {name: Part(f.path, read_source(spec, f.path, columns_of(spec), f.content)) for name, f in files.items()}


def check_parts(spec: Spec, parts: Mapping[str, Part]) -> dict[str, Part]:
    return {name: Part(p.where, check_table(p.table, needs_of(spec), p.where)) for name, p in parts.items()}


def split_parts(spec: Spec, parts: Mapping[str, Part]) -> pl.DataFrame:
    return split(parts, needs_of(spec))


def table_of(spec: Spec, files: Mapping[str, DataFile]) -> pl.DataFrame:
    return split_parts(spec, check_parts(spec, read_parts(spec, files)))
