import logging
from typing import Annotated

import typer

from stackelberg_app.cli.output import AsJson, CsvPath, Program, UseCache, print_json, printable
from stackelberg_core.errors import UserError


def run(
    program: Program,
    text: Annotated[str | None, typer.Argument(help="The input, for a program that reads one column.")] = None,
    inputs: Annotated[list[str] | None, typer.Option("--input", help="TEXT, or COLUMN=TEXT. Repeatable.")] = None,
    data: Annotated[str | None, typer.Option(help="A file of inputs. It needs no answers.")] = None,
    csv: CsvPath = None,
    cache: UseCache = True,
    as_json: AsJson = False,
) -> None:
    """Answer one input, or a file of them."""
    import asyncio

    from stackelberg_core.datasets.rows import LINE, rows_of
    from stackelberg_core.program.predict import predict
    from stackelberg_core.program.trace import Trace
    from stackelberg_core.search.intake import read_source
    from stackelberg_core.search.loading import load_program
    from stackelberg_core.store.audited import audited_gateway
    from stackelberg_core.store.export import write_csv
    from stackelberg_core.store.home import Home, location

    loaded = load_program(program)
    columns, typed = loaded.graph.columns, [*([] if text is None else [text]), *(inputs or [])]
    if bool(typed) == bool(data):
        raise UserError("Give either an input or --data FILE.")
    if data and csv and location(data) == location(csv):
        raise UserError("--csv would overwrite --data. Name another file.")
    if data:
        table = read_source(loaded, data, (columns, [*filter(None, [loaded.group])]))
        lines, rows = table[LINE].to_list(), rows_of(table.drop(LINE))
    else:
        lines, rows = [1], [_typed_row(typed, columns)]

    async def answer() -> list[Trace]:
        async with audited_gateway(Home.at(), loaded, "run", cache=cache) as gateway:
            return await predict(loaded, rows, gateway)

    traces = asyncio.run(answer())
    failures = [
        f"Row {line} got no answer: {trace.error}" for line, trace in zip(lines, traces, strict=True) if trace.error
    ]
    if len(failures) == len(traces):
        raise UserError(failures[0])
    if csv:
        answered = ([*row.values(), trace.answer, trace.error] for row, trace in zip(rows, traces, strict=True))
        write_csv(csv, [*rows[0], f"{loaded.name} output", f"{loaded.name} error"], answered)
    if as_json:
        steps = [{name: step.output for name, step in trace.steps.items()} for trace in traces]
        print_json({"outputs": [trace.answer for trace in traces], "steps": steps})
    elif not csv:
        for trace in traces:
            # One line a row, so that the answers line up with the file.
            print(printable((trace.answer or "").replace("\n", "\\n") if data else trace.answer))
    for failure in failures[:5]:
        logging.getLogger("stackelberg").warning("%s", failure)
    if failures:
        raise typer.Exit(1)


def _typed_row(typed: list[str], columns: list[str]) -> dict[str, str]:
    from stackelberg_core.datasets.rows import fold

    if len(typed) == len(columns) == 1 and not fold(typed[0]).startswith(f"{fold(columns[0])}="):
        return {columns[0]: typed[0]}
    if not all("=" in pair for pair in typed):
        raise UserError("Name each input: " + " ".join(f'--input "{column}=…"' for column in columns))
    return {name: value for name, _, value in (pair.partition("=") for pair in typed)}
