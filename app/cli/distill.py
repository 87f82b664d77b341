from typing import Annotated

import typer

from stackelberg_app.cli.output import AsJson, Program, print_facts, print_json

_MEANINGS = {
    "improved": "the hybrid loses no more than was allowed",
    "inconclusive": "the hybrid is good enough on these rows, but they are too few to prove it",
    "unchanged": "the hybrid saves nothing or loses too much, and was not kept",
}


def distill(
    program: Program,
    spec: Annotated[str | None, typer.Option(help="Learn from this spec's rows. The default is its run's.")] = None,
    max_loss: Annotated[float, typer.Option(min=0, help="The score that may be lost for fewer calls.")] = 0.0,
    calls: Annotated[int, typer.Option(min=1, help="The most model calls to make.")] = 5000,
    as_json: AsJson = False,
) -> None:
    """Train small networks to spare most model calls. They answer only when they are confident."""
    import asyncio

    from stackelberg_app.cli.progress import progress_bar
    from stackelberg_core.distillation import job
    from stackelberg_core.report.wording import interval

    with progress_bar():
        done = asyncio.run(job.distill(program, spec, max_loss, calls))
    if as_json:
        print_json(done.model_dump())
        return
    scores = "program {program:.3f}, hybrid {hybrid:.3f}, network alone {network:.3f}".format(**dict(done.scores))
    facts = {
        "Verdict": f"{done.verdict}: {_MEANINGS[done.verdict]}",
        "Scores": f"{scores} on {done.held_out_rows:,} held-out rows",
    }
    facts |= {
        "Gain": f"{interval(done.gain)}, at {done.confidence:.1%} confidence",
        "Saving": f"{done.saving:.1%} of the model's calls",
    }
    if done.program:
        facts |= {"Program": done.program, "Registered": f"{done.model}" + ", the champion" * done.champion}
    print_facts(facts)
    if done.verdict == "inconclusive":
        print(f"\nThese rows rule out a loss of over {-done.gain.low:.3f}. If that will do, give it as --max-loss.")
    if done.model:
        print(f"\nNext: stackelberg serve {done.model}")
