"""The texts that a steering direction is read from."""

from functools import cache
from importlib import resources
from pathlib import PurePosixPath

import fsspec
import yaml

from stackelberg_core.datasets.documents import located
from stackelberg_core.datasets.reading import parse_table, read_bytes, text_lines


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


def _texts(path: str) -> list[str]:
    if PurePosixPath(path).suffix.lower() == ".txt":
        return list(text_lines(path).values())
    return list(filter(None, parse_table(read_bytes(path), path, ["text"], (), bare="text")["text"]))
