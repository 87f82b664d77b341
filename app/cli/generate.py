from pathlib import Path
from typing import Annotated

import typer

from stackelberg_app.cli import drafting as option
from stackelberg_app.cli.output import AsJson, print_json, printable


def generate(
    context_: typer.Context,
    idea: Annotated[str, typer.Argument(help="What the prompt is for.")],
    count: option.Count = None,
    persona: option.Persona = None,
    tags: option.Tags = None,
    context: option.Context = None,
    temperature: option.Temperature = None,
    max_tokens: option.MaxTokens = None,
    data: option.Data = None,
    target: option.Target = None,
    rows: option.Rows = None,
    seed: option.Seed = None,
    model: option.Model = None,
    structure_model: option.RoleModel = None,
    wording_model: option.RoleModel = None,
    tighten_model: option.RoleModel = None,
    judge_model: option.RoleModel = None,
    optimize: Annotated[bool, typer.Option("--optimize", help="Then hand the best draft to the optimizer.")] = False,
    calls: Annotated[int, typer.Option(min=100, help="The optimizer's budget.")] = 600,
    out: option.Folder = None,
    as_json: AsJson = False,
) -> None:
    """Draft prompts for an idea. They are ranked by running them, and stored in the library."""
    import asyncio

    from stackelberg_app.cli.optimize import run_optimization
    from stackelberg_app.cli.summary import print_summary
    from stackelberg_core.library.briefs import brief_of
    from stackelberg_core.library.studio import Drafts, Studio
    from stackelberg_core.store.home import Home

    brief = brief_of({name: context_.params[name] for name in ("idea", *option.BRIEF_OPTIONS)})

    async def draft() -> tuple[Drafts, Path | None]:
        async with Studio(Home.at(), option.asked_models(context_.params)).opened([brief]) as studio:
            drafts = await studio.draft(brief)
            return drafts, await studio.write_spec(brief, drafts, calls) if optimize else None

    drafts, spec = asyncio.run(draft())
    option.write_entries(out, drafts.drafts)
    if not as_json:
        option.print_entries(drafts.drafts)
        print(f"Ranked by {printable(drafts.ranked_by)}.", flush=True)
    outcome, reused = run_optimization(str(spec)) if spec else (None, False)
    if as_json:
        print_json(drafts.model_dump() | {"spec": spec, "optimized": outcome and outcome.summary()})
    elif outcome:
        print()
        print_summary(outcome, reused=reused)
