"""Enforces a budget across crashes, and remembers every request that was sent and every answer that was paid for."""

import asyncio
import json
import time
import uuid
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Literal, NamedTuple, Protocol

from stackelberg_core.errors import BudgetError
from stackelberg_core.models.budget import Budget, Usage
from stackelberg_core.models.protocol import Reply

FORMAT = 1
_ROUNDING = 1e-9


class Attempt(NamedTuple):
    """One request to a model, and what it was billed. Until it ends, it is taken to cost the most that it can."""

    id: str
    started_at: float
    key: str
    purpose: str
    module: str
    model: str
    status: Literal["answered", "failed", "interrupted"] = "interrupted"
    calls: float = 0
    tokens: float = 0
    usd: float = 0.0
    seconds: float = 0.0
    error: str | None = None

    @classmethod
    def now(cls, key: str, purpose: str, module: str, model: str) -> "Attempt":
        return cls(uuid.uuid4().hex[:16], time.time(), key, purpose, module, model)

    @property
    def usage(self) -> Usage:
        return Usage(self.calls, self.tokens, self.usd)

    def costing(self, usage: Usage) -> "Attempt":
        return self._replace(calls=usage.calls, tokens=usage.tokens, usd=usage.usd)


class Journal(Protocol):
    async def read(self) -> list[bytes]:
        """The lines of all earlier attempts at the run, in order."""

    def append(self, line: bytes) -> None: ...

    async def flush(self) -> None:
        """Returns once the lines so far would survive this process."""

    async def close(self) -> None: ...


class Account:
    """Reserves the most that a call can cost before it is made, and settles the rest after.

    Both go to the journal, so a call in flight at a crash stays billed, and one that was answered is not made again.
    """

    def __init__(self, budget: Budget | None = None, journal: Journal | None = None) -> None:
        self._budget, self._journal, self._settled = budget, journal, asyncio.Event()
        self._answered = self._reserved = self.lost = Usage()  # `lost` was billed, and brought no answer
        self._started = time.monotonic()
        self.attempts: list[Attempt] = []
        self.statuses: Counter[str] = Counter()
        self.replies: dict[str, Reply] = {}

    async def open(self) -> None:
        latest: dict[str, Attempt] = {}
        earlier_seconds = 0.0
        for line in await self._journal.read() if self._journal else ():
            with suppress(ValueError):  # a full disk can cut a line
                _, seconds, fields, reply = json.loads(line)
                latest[fields[0]], earlier_seconds = Attempt(*fields), max(seconds, earlier_seconds)
                self.replies |= {latest[fields[0]].key: Reply.from_fields(reply)} if reply else {}
        self._started = time.monotonic() - earlier_seconds
        for attempt in latest.values():
            self._count(attempt)

    @property
    def billed(self) -> Usage:
        return self._answered + self.lost + Usage(seconds=time.monotonic() - self._started)

    def seconds_left(self) -> float | None:
        return self._budget.minutes * 60 - self.billed.seconds if self._budget and self._budget.minutes else None

    @contextmanager
    def overtime(self) -> Iterator[None]:
        """Calls made inside are not held to the deadline. Every other limit holds."""
        usual = self._budget
        self._budget = usual and usual.model_copy(update={"minutes": None})
        try:
            yield
        finally:
            self._budget = usual

    async def reserve(self, attempt: Attempt, most: Usage) -> None:
        while self._budget and self._budget.share(self.billed + self._reserved + most) > 1 + _ROUNDING:
            if not self._reserved.calls:
                raise BudgetError
            self._settled.clear()
            await self._settled.wait()
        if attempt.calls:  # somebody bills it even if this process dies
            self._record(attempt, None)
        self._reserved += most

    async def flush(self) -> None:
        if self._journal:
            await self._journal.flush()

    def settle(self, attempt: Attempt, reserved: Usage, reply: Reply | None) -> None:
        self._reserved -= reserved
        self._settled.set()
        self._count(attempt)
        if reply and self._journal:
            self.replies[attempt.key] = reply
        self._record(attempt, reply)

    async def close(self) -> None:
        if self._journal:
            await self._journal.close()

    def _count(self, attempt: Attempt) -> None:
        self.attempts.append(attempt)
        self.statuses[attempt.status] += 1
        if attempt.status == "answered":
            self._answered += attempt.usage
        else:
            self.lost += attempt.usage

    def _record(self, attempt: Attempt, reply: Reply | None) -> None:
        if self._journal:
            seconds = round(time.monotonic() - self._started, 3)
            self._journal.append(json.dumps([FORMAT, seconds, attempt, reply and reply.fields()]).encode())
