"""Brings a saved program or agent onto this machine."""

from pathlib import Path

from stackelberg_core.errors import UserError
from stackelberg_core.hashing import digest
from stackelberg_core.store.home import Home, files_in, location, write_files

_MAIN_FILES = "program.json", "agent.safetensors"


def local_copy(source: str | Path, home: str | Path | None) -> Path:
    """`source` is a path, an s3:// address or `models:/name@alias`. The user's functions are files beside the rest."""
    if str(source).startswith("models:"):
        from stackelberg_core.store.registry import Registry

        return Registry(Home.at(home)).fetch(str(source))
    if "://" not in str(source):
        if not Path(source).exists():
            raise UserError(f"There is no {source}. Name a spec, a saved program or agent, or models:/name@champion.")
        return Path(source)
    place = location(source)
    found = files_in(place.parent if place.name in _MAIN_FILES else place, (".py", *_MAIN_FILES))
    if (files := {file.name: file.read_bytes() for file in found}).keys().isdisjoint(_MAIN_FILES):
        raise UserError(f"There is no saved program or agent at {source}.")
    folder = Home.at(home).local / "fetched" / digest({name: content.hex() for name, content in files.items()})
    write_files(folder, files)
    return folder
