"""Limits on spending."""

from dataclasses import dataclass
from typing import Self

from pydantic import Field, model_validator

from stackelberg_core.settings import Settings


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
        return max([0.0, *(used / limit for used, limit in (*pairs, (usage.seconds / 60, self.minutes)) if limit)])
