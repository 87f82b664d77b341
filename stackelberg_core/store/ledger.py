"""Counts how often held-out rows have been used to compare two programs."""

from collections.abc import Sequence

import polars as pl

from stackelberg_core.store.home import Home
from stackelberg_core.store.tables import RunTables, load_table


def record_look(home: Home, run_id: str, comparison: str, row_ids: Sequence[str]) -> int:
    """Notes the look before it is taken, and returns its number: one more than the most that any of its rows has had.

    The same two programs compared again on the same rows are the same look, since the answers are the same.
    Writing before reading needs no lock: of two looks at once, at least one counts the other.
    """
    RunTables(home, run_id).write("looks", comparison, [{"comparison": comparison, "row_id": i} for i in row_ids])
    earlier = load_table(home, "looks").filter(pl.col("comparison") != comparison, pl.col("row_id").is_in(row_ids))
    most = earlier.group_by("row_id").agg(pl.col("comparison").n_unique()).select(pl.max("comparison"))
    return int(most.item() or 0) + 1
