import sys
from typing import Annotated

import typer

from stackelberg_app.cli.output import AsJson, Program, UseCache, print_facts, print_json, printable


def evaluate(
    program: Program,
    data: Annotated[str, typer.Option(help="A file of labelled rows.")],
    cache: UseCache = True,
    as_json: AsJson = False,
) -> None:
    """Score a program on a file."""
    import asyncio

    from stackelberg_app.cli.gateway import gateway_for
    from stackelberg_core.search.loading import load_program
    from stackelberg_core.search.scoring import score_file

    loaded = load_program(program)
    found = asyncio.run(score_file(loaded, data, gateway_for(loaded, cache=cache)))
    for line, reason in list(found.failures.items())[:5]:
        print(f"Row {line} failed: {printable(reason)}", file=sys.stderr)
    if as_json:
        print_json({"score": found.score, "rows": found.rows, "seconds": found.seconds, "failed": len(found.failures)})
    else:
        rows = f"{found.rows:,}" + f" ({len(found.failures):,} failed)" * bool(found.failures)
        print_facts({"Score": f"{found.score:.3f}", "Rows": rows, "Seconds": f"{found.seconds:.1f}"})
