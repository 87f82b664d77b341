import logging
from itertools import islice
from typing import Annotated

import typer

from stackelberg_app.cli.output import AsJson, Program, UseCache, print_facts, print_json
from stackelberg_core.errors import UserError


def evaluate(
    program: Program,
    data: Annotated[str | None, typer.Option(help="A file of labelled rows.")] = None,
    spec: Annotated[str | None, typer.Option(help="Use this spec's held-out rows, and its adversary.")] = None,
    limit: Annotated[int | None, typer.Option(min=1, help="Score only the first so many rows.")] = None,
    cache: UseCache = True,
    as_json: AsJson = False,
) -> None:
    """Score a program on a file, or on a spec's held-out rows."""
    import asyncio

    from stackelberg_core.datasets.formats.table import GENERATED
    from stackelberg_core.search import scoring
    from stackelberg_core.search.intake import makes_own_rows
    from stackelberg_core.search.loading import load_program
    from stackelberg_core.search.spec import load_spec
    from stackelberg_core.store.audited import audited_gateway
    from stackelberg_core.store.home import Home

    loaded = load_program(program)
    if (data and spec) or not (data or spec or makes_own_rows(loaded)):
        raise UserError("Give either --data FILE or --spec SPEC.")
    if spec:
        rows = dict(islice(scoring.held_out_rows(loaded, load_spec(spec)).items(), limit))
    else:
        rows = scoring.rows_of_file(loaded, data or GENERATED, limit)

    async def score() -> scoring.Evaluation:
        async with audited_gateway(Home.at(), loaded, "evaluate", cache=cache) as gateway:
            return await scoring.score_rows(loaded, rows, gateway)

    found = asyncio.run(score())
    for name, reason in list(found.failures.items())[:5]:
        logging.getLogger("stackelberg").warning("%s failed: %s", name, reason)
    moves, failed = found.moves if len(found.moves) > 1 else {}, len(found.failures)
    if as_json:
        print_json(
            {"score": found.score, "rows": found.rows, "seconds": found.seconds, "failed": failed, "moves": moves}
            | {"calls": found.calls}
            | ({"tasks": found.tasks} if found.tasks else {})
        )
    else:
        facts = {"Score": f"{found.score:.3f}" + " in the worst case" * bool(moves)}
        facts |= {f"Move {move}": f"{score:.3f}" for move, score in moves.items()}
        facts |= {f"Task {task}": f"{score:.3f}" for task, score in found.tasks.items() if len(found.tasks) > 1}
        facts["Rows"] = f"{found.rows:,}" + f" ({failed:,} failed)" * bool(failed)
        print_facts(facts | {"Calls": f"{found.calls:,}", "Seconds": f"{found.seconds:.1f}"})
