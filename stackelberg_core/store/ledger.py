"""Counts how often held-out rows have been used to compare two programs."""

from collections.abc import Sequence

import polars as pl
from filelock import FileLock

from stackelberg_core.store.home import Home
from stackelberg_core.store.tables import RunTables, scan


def record_look(home: Home, run_id: str, comparison: str, row_ids: Sequence[str]) -> int:
    """Notes the look before it is taken, and returns its number: one more than the most that any of its rows has had.

    The same two programs compared again on the same rows are the same look, since the answers are the same.
    """
    with FileLock(home.root / "ledger.lock"):
        earlier = scan(home, "looks").filter(pl.col("comparison") != comparison, pl.col("row_id").is_in(row_ids))
        most = earlier.group_by("row_id").agg(pl.col("comparison").n_unique()).select(pl.max("comparison")).collect()
        rows = [{"comparison": comparison, "row_id": row_id} for row_id in row_ids]
        RunTables(home, run_id).write("looks", comparison, rows)
    return int(most.item() or 0) + 1
