"""The version stamp on every safetensors file that is stored."""

import json
from collections.abc import Mapping

FORMAT = 1
_STAMP = "stackelberg_format"


def stamped(notes: Mapping[str, str]) -> dict[str, str]:
    return {**notes, _STAMP: str(FORMAT)}


def notes_of(content: bytes) -> dict[str, str]:
    """safetensors reads metadata only from a path, and this may have come from S3."""
    try:
        notes: dict[str, str] = json.loads(content[8 : 8 + int.from_bytes(content[:8], "little")])["__metadata__"]
        found = notes[_STAMP]
    except (ValueError, KeyError, TypeError):
        raise ValueError("it is not a safetensors file that Stackelberg saved.") from None
    if found != str(FORMAT):
        raise ValueError(f"it has format {found}, and this version reads {FORMAT}. Upgrade Stackelberg.")
    return notes
