"""The one way to a model. It owns the cache, the retries and the budget."""

import asyncio
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from types import TracebackType
from typing import Self

import tenacity

from stackelberg_core.errors import BudgetError, CallError, ModelError, UserError
from stackelberg_core.hashing import digest
from stackelberg_core.models.budget import Account, Usage
from stackelberg_core.models.cache import ReplyCache
from stackelberg_core.models.config import ModelConfig
from stackelberg_core.models.in_process import InProcessModel
from stackelberg_core.models.prices import cost_usd
from stackelberg_core.models.protocol import Model, Reply, Request, TransientError

ATTEMPTS = 7
_CUT_REPLY_ATTEMPTS = 3
_LONGEST_WAIT = 120.0
_FAILURES_IN_AN_OUTAGE = 8
_LOCAL_CONCURRENCY = 8192
_TEMPLATE_TOKENS = 16  # an upper bound on what a chat template adds to one message
_backoff = tenacity.wait_random_exponential(multiplier=0.25, max=30)


@dataclass(frozen=True, slots=True)
class Call:
    """One answer that was used, with what it costs when it is not cached."""

    key: str
    purpose: str
    module: str
    model: str
    input_tokens: int
    output_tokens: int
    usd: float | None
    cached: bool
    seconds: float

    @property
    def usage(self) -> Usage:
        return Usage(1, self.input_tokens + self.output_tokens, self.usd or 0.0)


class _Route:
    """One configured model, opened on its first uncached call."""

    def __init__(self, config: ModelConfig) -> None:
        self.config, self.fingerprint = config, config.fingerprint()
        self.slots = asyncio.Semaphore(_LOCAL_CONCURRENCY if config.is_local else config.concurrency)
        self.model: Model | None = None
        self.broken: ModelError | None = None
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
                    self.model = await _open(self.config)
                except ModelError as error:
                    self.broken = error
                    raise
                self.loading_seconds = time.perf_counter() - started
            return self.model

    def usage(self, input_tokens: int, output_tokens: int) -> Usage:
        return Usage(1, input_tokens + output_tokens, cost_usd(self.config, input_tokens, output_tokens) or 0.0)

    def most(self, request: Request) -> Usage:
        """A token holds at least one byte, so this bounds the cost."""
        labels = sum(len(choice.encode()) + 4 for choice in request.choices)
        prompt = sum(len(message.content.encode()) + _TEMPLATE_TOKENS for message in request.messages)
        return self.usage(prompt + labels + 8 * _TEMPLATE_TOKENS, request.longest_reply)


async def _open(config: ModelConfig) -> Model:
    if config.is_local:
        return await InProcessModel.load(config)
    from stackelberg_core.models.api import HostedModel

    return HostedModel(config)


class Gateway:
    def __init__(
        self,
        models: Mapping[str, ModelConfig],
        cache: ReplyCache | None = None,
        account: Account | None = None,
        on_call: Callable[[Call], None] = lambda _: None,
    ) -> None:
        routes = {config: _Route(config) for config in models.values()}
        self._routes = {alias: routes[config] for alias, config in models.items()}
        self._cache, self._on_call = cache, on_call
        self.account = account or Account()
        self._in_flight: dict[str, asyncio.Event] = {}

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, _kind: object, _error: BaseException | None, _trace: TracebackType | None) -> None:
        for route in set(self._routes.values()):
            if route.model:
                await route.model.close()
        self.account.close()
        if self._cache:
            self._cache.close()

    @property
    def loading_seconds(self) -> float:
        return sum(route.loading_seconds for route in set(self._routes.values()))

    async def load(self, alias: str) -> None:
        await self._routes[alias].open()

    async def complete(self, alias: str, request: Request, purpose: str = "task", module: str = "") -> Reply:
        route, started = self._routes[alias], time.perf_counter()
        settings = request.max_tokens, request.choices, request.temperature, request.stop, request.seed
        key = digest(route.fingerprint, request.messages, settings)
        while twin := self._in_flight.get(key):
            await twin.wait()
        reply = self._cache.get(key) if self._cache else None
        cached = reply is not None
        if reply is None:
            reply = await self._fetch(route, request, key)
        tokens, seconds = (reply.input_tokens, reply.output_tokens), time.perf_counter() - started
        self._on_call(
            Call(key, purpose, module, route.config.id, *tokens, cost_usd(route.config, *tokens), cached, seconds)
        )
        return reply

    async def _fetch(self, route: _Route, request: Request, key: str) -> Reply:
        if self._cache is None:
            return await self._ask(route, request)
        self._in_flight[key] = asyncio.Event()
        try:
            reply = await self._ask(route, request)
            self._cache.put(key, reply)
        finally:
            self._in_flight.pop(key).set()
        return reply

    async def _ask(self, route: _Route, request: Request) -> Reply:
        retrying = tenacity.AsyncRetrying(
            retry=tenacity.retry_if_exception_type(TransientError), wait=_wait, stop=_gives_up, reraise=True
        )
        deadline = asyncio.timeout(self.account.seconds_left())
        try:
            # The slot is kept while waiting to retry, so that a struggling server gets fewer calls.
            async with deadline, route.slots:
                reply: Reply = await retrying(self._attempt, route, request)
        except TimeoutError:
            if deadline.expired():
                raise BudgetError from None
            raise
        except ModelError as error:
            route.broken = error
            raise
        except TransientError as error:
            if error.partial:
                return error.partial
            route.failures_in_a_row += 1
            message = f"{route.config.id} failed {ATTEMPTS} times in a row: {error}"
            if route.failures_in_a_row < _FAILURES_IN_AN_OUTAGE:
                raise CallError(message) from None
            route.broken = ModelError(f"{message}\nNothing is lost: run the same command again once it answers.")
            raise route.broken from None
        route.failures_in_a_row = 0
        return reply

    async def _attempt(self, route: _Route, request: Request) -> Reply:
        model, most, durable = await route.open(), route.most(request), not route.config.is_local
        await self.account.reserve(most, durable=durable)
        answered, lost = Usage(), most * durable  # an interrupted call is taken to cost the most
        try:
            reply = await model.complete(request)
            answered, lost = route.usage(reply.input_tokens, reply.output_tokens), Usage()
        except TransientError as error:
            cut = error.partial
            lost = route.usage(cut.input_tokens, cut.output_tokens) if cut else most * error.billed
            raise
        except (CallError, UserError):
            lost = Usage()
            raise
        finally:
            self.account.settle(most, answered=answered, lost=lost, durable=durable)
        return reply


def _failure(state: tenacity.RetryCallState) -> TransientError:
    error = state.outcome and state.outcome.exception()
    assert isinstance(error, TransientError)
    return error


def _wait(state: tenacity.RetryCallState) -> float:
    return min(_LONGEST_WAIT, _failure(state).wait + _backoff(state))


def _gives_up(state: tenacity.RetryCallState) -> bool:
    return state.attempt_number >= (_CUT_REPLY_ATTEMPTS if _failure(state).partial else ATTEMPTS)
