"""Each condition's scores in a few figures."""

import polars as pl

from stackelberg_core.payoff.interval import paired_interval, score_range
from stackelberg_core.store.records import Record

_CONDITION = ["condition", "concept", "intensity"]


class Line(Record):
    """Failed rows are in `failed` alone. The difference is from neutral, on the rows that both have scored."""

    task: str | None  # None is all of them
    condition: str
    concept: str | None
    intensity: float | None
    count: int
    failed: int
    mean: float | None
    deviation: float | None
    min: float | None
    max: float | None
    difference: float | None = None
    low: float | None = None
    high: float | None = None


def summarize(results: pl.DataFrame) -> list[Line]:
    """Over all rows, and then for each task if there are several."""
    neutral = results.filter(pl.col("condition") == "neutral").select("row_index", neutral="score")
    paired = results.join(neutral, on="row_index", how="left", maintain_order="left")
    _, reach = score_range(results["score"].drop_nulls())
    parts = [paired.with_columns(task=None)]
    parts += paired.partition_by("task") if results["task"].n_unique() > 1 else []
    return [_line(rows, reach) for part in parts for rows in part.partition_by(_CONDITION)]


def _line(rows: pl.DataFrame, reach: float) -> Line:
    score = pl.col("score")
    figures = {"mean": score.mean(), "deviation": score.std(), "min": score.min(), "max": score.max()}
    line = rows.select(pl.col("task", *_CONDITION).first(), count=score.count(), failed=score.null_count(), **figures)
    both = rows.select("source", difference=score - pl.col("neutral")).drop_nulls()
    if both.is_empty() or rows["condition"][0] == "neutral":
        return Line(**line.row(0, named=True))
    low, high = paired_interval(both["difference"].to_list(), both["source"].to_list(), reach)
    return Line(**line.row(0, named=True), difference=both["difference"].to_numpy().mean(), low=low, high=high)
