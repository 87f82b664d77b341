"""The one way to a model. It owns the cache, the retries and the budget."""

import asyncio
import logging
import time
from collections.abc import Callable, Mapping
from contextlib import AsyncExitStack
from dataclasses import dataclass
from types import TracebackType
from typing import Self

import tenacity

from stackelberg_core.errors import BudgetError, CallError, ModelError, UserError
from stackelberg_core.hashing import digest
from stackelberg_core.models.account import Account, Attempt
from stackelberg_core.models.budget import Usage
from stackelberg_core.models.cache import ReplyCache
from stackelberg_core.models.config import ModelConfig
from stackelberg_core.models.directions import Direction, Source
from stackelberg_core.models.prices import cost_usd
from stackelberg_core.models.protocol import Model, Reply, Request, Steerable, TransientError
from stackelberg_core.models.route import Host, Route, ThisProcess

ATTEMPTS = 7
_CUT_REPLY_ATTEMPTS = 3
_LONGEST_WAIT = 120.0
_FAILURES_IN_AN_OUTAGE = 8
_PARTING_SECONDS = 10
_backoff = tenacity.wait_random_exponential(multiplier=0.25, max=30)
_log = logging.getLogger("stackelberg")

_Labels = tuple[str, str, str, str]  # a request's key, purpose, module and model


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


