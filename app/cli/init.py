import os
import re
import shlex
from pathlib import Path
from typing import Annotated

import typer

from stackelberg_app.cli.output import AsJson, print_facts, print_json
from stackelberg_core.errors import UserError


def init(
    data: Annotated[str, typer.Argument(help="A CSV, Excel, JSON, JSON Lines or Parquet file of labelled rows.")],
    out: Annotated[Path, typer.Option("--out", "-o", help="Where to write the spec.")] = Path("spec.yaml"),
    target: Annotated[str | None, typer.Option(help="The column of right answers. Guessed if absent.")] = None,
    inputs: Annotated[
        list[str] | None, typer.Option("--input", help="A column that the model reads. Repeatable.")
    ] = None,
    model: Annotated[
        str | None, typer.Option(help="Such as openai:gpt-5-mini. The default is a small local model.")
    ] = None,
    force: Annotated[bool, typer.Option("--force", help="Overwrite the spec if it exists.")] = False,
    as_json: AsJson = False,
) -> None:
    """Write a working spec for a data file."""
    from pydantic import ValidationError

    from stackelberg_core.datasets.documents import as_yaml
    from stackelberg_core.datasets.drafting import draft_module, module_name, pick_columns
    from stackelberg_core.datasets.reading import read_table
    from stackelberg_core.models.defaults import default_model
    from stackelberg_core.program.template import placeholders
    from stackelberg_core.search.spec import Spec
    from stackelberg_core.settings import explain

    if out.exists() and not force:
        raise UserError(f"{out} exists. Pick another name with --out, or overwrite it with --force.")
    table = read_table(data, [*(inputs or []), *filter(None, [target])])
    target, inputs = pick_columns(table, target, inputs or [], data)
    for name in inputs:
        if placeholders(f"{{{name}}}") != [name]:
            raise UserError(
                f"{data}: a template cannot name the column {name!r}. Rename it, or pick others with --input."
            )
    metric, module = draft_module(table, target, inputs)
    task = default_model("task", model)
    content = {
        "name": re.sub(r"[^A-Za-z0-9]+", "-", Path(data).stem).strip("-")[:64] or "program",
        "data": data if "://" in data else os.path.relpath(Path(data).resolve(), out.resolve().parent),
        "target": target,
        "metric": metric,
        "budget": {"minutes": 5} if task.is_local else {"calls": 2000},
        "models": {"task": task.model_dump(mode="json", exclude_defaults=True)},
        "modules": {module_name(table): module},
    }
    try:
        Spec.model_validate(content)
    except ValidationError as error:
        raise UserError(explain(error)) from None
    out.parent.mkdir(parents=True, exist_ok=True)
    out.write_bytes(as_yaml(content))
    if as_json:
        return print_json(
            {"spec": str(out), "rows": table.height, "inputs": inputs, "target": target, "metric": metric}
        )
    facts = {"Wrote": out, "Rows": f"{table.height:,}", "Inputs": ", ".join(inputs), "Target": target, "Metric": metric}
    print_facts(facts)
    print("\nCheck the inputs, and say in the instruction what the task is.")
    print(f"Next: stackelberg optimize {shlex.quote(str(out))}")
    return None
