"""The stages before the first round: ingest, validate, and generate the population."""

import json

import polars as pl

from stackelberg_core.datasets.rows import HELD_OUT, KEY
from stackelberg_core.datasets.splits import refuse_too_few
from stackelberg_core.search.adversary import move_of
from stackelberg_core.search.intake import DataPaths, Rows, check_parts, read_parts, split_parts
from stackelberg_core.search.options import setting_options
from stackelberg_core.search.run import Run
from stackelberg_core.search.spec import needs_of
from stackelberg_core.search.state import SearchState
from stackelberg_core.store.arrivals import newest_first, note_arrivals


def ingest(run: Run) -> int:
    """Reads each data file as a table of text. Returns the number of rows."""
    run.announce("reading the data")
    run.data = read_parts(run.spec, run.files)
    return sum(part.table.height for part in run.data.values())


async def validate(run: Run) -> int:
    """Checks the rows, the metric and the budget, and seals the held-out rows. Returns the number of distinct rows."""
    table = split_parts(run.spec, check_parts(run.spec, run.data))
    arrivals = note_arrivals(run.home, run.spec.name, table[KEY])
    if run.newest:
        newest = newest_first(table, arrivals).head(run.newest)[KEY]
        table = table.filter(pl.col(KEY).is_in(newest.implode()) | (pl.col(HELD_OUT) & ("test" in run.data)))
        refuse_too_few(table, f"The newest {run.newest} rows", needs_of(run.spec))
    run.rows = Rows.of(table, run.spec)
    run.plan(SearchState()).check_affordable(run.spec)
    await run.parts.evaluator.scorer.check(run.rows.search[0])
    await run.own_scorers.check(run.rows.search[0])
    columns = run.spec.graph.columns
    listed = [
        {"row_id": row[KEY], "expected": row[run.spec.target], "held_out": rows is run.rows.held_out}
        | {"move": move_of(row), "inputs": json.dumps({name: row[name] for name in columns}, ensure_ascii=False)}
        for rows in (run.rows.search, run.rows.held_out)
        for row in rows
    ]
    run.tables.write("rows", "all", listed)
    DataPaths(files=run.spec.data_files).save(run.folder / "data.json")
    run.data = {}
    return table.height


def generate_population(run: Run) -> SearchState:
    """The strategies that the spec itself offers. Demos and edits join once the baseline has been run."""
    return SearchState(changes=tuple(setting_options(run.space(SearchState()), run.spec.search)))
