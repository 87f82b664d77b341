"""Replies kept on disk, shared by every run in a home."""

import json
from pathlib import Path

import diskcache

from stackelberg_core.models.protocol import Reply

FORMAT = 1
_SIZE_LIMIT = 4 * 2**30


class ReplyCache:
    def __init__(self, folder: Path) -> None:
        # Keys and values are text, which diskcache stores as it is, with no pickle.
        self._disk = diskcache.Cache(folder / f"v{FORMAT}", size_limit=_SIZE_LIMIT)

    def get(self, key: str) -> Reply | None:
        if (stored := self._disk.get(key, retry=True)) is None:
            return None
        text, read, wrote, truncated, logprobs = json.loads(stored)
        return Reply(text, read, wrote, truncated, tuple(logprobs))

    def put(self, key: str, reply: Reply) -> None:
        fields = [reply.text, reply.input_tokens, reply.output_tokens, reply.truncated, reply.logprobs]
        self._disk.set(key, json.dumps(fields), retry=True)

    def close(self) -> None:
        self._disk.close()
