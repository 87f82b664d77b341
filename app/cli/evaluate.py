import logging
from typing import Annotated

import typer

from stackelberg_app.cli.output import AsJson, Program, UseCache, print_facts, print_json
from stackelberg_core.errors import UserError


def evaluate(
    program: Program,
    data: Annotated[str | None, typer.Option(help="A file of labelled rows.")] = None,
    spec: Annotated[str | None, typer.Option(help="Use this spec's held-out rows, and its adversary.")] = None,
    cache: UseCache = True,
    as_json: AsJson = False,
) -> None:
    """Score a program on a file, or on a spec's held-out rows."""
    import asyncio

    from stackelberg_core.search import scoring
    from stackelberg_core.search.loading import load_program
    from stackelberg_core.search.spec import load_spec
    from stackelberg_core.store.audited import audited_gateway
    from stackelberg_core.store.home import Home

    if bool(data) == bool(spec):
        raise UserError("Give either --data FILE or --spec SPEC.")
    loaded = load_program(program)
    rows = scoring.held_out_rows(loaded, load_spec(spec)) if spec else scoring.rows_of_file(loaded, str(data))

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
        )
    else:
        facts = {"Score": f"{found.score:.3f}" + " in the worst case" * bool(moves)}
        facts |= {f"Move {move}": f"{score:.3f}" for move, score in moves.items()}
        facts["Rows"] = f"{found.rows:,}" + f" ({failed:,} failed)" * bool(failed)
        print_facts(facts | {"Seconds": f"{found.seconds:.1f}"})
