"""What earlier checks for drift mean for the cache."""

import polars as pl

from stackelberg_core.store.home import Home
from stackelberg_core.store.tables import load_table


def cache_epoch(home: Home, name: str) -> str:
    """Names the latest check that found the program's model changed. Replies cached before it are stale."""
    found = load_table(home, "checks", f"{name}-").filter(pl.col("drift"), name=name, kind="model").sort("checked_at")
    return str(found["run_id"][-1]) if found.height else ""
