"""The stages before the first round: ingest, validate, and generate the population."""

import json

import polars as pl

from stackelberg_core.datasets.rows import KEY
from stackelberg_core.datasets.splits import Part
from stackelberg_core.search.adversary import move_of
from stackelberg_core.search.intake import check_parts, read_parts, split_parts
from stackelberg_core.search.options import setting_options
from stackelberg_core.search.run import Run
from stackelberg_core.search.state import SearchState
from stackelberg_core.store.tables import write_parquet


def ingest(run: Run) -> list[str]:
    """Copies each data file into the run's folder as a table of text. Returns the names of the splits."""
    run.announce("reading the data")
    parts = read_parts(run.spec, run.files)
    for name, part in parts.items():
        write_parquet(run.folder / f"{name}.parquet", part.table)
    return list(parts)


async def validate(run: Run, splits: list[str]) -> int:
    """Checks the rows, the metric and the budget, and seals the held-out rows. Returns the number of rows."""
    tables = {name: pl.read_parquet(run.folder / f"{name}.parquet", glob=False) for name in splits}
    parts = {name: Part(run.files[name].path, table) for name, table in tables.items()}
    table = split_parts(run.spec, check_parts(run.spec, parts))
    write_parquet(run.folder / "rows.parquet", table)
    run.plan(SearchState()).check_affordable(run.spec)
    await run.parts.evaluator.scorer.check(run.rows.search[0])
    await run.own_scorers.check(run.rows.search[0])
    listed = [
        {"row_id": row[KEY], "expected": row[run.spec.target], "held_out": rows is run.rows.held_out}
        | {"move": move_of(row)}
        | {"inputs": json.dumps({column: row[column] for column in run.spec.graph.columns}, ensure_ascii=False)}
        for rows in (run.rows.search, run.rows.held_out)
        for row in rows
    ]
    run.tables.write("rows", "all", listed)
    return table.height


def generate_population(run: Run) -> SearchState:
    """The strategies that the spec itself offers. Demos and edits join once the baseline has been run."""
    return SearchState(changes=tuple(setting_options(run.space(SearchState()))))
