"""When each row of a program's data was first seen. That tells the newest rows in a file of any order."""

import uuid
from datetime import UTC, datetime

import polars as pl

from stackelberg_core.datasets.rows import KEY
from stackelberg_core.store.home import Home
from stackelberg_core.store.tables import RunTables, load_table


def note_arrivals(home: Home, name: str, row_ids: pl.Series) -> pl.DataFrame:
    """Records those that are new. Returns `row_id` and `seen_at` for all that the program has had."""
    known = load_table(home, "arrivals", f"{name}-").filter(pl.col("name") == name).select("row_id", "seen_at")
    new = row_ids.to_frame("row_id").join(known, "row_id", how="anti").with_columns(seen_at=datetime.now(UTC))
    if new.height:
        RunTables(home, f"{name}-data").write("arrivals", uuid.uuid4().hex[:12], new.with_columns(name=pl.lit(name)))
    return pl.concat([known, new])


def newest_first(table: pl.DataFrame, arrivals: pl.DataFrame) -> pl.DataFrame:
    """The table's rows with `seen_at`. Those that arrived together stay in the order of their keys."""
    dated = table.join(arrivals.group_by("row_id").min(), left_on=KEY, right_on="row_id")
    return dated.sort("seen_at", KEY, descending=[True, False])
