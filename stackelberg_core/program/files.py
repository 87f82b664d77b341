"""A program as a folder: `program.json`, and the files of its own functions."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from stackelberg_core.errors import UserError
from stackelberg_core.functions import beside, function_of
from stackelberg_core.program.candidate import SystemCandidate
from stackelberg_core.program.module import FOR_THE_SEARCH, Module
from stackelberg_core.settings import explain

FORMAT = 1
FILE_NAME = "program.json"


def program_files(program: SystemCandidate) -> dict[str, bytes]:
    """The folder's contents, by file name."""
    content = program.model_dump(mode="json", exclude_defaults=True)
    files: dict[str, bytes] = {}
    for key in ("metric", "executor"):
        if function := function_of(content.get(key) or ""):
            file, name = function
            if files.setdefault(file.name, file.read_bytes()) != file.read_bytes():
                raise UserError(f"The metric's file and the executor's are both named {file.name}. Rename one.")
            content[key] = f"{file.name}:{name}"
        elif key in content:
            content[key] = content[key].partition("@")[0]  # the rest is an address in this process
    # Defaults may change between releases, and a saved program must not.
    content["modules"] = _saved(program.modules)
    if mixture := program.mixture:
        others = [{"share": part.share, "modules": _saved(part.modules)} for part in mixture.others]
        content["mixture"] = {"seed": mixture.seed, "others": others}
    content["models"] = {name: model.model_dump(mode="json") for name, model in program.models.items()}
    if program.benchmark:
        content |= {"benchmark": program.benchmark.model_dump(mode="json"), "group": program.group}
    if program.uses_embeddings:
        content["models"].setdefault("embedding", {"id": program.embedding_model})
    content = {"format": FORMAT, "name": program.name, "target": program.target, "metric": program.metric} | content
    return files | {FILE_NAME: json.dumps(content, indent=1, ensure_ascii=False).encode()}


def _saved(modules: Mapping[str, Module]) -> dict[str, Any]:
    return {name: module.model_dump(mode="json", exclude=FOR_THE_SEARCH) for name, module in modules.items()}


def read_program(path: Path) -> SystemCandidate:
    file = path / FILE_NAME if path.is_dir() else path
    try:
        content = json.loads(file.read_bytes())
        if (found := content.pop("format", None)) != FORMAT:
            raise UserError(f"{file} has program format {found}, and this version reads {FORMAT}. Upgrade Stackelberg.")
        return SystemCandidate.model_validate(
            content | {k: beside(content[k], file.parent) for k in ("metric", "executor") if k in content}
        )
    except ValidationError as error:
        raise UserError(f"{file}: {explain(error)}") from None
    except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
        raise UserError(f"{file} is not a saved program: {error}") from None
