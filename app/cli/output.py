"""Results go to stdout, and everything else to stderr."""

import json
import math
import re
from collections.abc import Mapping, Sequence
from decimal import Decimal
from typing import Annotated, Any

import typer

AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON object.")]
Program = Annotated[str, typer.Argument(help="A spec, a saved program, or models:/name@alias.")]
SpecPath = Annotated[str, typer.Argument(metavar="SPEC", help="A YAML file, or an s3:// address.")]
Specs = Annotated[list[str] | None, typer.Argument(help="Specs to give deployments and schedules of their own.")]
CsvPath = Annotated[str | None, typer.Option("--csv", help="Write the rows to this CSV file.")]
UseCache = Annotated[bool, typer.Option("--cache/--no-cache", help="Reuse and keep the models' replies.")]

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def printable(value: object) -> str:
    """Text from a file or a model must not steer the terminal."""
    return _CONTROL.sub(lambda found: repr(found[0])[1:-1], str(value))


def print_json(content: Mapping[str, Any]) -> None:
    print(json.dumps(_plain(content), allow_nan=False, default=str))


def print_facts(facts: Mapping[str, object]) -> None:
    width = max(map(len, facts)) + 2
    for name, value in facts.items():
        print(f"{printable(name):<{width}}{printable(value)}")


def print_table(columns: Sequence[str], rows: Sequence[Sequence[object]], *, lines: bool = False) -> None:
    from rich import box
    from rich.console import Console
    from rich.table import Column, Table
    from rich.text import Text

    headings = (Column(Text(printable(name)), overflow="fold") for name in columns)
    table = Table(*headings, box=box.HORIZONTALS if lines else box.SIMPLE_HEAD, show_edge=False, show_lines=lines)
    for row in rows:
        table.add_row(*(Text("" if v is None else f"{v:.6g}" if isinstance(v, float) else printable(v)) for v in row))
    console = Console()
    Console(width=console.width if console.is_terminal else 120 if lines else 10_000).print(table)


def _plain(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    if isinstance(value, float | Decimal):
        return float(value) if math.isfinite(value) else None
    return value
