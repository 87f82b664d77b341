"""A program as a folder: `program.json`, and the file of its metric if it has its own."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from stackelberg_core.errors import UserError
from stackelberg_core.metrics.names import beside, function_of
from stackelberg_core.program.candidate import SystemCandidate
from stackelberg_core.program.module import Module
from stackelberg_core.settings import explain

FORMAT = 1
FILE_NAME = "program.json"


def program_files(program: SystemCandidate) -> dict[str, bytes]:
    """The folder's contents, by file name."""
    content, files = program.model_dump(mode="json", exclude_defaults=True), {}
    if function := function_of(program.metric):
        file, name = function
        content["metric"], files[file.name] = f"{file.name}:{name}", file.read_bytes()
    # Defaults may change between releases, and a saved program must not.
    content["modules"] = _saved(program.modules)
    if mixture := program.mixture:
        others = [{"share": part.share, "modules": _saved(part.modules)} for part in mixture.others]
        content["mixture"] = {"seed": mixture.seed, "others": others}
    content["models"] = {name: model.model_dump(mode="json") for name, model in program.models.items()}
    if program.uses_embeddings:
        content["models"].setdefault("embedding", {"id": program.embedding_model})
    content = {"format": FORMAT, "name": program.name, "target": program.target, "metric": program.metric} | content
    return files | {FILE_NAME: json.dumps(content, indent=1, ensure_ascii=False).encode()}


def _saved(modules: Mapping[str, Module]) -> dict[str, Any]:
    for_the_search = {"alternatives", "constraints", "metric", "token_penalty"}
    return {name: module.model_dump(mode="json", exclude=for_the_search) for name, module in modules.items()}


def read_program(path: Path) -> SystemCandidate:
    file = path / FILE_NAME if path.is_dir() else path
    try:
        content = json.loads(file.read_bytes())
        if (found := content.pop("format", None)) != FORMAT:
            raise UserError(f"{file} has program format {found}, and this version reads {FORMAT}. Upgrade Stackelberg.")
        return SystemCandidate.model_validate(content | {"metric": beside(content["metric"], file.parent)})
    except ValidationError as error:
        raise UserError(f"{file}: {explain(error)}") from None
    except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
        raise UserError(f"{file} is not a saved program: {error}") from None