class Gateway:
    """Replies cached under another `epoch` are not used."""

    def __init__(
        self,
        models: Mapping[str, ModelConfig],
        cache: ReplyCache | None = None,
        account: Account | None = None,
        on_call: Callable[[Call], None] = lambda _: None,
        host: Host | None = None,
        epoch: str = "",
    ) -> None:
        routes = {config: Route(config, host or ThisProcess()) for config in models.values()}
        self._routes = {alias: routes[config] for alias, config in models.items()}
        # A provider's limits are on the model, whatever roles it has here.
        limits = {
            (c.id, c.base_url): r.limits for c, r in routes.items() if c.requests_per_minute or c.tokens_per_minute
        }
        for config, route in routes.items():
            route.limits = limits.get((config.id, config.base_url), route.limits)
        self._cache, self._on_call, self._epoch = cache, on_call, epoch
        self.account = account or Account()
        self._in_flight: dict[str, asyncio.Event] = {}
        self._sending: set[asyncio.Task[Reply]] = set()

    async def __aenter__(self) -> Self:
        await self.account.open()
        return self

    async def __aexit__(self, _kind: object, error: BaseException | None, _trace: TracebackType | None) -> None:
        async with AsyncExitStack() as closing:
            for part in filter(None, [self._cache, self.account, *{route.model for route in self._routes.values()}]):
                closing.push_async_callback(part.close)
            try:
                if error and self._sending:
                    _log.warning("Waiting up to %d s for %d calls in flight.", _PARTING_SECONDS, len(self._sending))
                    await asyncio.wait(self._sending, timeout=_PARTING_SECONDS)
            finally:
                for sending in self._sending:
                    sending.cancel()
                await asyncio.gather(*self._sending, return_exceptions=True)

    @property
    def loading_seconds(self) -> float:
        return sum(route.loading_seconds for route in set(self._routes.values()))

    async def load(self, alias: str) -> None:
        await self._routes[alias].open()

    async def direction(self, alias: str, source: Source) -> Direction:
        model = await self._routes[alias].open()
        assert isinstance(model, Steerable)
        return await model.direction(source)

    async def complete(self, alias: str, request: Request, purpose: str = "task", module: str = "") -> Reply:
        route, started = self._routes[alias], time.perf_counter()
        settings = request.max_tokens, request.choices, float(request.temperature), request.stop, request.seed
        key = digest(route.fingerprint, request.messages, settings, self._epoch, *request.steering_keys)
        labels = key, purpose, module, route.config.id
        while twin := self._in_flight.get(key):
            await twin.wait()
        reply, cached = self.account.replies.get(key), True
        if reply is None:
            reply, cached = await self._fetch(route, request, labels)
        tokens, seconds = (reply.input_tokens, reply.output_tokens), time.perf_counter() - started
        self._on_call(Call(*labels, *tokens, cost_usd(route.config, *tokens), cached, seconds))
        return reply

    async def _fetch(self, route: Route, request: Request, labels: _Labels) -> tuple[Reply, bool]:
        """The reply, and whether it was cached."""
        if self._cache is None:
            return await self._ask(route, request, labels), False
        self._in_flight[key := labels[0]] = asyncio.Event()
        try:
            if reply := await self._cache.get(key):
                return reply, True
            await self._cache.put(key, reply := await self._ask(route, request, labels))
            return reply, False
        finally:
            self._in_flight.pop(key).set()

    async def _ask(self, route: Route, request: Request, labels: _Labels) -> Reply:
        deadline = asyncio.timeout(self.account.seconds_left())
        try:
            # The slot is kept while waiting to retry, so that a struggling server gets fewer calls.
            async with deadline, route.slots:
                retrying = tenacity.AsyncRetrying(retry=_IS_TRANSIENT, wait=_wait, stop=_gives_up, reraise=True)
                reply: Reply = await retrying(self._attempt, route, request, labels)
        except TimeoutError:
            if deadline.expired():
                raise BudgetError from None
            raise
        except ModelError as error:
            route.broken = error
            raise
        except (TransientError, CallError) as error:
            if isinstance(error, TransientError) and error.partial:
                return error.partial
            route.failures_in_a_row += 1
            if route.failures_in_a_row < _FAILURES_IN_AN_OUTAGE:
                raise CallError(f"{route.config.id} failed: {error}") from None
            route.broken = ModelError(
                f"{route.config.id} failed on {_FAILURES_IN_AN_OUTAGE} requests in a row: {error}\n"
                "Nothing is lost: run the same command again once it answers."
            )
            raise route.broken from None
        route.failures_in_a_row = 0
        return reply

    async def _attempt(self, route: Route, request: Request, labels: _Labels) -> Reply:
        model, request = await route.open(), route.with_room_to_think(request)
        await route.wait_for_turn(request)
        most = route.most(request)
        attempt = Attempt.now(*labels).costing(most * (not route.config.is_local))
        await self.account.reserve(attempt, most)
        if route.config.is_local:
            return await self._send(route, model, request, attempt, most)
        # A hosted call is billed even if its caller is cancelled, so it goes on, and its answer reaches the journal.
        self._sending.add(sending := asyncio.create_task(self._send(route, model, request, attempt, most)))
        sending.add_done_callback(self._forget)
        return await asyncio.shield(sending)

    def _forget(self, sending: asyncio.Task[Reply]) -> None:
        self._sending.discard(sending)
        if not sending.cancelled():
            sending.exception()  # it is in the journal, so asyncio need not report it

    async def _send(self, route: Route, model: Model, request: Request, attempt: Attempt, most: Usage) -> Reply:
        reply = None
        try:
            if attempt.calls:
                await self.account.flush()
            reply = await model.complete(request)
            attempt = attempt._replace(status="answered").costing(route.usage(reply.input_tokens, reply.output_tokens))
        except (TransientError, CallError, UserError) as error:
            billed = Usage()
            if isinstance(error, TransientError):
                cut, route.thinks = error.partial, route.thinks or error.needs_room
                billed = route.usage(cut.input_tokens, cut.output_tokens) if cut else most * error.billed
            attempt = attempt._replace(status="failed", error=str(error)).costing(billed)
            _log.info("A call failed", extra={"model": attempt.model, "purpose": attempt.purpose, "error": str(error)})
            raise
        finally:
            self.account.settle(attempt._replace(seconds=time.time() - attempt.started_at), most, reply)
        return reply


_IS_TRANSIENT = tenacity.retry_if_exception_type(TransientError)


def _failure(state: tenacity.RetryCallState) -> TransientError:
    error = state.outcome and state.outcome.exception()
    assert isinstance(error, TransientError)
    return error


def _wait(state: tenacity.RetryCallState) -> float:
    return min(_LONGEST_WAIT, _failure(state).wait + _backoff(state))


def _gives_up(state: tenacity.RetryCallState) -> bool:
    """Cut replies are counted apart from other failures, so that bad luck with those does not let one through."""
    cuts: int = state.retry_object.statistics.get("cuts", 0) + bool(_failure(state).partial)
    state.retry_object.statistics["cuts"] = cuts
    return cuts >= _CUT_REPLY_ATTEMPTS or state.attempt_number - cuts >= ATTEMPTS
