"""Opens a program in any of the forms that users name one."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from stackelberg_core.errors import UserError
from stackelberg_core.functions import name_of
from stackelberg_core.hashing import digest
from stackelberg_core.program.candidate import SystemCandidate
from stackelberg_core.program.files import FILE_NAME, read_program
from stackelberg_core.search.spec import load_spec
from stackelberg_core.store.home import Home, files_in, location, write_atomically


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
    if str(source).startswith("models:"):
        from stackelberg_core.store.registry import Registry

        return read_program(Registry(Home.at(home)).fetch(str(source)))
    if "://" in str(source):
        return _load_from_s3(str(source), Home.at(home))
    path = Path(source)
    if not path.exists():
        raise UserError(f"There is no {path}. Name a spec, a saved program.json, or models:/name@champion.")
    return read_program(path) if path.is_dir() or path.suffix.lower() == ".json" else load_spec(path, home).program


def _load_from_s3(source: str, home: Home) -> SystemCandidate:
    """A saved program is copied here first, since its metric may be a file beside it."""
    if source.lower().endswith((".yaml", ".yml")):
        return load_spec(source).program
    files = {
        file.name: file.read_bytes()
        for file in files_in(location(source.removesuffix(f"/{FILE_NAME}")), (".py", FILE_NAME))
    }
    if FILE_NAME not in files:
        raise UserError(f"There is no saved program at {source}.")
    folder = home.local / "fetched" / digest({name: content.hex() for name, content in files.items()})
    for name, content in files.items():
        write_atomically(folder / name, content)
    return read_program(folder)
