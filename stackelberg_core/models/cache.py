"""Replies shared between runs: in memory, on disk, and in Redis. A tier that fails is passed over."""

import asyncio
import json
import logging
import time
import zlib
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Protocol, Self

import diskcache
from cachetools import TTLCache

from stackelberg_core.environment import environment
from stackelberg_core.errors import UserError, needs_extra
from stackelberg_core.models.protocol import Reply

FORMAT = 1
_REST_SECONDS, _REDIS_TIMEOUT = 15.0, 2.0
_log = logging.getLogger("stackelberg")


class Tier(Protocol):
    """Holds bytes by key until they are too old or there is no more room."""

    async def get(self, key: str) -> bytes | None: ...

    async def put(self, key: str, value: bytes) -> None: ...

    async def close(self) -> None: ...


class MemoryTier:
    def __init__(self, size: float, seconds: float) -> None:
        self._values: TTLCache[str, bytes] = TTLCache(size, seconds, getsizeof=lambda value: len(value) + 200)

    async def get(self, key: str) -> bytes | None:
        return self._values.get(key)

    async def put(self, key: str, value: bytes) -> None:
        with suppress(ValueError):  # larger than the whole tier
            self._values[key] = value

    async def close(self) -> None:
        self._values.clear()


class DiskTier:
    def __init__(self, folder: Path, size: float, seconds: float) -> None:
        self._folder, self._size, self._seconds = folder / f"v{FORMAT}", int(size), seconds

    @cached_property
    def _disk(self) -> diskcache.Cache:
        # diskcache stores bytes as they are, with no pickle.
        return diskcache.Cache(self._folder, size_limit=self._size, timeout=10)

    async def get(self, key: str) -> bytes | None:
        value: bytes | None = self._disk.get(key)
        return value

    async def put(self, key: str, value: bytes) -> None:
        self._disk.set(key, value, expire=self._seconds)

    async def close(self) -> None:
        self._disk.close()


class RedisTier:
    def __init__(self, url: str, seconds: float) -> None:
        try:
            from redis.asyncio import BlockingConnectionPool, Redis

            limits = {"socket_timeout": _REDIS_TIMEOUT, "socket_connect_timeout": _REDIS_TIMEOUT, "timeout": None}
            self._redis = Redis.from_pool(BlockingConnectionPool.from_url(url, max_connections=16, **limits))
        except ImportError:
            raise UserError(needs_extra("STACKELBERG_REDIS_URL", "redis")) from None
        except ValueError:
            raise UserError("STACKELBERG_REDIS_URL: write it as redis://host:6379/0 or rediss://…") from None
        self._milliseconds = max(1, round(seconds * 1000))

    async def get(self, key: str) -> bytes | None:
        value = await self._redis.get(f"stackelberg:v{FORMAT}:{key}")
        return value if isinstance(value, bytes) else None

    async def put(self, key: str, value: bytes) -> None:
        await self._redis.set(f"stackelberg:v{FORMAT}:{key}", value, px=self._milliseconds)

    async def close(self) -> None:
        await self._redis.aclose()


class ReplyCache:
    def __init__(self, tiers: Sequence[Tier]) -> None:
        self._rests_until = dict.fromkeys(tiers, 0.0)
        self._slots = {tier: asyncio.Semaphore(16) for tier in tiers}  # so that calls queued behind a failure skip it

    @classmethod
    def at(cls, folder: Path) -> Self:
        """The tiers that the environment asks for."""
        given = environment()
        seconds = given.cache_days * 86400
        tiers = MemoryTier(given.cache_memory_mb * 2**20, seconds), DiskTier(folder, given.cache_gb * 2**30, seconds)
        return cls([*tiers, RedisTier(given.redis_url.get_secret_value(), seconds)] if given.redis_url else tiers)

    async def get(self, key: str) -> Reply | None:
        missed: list[Tier] = []
        for tier in self._rests_until:
            if stored := await self._try(tier, lambda own: own.get(key)):
                with suppress(zlib.error, ValueError, TypeError):  # a damaged entry is a miss
                    reply = Reply.from_fields(json.loads(zlib.decompress(stored)))
                    await self._store(missed, key, stored)
                    return reply
            missed.append(tier)
        return None

    async def put(self, key: str, reply: Reply) -> None:
        await self._store(list(self._rests_until), key, zlib.compress(json.dumps(reply.fields()).encode(), 1))

    async def close(self) -> None:
        for tier in self._rests_until:
            with suppress(Exception):
                await tier.close()

    async def _store(self, tiers: Sequence[Tier], key: str, value: bytes) -> None:
        for tier in tiers:
            await self._try(tier, lambda own: own.put(key, value))

    async def _try(self, tier: Tier, action: Callable[[Tier], Awaitable[bytes | None]]) -> bytes | None:
        async with self._slots[tier]:
            try:
                return await action(tier) if time.monotonic() >= self._rests_until[tier] else None
            except Exception as error:  # each tier has its own
                if not self._rests_until[tier]:
                    name = type(tier).__name__.removesuffix("Tier")
                    _log.warning("The %s cache failed, and is passed over until it works again: %s", name, error)
                self._rests_until[tier] = time.monotonic() + _REST_SECONDS
                return None
