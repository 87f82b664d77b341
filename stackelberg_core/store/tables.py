"""Append-only Parquet tables: a folder each, and a file for each part."""

import io
from collections.abc import Mapping, Sequence
from typing import Any

import polars as pl
from upath import UPath

from stackelberg_core.models.account import Attempt
from stackelberg_core.store.home import Home, files_in, read_all, write_atomically
from stackelberg_core.store.schema import FORMAT, TABLES

_TYPES: dict[str, Any] = {
    "VARCHAR": pl.String,
    "BIGINT": pl.Int64,
    "BIGINT[]": pl.List(pl.Int64),
    "VARCHAR[]": pl.List(pl.String),
    "FLOAT[]": pl.List(pl.Float32),
    "DOUBLE": pl.Float64,
    "BOOLEAN": pl.Boolean,
    "TIMESTAMPTZ": pl.Datetime("us", "UTC"),
}


class RunTables:
    """One run's parts. A stage that is run again writes the same part again, so nothing is counted twice."""

    def __init__(self, home: Home, run_id: str) -> None:
        self._home, self._run_id = home, run_id

    def write(self, table: str, part: str, rows: Sequence[Mapping[str, Any]] | pl.DataFrame) -> None:
        frame = rows if isinstance(rows, pl.DataFrame) else pl.DataFrame(rows, schema=_schema(table))
        frame = frame.with_columns(run_id=pl.lit(self._run_id)).select(*TABLES[table]).cast(_schema(table))  # type: ignore[arg-type]
        frame.write_parquet(buffer := io.BytesIO(), compression="lz4", metadata={"stackelberg_format": str(FORMAT)})
        write_atomically(self.path(table, part), buffer.getvalue())

    def write_audit(self, attempts: Sequence[Attempt]) -> None:
        if attempts:
            frame = pl.DataFrame(attempts, schema=Attempt._fields, orient="row", infer_schema_length=None)
            self.write("audit", "all", frame.with_columns((pl.col("started_at") * 1e6).cast(pl.Int64)))

    def read(self, table: str, part: str) -> list[dict[str, Any]]:
        return pl.read_parquet(self.path(table, part).read_bytes()).to_dicts()

    def path(self, table: str, part: str) -> UPath:
        return self._home.tables / table / f"{self._run_id}-{part}.parquet"


def load_table(home: Home, table: str, prefix: str = "") -> pl.DataFrame:
    """The parts of the runs whose ids start with `prefix`."""
    files = [file for file in files_in(home.tables / table, ".parquet") if file.name.startswith(prefix)]
    parts = [empty_table(table), *map(pl.read_parquet, read_all(files))]
    return pl.concat(parts, how="diagonal")


def empty_table(table: str) -> pl.DataFrame:
    return pl.DataFrame(schema=_schema(table))


def _schema(table: str) -> dict[str, Any]:
    return {name: _TYPES[kind] for name, kind in TABLES[table].items()}
