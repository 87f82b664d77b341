from typing import Annotated

import typer

from stackelberg_app.cli.output import AsJson, print_facts, print_json


def report(
    run: Annotated[
        str | None, typer.Argument(help="A run's id, or a program's name. The default is the latest.")
    ] = None,
    other: Annotated[str | None, typer.Argument(help="A second run, to compare with the first.")] = None,
    out: Annotated[str | None, typer.Option("--out", "-o", help="The default is named after the run.")] = None,
    as_json: AsJson = False,
) -> None:
    """Write a run's report, or compare two runs, in HTML."""
    from stackelberg_core.report.html import render_comparison, render_run
    from stackelberg_core.report.records import find_result
    from stackelberg_core.store.home import Home, location, write_atomically

    home = Home.at()
    results = [find_result(home, run), *([find_result(home, other)] if other else [])]
    page = render_comparison(home, *results) if other else render_run(home, *results)
    ids = [result.run_id for result in results]
    write_atomically(path := location(out or f"{'-against-'.join(ids)}.html"), page.encode())
    return print_json({"report": str(path), "runs": ids}) if as_json else print_facts({"Report": path})
