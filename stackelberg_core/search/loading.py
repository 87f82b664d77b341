"""Opens a program in any of the forms that users name one."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from stackelberg_core.functions import name_of
from stackelberg_core.program.candidate import SystemCandidate
from stackelberg_core.program.files import read_program
from stackelberg_core.search.spec import load_spec
from stackelberg_core.store.fetching import local_copy


def load_program(
    source: str | Path,
    home: str | Path | None = None,
    *,
    task_executor: Callable[..., Any] | None = None,
    metric: Callable[..., Any] | None = None,
) -> SystemCandidate:
    """`source` is a spec, a saved program (its file or its folder), or `models:/name@alias`.

    Functions that were given in Python are not saved with a program, so give them again.
    """
    given = {"executor": task_executor, "metric": metric}
    return _load(source, home).model_copy(update={key: name_of(value) for key, value in given.items() if value})


def _load(source: str | Path, home: str | Path | None) -> SystemCandidate:
    if "://" in str(source) and str(source).lower().endswith((".yaml", ".yml")):
        return load_spec(source, home).program
    path = local_copy(source, home)
    return read_program(path) if path.is_dir() or path.suffix.lower() == ".json" else load_spec(path, home).program
