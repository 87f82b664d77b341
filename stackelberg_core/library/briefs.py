"""What to draft: one idea and its options, or a file of them."""

import json
from collections.abc import Mapping
from pathlib import PurePosixPath
from typing import Any

from pydantic import Field, ValidationError, field_validator

from stackelberg_core.datasets.reading import parse_table, read_bytes, text_lines
from stackelberg_core.datasets.rows import LINE
from stackelberg_core.errors import UserError
from stackelberg_core.settings import Settings, explain

MOST_IDEAS = 10_000


class Brief(Settings):
    idea: str = Field(pattern=r"\S", max_length=10_000)
    count: int = Field(3, ge=1, le=50)
    persona: str = Field("", max_length=10_000)
    tags: tuple[str, ...] = Field((), max_length=50)
    context: str = Field("", max_length=100_000)
    temperature: float = Field(0.7, ge=0, le=2)
    max_tokens: int = Field(400, ge=16, le=16_000)
    data: str | None = None
    target: str | None = None
    rows: int = Field(8, ge=1, le=1000)
    """How many inputs each draft is run on."""
    seed: int = Field(0, ge=0)

    @field_validator("tags", mode="before")
    @classmethod
    def _split_tags(cls, given: Any) -> Any:
        if isinstance(given, str):
            given = json.loads(given) if given.startswith("[") else given.replace(";", ",").split(",")
        return sorted({str(tag).strip().casefold() for tag in given} - {""})


def brief_of(given: Mapping[str, Any]) -> Brief:
    """Options that are None or empty take their defaults."""
    settings = {name: value for name, value in given.items() if value not in (None, "")}
    settings.setdefault("rows", 40 if settings.get("data") else 8)
    try:
        return Brief.model_validate(settings)
    except ValidationError as error:
        raise UserError(
            explain(error).replace("String should match pattern '\\S'", "say what the prompt is for")
        ) from None


def read_briefs(path: str, shared: Mapping[str, Any]) -> dict[int, Brief | str]:
    """By line: the brief, or what is wrong with it. A row's own cells take the place of the `shared` options."""
    own = [name for name in Brief.model_fields if name not in ("idea", "data", "target")]
    if PurePosixPath(path).suffix.lower() == ".txt":
        rows = {number: {"idea": line} for number, line in text_lines(path).items() if not line.startswith("#")}
    else:
        table = parse_table(read_bytes(path), path, ["idea"], own, bare="idea")
        rows = {row[LINE]: {name: row[name] for name in ("idea", *own) if row.get(name)} for row in table.to_dicts()}
    if not 0 < len(rows) <= MOST_IDEAS:
        raise UserError(f"{path} has {len(rows):,} ideas. It needs between 1 and {MOST_IDEAS:,}.")
    briefs: dict[int, Brief | str] = {}
    for line, row in rows.items():
        try:
            briefs[line] = brief_of({**shared, **row})
        except UserError as error:
            briefs[line] = str(error)
    return briefs
