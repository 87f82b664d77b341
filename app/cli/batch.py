import logging
from typing import Annotated

import typer

from stackelberg_app.cli import drafting as option
from stackelberg_app.cli.output import AsJson, print_json, print_table


def batch(
    context_: typer.Context,
    file: Annotated[str, typer.Argument(help="A text file with an idea a line, or a table with an idea column.")],
    count: option.Count = None,
    persona: option.Persona = None,
    tags: option.Tags = None,
    context: option.Context = None,
    temperature: option.Temperature = None,
    max_tokens: option.MaxTokens = None,
    rows: option.Rows = None,
    seed: option.Seed = None,
    model: option.Model = None,
    structure_model: option.RoleModel = None,
    wording_model: option.RoleModel = None,
    tighten_model: option.RoleModel = None,
    judge_model: option.RoleModel = None,
    workers: Annotated[int, typer.Option(min=1, max=64, help="How many ideas are worked on at once.")] = 4,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Check the file and count the calls.")] = False,
    out: option.Folder = None,
    as_json: AsJson = False,
) -> None:
    """Draft prompts for each idea in a file. Run again, it resumes. Exits with 1 if some rows failed."""
    import asyncio

    from stackelberg_app.prefect_server import prefect_server
    from stackelberg_core.library.briefs import read_briefs
    from stackelberg_core.library.studio import Studio, most_calls
    from stackelberg_core.store.home import Home

    shared = {name: value for name in option.BRIEF_OPTIONS if (value := context_.params.get(name)) is not None}
    home, models = Home.at(), option.asked_models(context_.params)
    briefs, studio = read_briefs(file, shared), Studio(home, models)
    results = {line: brief if isinstance(brief, str) else studio.finished(brief) for line, brief in briefs.items()}
    todo = [brief for line, brief in briefs.items() if results[line] is None and not isinstance(brief, str)]
    if todo and not dry_run:
        with prefect_server(home, meanwhile=lambda: None):
            from stackelberg_flows import batch as flow

            results |= asyncio.run(flow.batch(file, shared, models, workers, str(home.root)))
    done = {line: result for line, result in results.items() if result and not isinstance(result, str)}
    errors = {line: result for line, result in results.items() if isinstance(result, str)}
    for line, error in errors.items():
        logging.getLogger("stackelberg").warning("%s, row %d: %s", file, line, error)
    option.write_entries(None if dry_run else out, [entry for result in done.values() for entry in result.drafts])
    plan = {"done": len(done), "to_do": len(todo), "most_calls": sum(map(most_calls, todo))}
    if as_json:
        print_json(
            (plan if dry_run else {"results": {n: r.model_dump() for n, r in done.items()}}) | {"errors": errors}
        )
    elif dry_run:
        print("{to_do} ideas to draft, in up to {most_calls:,} calls; {done} are done already.".format(**plan))
    else:
        best = [(line, r.idea, r.drafts[0].id, r.drafts[0].score, r.ranked_by) for line, r in done.items()]
        print_table(["row", "idea", "best draft", "score", "ranked by"], best)
    if errors:
        raise typer.Exit(1)
