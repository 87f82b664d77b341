from typing import Annotated, Literal

import typer

from stackelberg_app.cli import drafting as option
from stackelberg_app.cli.output import AsJson, print_json, print_table


def search(
    query: Annotated[str | None, typer.Argument(help="Finds by meaning. Without it, the newest come first.")] = None,
    text: Annotated[str | None, typer.Option(help="Only prompts or ideas that hold this, in any case.")] = None,
    tags: Annotated[str, typer.Option(help="Only prompts with all of these, separated by commas.")] = "",
    kind: Literal["draft", "winner"] | None = None,
    min_score: float | None = None,
    limit: Annotated[int, typer.Option(min=1, max=10_000)] = 10,
    lineage: Annotated[bool, typer.Option("--lineage", help="Also show each prompt's ancestors.")] = False,
    out: option.Folder = None,
    as_json: AsJson = False,
) -> None:
    """Find drafts and winners in the prompt library."""
    from stackelberg_core.store.home import Home
    from stackelberg_core.store.library import Library

    library = Library(Home.at())
    library.add_winners()
    vector, wanted = library.embed([query])[0] if query else None, [tag for tag in tags.split(",") if tag.strip()]
    found = library.search(vector, text=text, tags=wanted, kind=kind, min_score=min_score, limit=limit)
    option.write_entries(out, found)
    ancestors = [library.ancestors(entry) if lineage else [] for entry in found]
    if as_json:
        lineages = ({"lineage": [each.model_dump() for each in own]} if lineage else {} for own in ancestors)
        return print_json({"prompts": [entry.model_dump() | more for entry, more in zip(found, lineages, strict=True)]})
    rows = []
    for entry, own in zip(found, ancestors, strict=True):
        about = [entry.id, entry.kind, *entry.tags, *([f"match {entry.similarity:.2f}"] if query else [])]
        score = "" if entry.score is None else f"{entry.score:.3f}\n{entry.scored_by}"
        rows.append(
            ("\n".join(about), score, entry.text + "".join(f"\n← {a.id} ({a.kind}): {a.text:.60}" for a in own))
        )
    return print_table(["prompt", "score", "text"], rows, lines=True) if rows else print("Nothing matches.")
