"""Limits on spending, and the account that enforces them across crashes."""

import asyncio
import json
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from pydantic import Field, model_validator

from stackelberg_core.errors import BudgetError
from stackelberg_core.settings import Settings

FORMAT = 1
_ROUNDING = 1e-9


@dataclass(frozen=True, slots=True)
class Usage:
    calls: float = 0
    tokens: float = 0
    usd: float = 0.0
    seconds: float = 0.0

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(
            self.calls + other.calls, self.tokens + other.tokens, self.usd + other.usd, self.seconds + other.seconds
        )

    def __mul__(self, times: float) -> "Usage":
        return Usage(self.calls * times, self.tokens * times, self.usd * times, self.seconds * times)

    def __sub__(self, other: "Usage") -> "Usage":
        return self + other * -1


class Budget(Settings):
    """The first limit reached stops the run."""

    usd: float | None = Field(None, gt=0)
    calls: int | None = Field(None, gt=0)
    tokens: int | None = Field(None, gt=0)
    minutes: float | None = Field(None, gt=0)

    @model_validator(mode="after")
    def _check_some_limit(self) -> Self:
        if not (self.usd or self.calls or self.tokens or self.minutes):
            raise ValueError("give at least one of usd, calls, tokens and minutes.")
        return self

    def share(self, usage: Usage) -> float:
        """How much of the tightest limit `usage` takes."""
        pairs = (usage.usd, self.usd), (usage.calls, self.calls), (usage.tokens, self.tokens)
        return max(used / limit for used, limit in (*pairs, (usage.seconds / 60, self.minutes)) if limit)


class Account:
    """Reserves the most that a call can cost before it is made, and settles the rest after.

    Every change goes to the journal at once, so a call in flight at a crash stays billed in the next attempt.
    """

    def __init__(self, budget: Budget | None = None, journal: Path | None = None) -> None:
        self._budget, self._settled = budget, asyncio.Event()
        self._answered = self._reserved = self.lost = Usage()  # `lost` was billed, and brought no answer
        earlier_seconds = 0.0
        for line in journal.read_text().splitlines() if journal and journal.exists() else ():
            with suppress(json.JSONDecodeError):  # a full disk can cut a line
                _, answered, unanswered, earlier_seconds = json.loads(line)
                self._answered += Usage(*answered)
                self.lost += Usage(*unanswered)
        self._started = time.monotonic() - earlier_seconds
        self._journal = journal.open("ab", buffering=0) if journal else None

    @property
    def billed(self) -> Usage:
        return self._answered + self.lost + Usage(seconds=time.monotonic() - self._started)

    def seconds_left(self) -> float | None:
        return self._budget.minutes * 60 - self.billed.seconds if self._budget and self._budget.minutes else None

    async def reserve(self, most: Usage, *, durable: bool) -> None:
        """`durable` is for calls that somebody bills even if this process dies."""
        while self._budget and self._budget.share(self.billed + self._reserved + most) > 1 + _ROUNDING:
            if not self._reserved.calls:
                raise BudgetError
            self._settled.clear()
            await self._settled.wait()
        if durable:
            self._record(Usage(), most)
        self._reserved += most

    def settle(self, reserved: Usage, *, answered: Usage, lost: Usage, durable: bool) -> None:
        self._reserved -= reserved
        self._answered += answered
        self.lost += lost
        self._settled.set()
        self._record(answered, lost - reserved * durable)

    def close(self) -> None:
        if self._journal:
            self._journal.close()

    def _record(self, answered: Usage, unanswered: Usage) -> None:
        if self._journal:
            amounts = ([usage.calls, usage.tokens, usage.usd] for usage in (answered, unanswered))
            self._journal.write(f"\n{[FORMAT, *amounts, round(time.monotonic() - self._started, 3)]}".encode())
