"""Append-only Parquet tables: a folder each, and a file for each part."""

import io
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import polars as pl

from stackelberg_core.store.home import Home, write_atomically
from stackelberg_core.store.schema import FORMAT, TABLES

_TYPES: dict[str, Any] = {
    "VARCHAR": pl.String,
    "BIGINT": pl.Int64,
    "BIGINT[]": pl.List(pl.Int64),
    "DOUBLE": pl.Float64,
    "BOOLEAN": pl.Boolean,
    "TIMESTAMPTZ": pl.Datetime("us", "UTC"),
}


def write_parquet(path: Path, frame: pl.DataFrame) -> None:
    buffer = io.BytesIO()
    frame.write_parquet(buffer, metadata={"stackelberg_format": str(FORMAT)})
    write_atomically(path, buffer.getvalue())


class RunTables:
    """One run's parts. A stage that is run again writes the same part again, so nothing is counted twice."""

    def __init__(self, home: Home, run_id: str) -> None:
        self._home, self._run_id = home, run_id

    def write(self, table: str, part: str, rows: Sequence[Mapping[str, Any]]) -> None:
        frame = pl.DataFrame(rows, schema=_schema(table))
        write_parquet(self.path(table, part), frame.with_columns(run_id=pl.lit(self._run_id)))

    def read(self, table: str, part: str) -> list[dict[str, Any]]:
        return pl.read_parquet(self.path(table, part), glob=False).to_dicts()

    def path(self, table: str, part: str) -> Path:
        return self._home.tables / table / f"{self._run_id}-{part}.parquet"


def scan(home: Home, table: str) -> pl.LazyFrame:
    files = sorted((home.tables / table).glob("*.parquet"))
    return pl.scan_parquet(files, glob=False) if files else pl.LazyFrame(schema=_schema(table))


def _schema(table: str) -> dict[str, Any]:
    return {name: _TYPES[kind] for name, kind in TABLES[table].items()}
