"""Content hashes that are the same in every process."""

import hashlib
import json
from functools import cache
from pathlib import Path


def digest(*parts: object) -> str:
    """A 128-bit hash of JSON-like values."""
    return hashlib.blake2b(json.dumps(parts, sort_keys=True).encode(), digest_size=16).hexdigest()


def seed_of(*parts: object) -> int:
    """A seed below 2**31, which every provider accepts."""
    return int(digest(*parts), 16) % 2**31


@cache
def code_version() -> str:
    files = sorted(Path(__file__).parent.rglob("*.py"))
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()
