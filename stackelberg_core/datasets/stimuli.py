"""The texts that a steering direction is read from."""

from functools import cache
from importlib import resources
from pathlib import PurePosixPath

import fsspec
import yaml

from stackelberg_core.datasets.reading import decode, parse_table, read_bytes


@cache
def emotions() -> dict[str, list[str]]:
    return dict(yaml.safe_load(resources.files(__package__).joinpath("emotions.yaml").read_bytes()))


def read_stimuli(folder: str, pattern: str) -> list[str]:
    """From each file that matches: a text a line, a JSON list of texts, or a table with a text column."""
    path = located(folder, pattern)
    if "*" not in pattern:
        return _texts(path)
    filesystem, inner = fsspec.core.url_to_fs(path, use_listings_cache=False)
    # Only the star is a wildcard, since a folder's name may hold any other character.
    found = sorted(filesystem.glob(inner.translate({ord("["): "[[]", ord("?"): "[?]"})))
    return [
        text for file in found or [path] for text in _texts(filesystem.unstrip_protocol(file).removeprefix("file://"))
    ]


def located(folder: str, name: str) -> str:
    return name if "://" in name or name.startswith(("/", "~")) or not folder else f"{folder}/{name}"


def _texts(path: str) -> list[str]:
    if PurePosixPath(path).suffix.lower() == ".txt":
        return [line.strip() for line in decode(read_bytes(path), path).splitlines() if line.strip()]
    return list(filter(None, parse_table(read_bytes(path), path, ["text"], (), bare="text")["text"]))
