"""One configured model, as the gateway sees it: its limits, its health, and what it has been found to need."""

import asyncio
import time
from dataclasses import replace
from typing import Protocol

from aiolimiter import AsyncLimiter

from stackelberg_core.errors import ModelError
from stackelberg_core.models.budget import Usage
from stackelberg_core.models.config import ModelConfig
from stackelberg_core.models.in_process import InProcessModel
from stackelberg_core.models.prices import cost_usd
from stackelberg_core.models.protocol import Model, Request

_LOCAL_CONCURRENCY = 8192
_TEMPLATE_TOKENS = 16  # an upper bound on what a chat template adds to one message


class Host(Protocol):
    """Where models run."""

    @property
    def size(self) -> int:
        """How many processes. Each gets a hosted model's `concurrency`."""

    async def open(self, config: ModelConfig) -> Model: ...


class ThisProcess:
    size = 1

    async def open(self, config: ModelConfig) -> Model:
        if config.is_local:
            return await InProcessModel.load(config)
        from stackelberg_core.models.api import HostedModel
        from stackelberg_core.models.vllm_lens import LensModel

        return LensModel(config) if config.is_steerable else HostedModel(config)


class RateLimit:
    """Spreads a minute's allowance evenly, since providers enforce theirs over shorter spans."""

    def __init__(self, per_minute: float | None) -> None:
        self._bucket = AsyncLimiter(per_minute / 600, 0.1) if per_minute else None
        self._turn = asyncio.Lock()

    async def take(self, amount: float) -> None:
        if self._bucket:
            async with self._turn:
                while amount > 0:
                    await self._bucket.acquire(part := min(amount, self._bucket.max_rate / 2))
                    amount -= part


class Route:
    """The model is opened on its first uncached call."""

    def __init__(self, config: ModelConfig, host: Host) -> None:
        self.config, self.fingerprint, self._host = config, config.fingerprint(), host
        self.slots = asyncio.Semaphore(host.size * (_LOCAL_CONCURRENCY if config.is_local else config.concurrency))
        self.limits = RateLimit(config.requests_per_minute), RateLimit(config.tokens_per_minute)
        self.model: Model | None = None
        self.broken: ModelError | None = None
        self.thinks = not config.is_local and config.reasoning_effort not in (None, "none")
        self.failures_in_a_row = 0
        self.loading_seconds = 0.0
        self._opening = asyncio.Lock()

    async def open(self) -> Model:
        async with self._opening:
            if self.broken:
                raise self.broken
            if self.model is None:
                started = time.perf_counter()
                try:
                    self.model = await self._host.open(self.config)
                except ModelError as error:
                    self.broken = error
                    raise
                self.loading_seconds = time.perf_counter() - started
            return self.model

    def with_room_to_think(self, request: Request) -> Request:
        """Providers count hidden thoughts towards a reply's limit, which is meant for the answer."""
        return replace(request, thinking_tokens=self.config.thinking_tokens) if self.thinks else request

    async def wait_for_turn(self, request: Request) -> None:
        """Tokens are estimated as providers do: the prompt's length, and the most that the reply may hold."""
        await self.limits[0].take(1)
        await self.limits[1].take(sum(len(m.content.encode()) for m in request.messages) / 4 + request.longest_reply)

    def usage(self, input_tokens: int, output_tokens: int) -> Usage:
        return Usage(1, input_tokens + output_tokens, cost_usd(self.config, input_tokens, output_tokens) or 0.0)

    def most(self, request: Request) -> Usage:
        """A token holds at least one byte, so this bounds the cost."""
        labels = sum(len(choice.encode()) + 4 for choice in request.choices)
        prompt = sum(len(message.content.encode()) + _TEMPLATE_TOKENS for message in request.messages)
        return self.usage(prompt + labels + 8 * _TEMPLATE_TOKENS, request.longest_reply)
