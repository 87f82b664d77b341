"""Opens a program in any of the forms that users name one."""

from pathlib import Path

from stackelberg_core.errors import UserError
from stackelberg_core.program.candidate import SystemCandidate
from stackelberg_core.program.files import read_program
from stackelberg_core.search.spec import load_spec
from stackelberg_core.store.home import Home


def load_program(source: str | Path, home: str | Path | None = None) -> SystemCandidate:
    """`source` is a spec, a saved program (its file or its folder), or `models:/name@alias`."""
    if str(source).startswith("models:"):
        from stackelberg_core.store.registry import Registry

        return read_program(Registry(Home.at(home)).fetch(str(source)))
    path = Path(source)
    if not path.exists():
        raise UserError(f"There is no {path}. Name a spec, a saved program.json, or models:/name@champion.")
    return read_program(path) if path.is_dir() or path.suffix.lower() == ".json" else load_spec(path).program
