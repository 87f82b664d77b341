"""The options and the output that `generate`, `batch` and `search` share."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated, Any

import typer

from stackelberg_app.cli.output import print_table

if TYPE_CHECKING:
    from stackelberg_core.store.library import Entry

Count = Annotated[int | None, typer.Option(help="How many drafts. The default is 3.")]
Persona = Annotated[str | None, typer.Option(help="Who the prompt should make the model be.")]
Tags = Annotated[str | None, typer.Option(help="Separated by commas.")]
Context = Annotated[str | None, typer.Option(help="Background for the drafts.")]
Temperature = Annotated[float | None, typer.Option(help="For drafting. The default is 0.7.")]
MaxTokens = Annotated[int | None, typer.Option(help="The longest draft or answer. The default is 400.")]
Data = Annotated[str | None, typer.Option(help="Rows to rank the drafts on. Without it, inputs are generated.")]
Target = Annotated[str | None, typer.Option(help="The data's column of right answers.")]
Rows = Annotated[int | None, typer.Option(help="How many inputs to rank on. The default is 8, or 40 with --data.")]
Seed = Annotated[int | None, typer.Option(help="Another seed gives other drafts.")]
Model = Annotated[str | None, typer.Option(help="The model for every role that has none of its own.")]
RoleModel = Annotated[str | None, typer.Option(metavar="MODEL")]
Folder = Annotated[str | None, typer.Option("--out", "-o", help="Also write each prompt to a file in this folder.")]

BRIEF_OPTIONS = "count", "persona", "tags", "context", "temperature", "max_tokens", "data", "target", "rows", "seed"


def asked_models(options: dict[str, Any]) -> dict[str, str]:
    roles = "structure", "wording", "tighten", "judge", "task"
    return {role: model for role in roles if (model := options.get(f"{role}_model") or options["model"])}


def print_entries(entries: Sequence["Entry"]) -> None:
    rows = [(entry.id, entry.score if entry.score is None else round(entry.score, 3), entry.text) for entry in entries]
    print_table(["id", "score", "prompt"], rows, lines=True)


def write_entries(folder: str | None, entries: Sequence["Entry"]) -> None:
    from stackelberg_core.store.home import location, write_atomically

    for entry in entries if folder else ():
        write_atomically(location(folder or "") / f"{entry.id}.txt", f"{entry.text}\n".encode())
