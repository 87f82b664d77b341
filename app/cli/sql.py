from typing import Annotated

import typer

from stackelberg_app.cli.output import AsJson, CsvPath, print_json, print_table

_MOST_SHOWN = 200


def sql(
    query: Annotated[str, typer.Argument(help='Such as "SELECT * FROM runs".')],
    csv: CsvPath = None,
    as_json: AsJson = False,
) -> None:
    """Query the results with DuckDB. Its tables include runs, candidates, rollouts, calls and changes."""
    from stackelberg_core.store import sql as store
    from stackelberg_core.store.export import write_csv
    from stackelberg_core.store.home import Home

    columns, rows = store.query(Home.at(), query, None if csv or as_json else _MOST_SHOWN + 1)
    if csv:
        write_csv(csv, columns, rows)
    if as_json:
        return print_json({"rows": [dict(zip(columns, row, strict=True)) for row in rows]})
    if csv:
        return print(f"Wrote {len(rows):,} rows to {csv}.")
    print_table(columns, rows[:_MOST_SHOWN])
    if len(rows) > _MOST_SHOWN:
        print(f"These are the first {_MOST_SHOWN} rows. --csv and --json give them all.")
    return None
