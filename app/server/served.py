"""A program or an agent that is ready for requests."""

import asyncio
import logging
import time
from collections.abc import Iterator, Mapping
from contextlib import AsyncExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from fastapi import HTTPException

from stackelberg_core.errors import ModelError
from stackelberg_core.models.batching import Batcher
from stackelberg_core.models.in_process import TORCH_THREAD
from stackelberg_core.program.candidate import SystemCandidate
from stackelberg_core.program.executor import Executor
from stackelberg_core.program.predict import answer_row, checked_row
from stackelberg_core.program.trace import Trace
from stackelberg_core.search.loading import load_program
from stackelberg_core.selfplay.agent import FILE_NAME, Agent, Answer, Question
from stackelberg_core.store.audited import audited_gateway
from stackelberg_core.store.home import Home

if TYPE_CHECKING:
    from stackelberg_core.selfplay.rules import States

_AUDIT_CALLS, _AUDIT_SECONDS, _POSITIONS_AT_ONCE = 5000, 300, 256
_log = logging.getLogger("stackelberg")


class Served:
    """One that has been replaced still finishes the requests that it has begun."""

    name: str

    def __init__(self, version: int | None) -> None:
        self.version, self._closing = version, AsyncExitStack()
        self._requests, self._idle = 0, asyncio.Event()

    @contextmanager
    def in_use(self) -> Iterator[Self]:
        self._requests += 1
        try:
            yield self
        finally:
            self._requests -= 1
            self._idle.set()

    async def renewed(self) -> "Served":
        """Itself, or a fresh copy to take its place."""
        return self

    async def close(self) -> None:
        while self._requests:
            self._idle.clear()
            await self._idle.wait()
        await self._closing.aclose()


class ServedProgram(Served):
    def __init__(self, program: SystemCandidate, version: int | None, home: Home, cache: bool) -> None:
        super().__init__(version)
        self.name, self._program, self._home, self._cache = program.name, program, home, cache
        self._opened, self._has_failed = time.monotonic(), False

    async def open(self) -> Self:
        """Loads all that the first request would wait for. No model is called."""
        opening = await asyncio.to_thread(audited_gateway, self._home, self._program, "serve", cache=self._cache)
        async with AsyncExitStack() as stack:
            self._gateway = await stack.enter_async_context(opening)
            self._executor = Executor(self._gateway)
            await self._executor.prepare(self._program)
            self._closing = stack.pop_all()
        return self

    async def renewed(self) -> Served:
        """Closing a gateway writes its audit and frees it. A new one also tries a model that was down again."""
        calls = len(self._gateway.account.attempts)
        if self._has_failed or calls >= _AUDIT_CALLS or (calls and time.monotonic() - self._opened > _AUDIT_SECONDS):
            return await ServedProgram(self._program, self.version, self._home, self._cache).open()
        return self

    async def answer(self, given: Mapping[str, Any] | str) -> Trace:
        """What a model or the user's code said about a failure is for the log, and not for the client."""
        try:
            trace = await answer_row(self._executor, self._program, checked_row(self._program, given, 1))
        except ModelError as error:
            self._has_failed = True
            trace = Trace(error=str(error))
        if trace.too_long:
            raise HTTPException(422, trace.error)
        if trace.error:
            _log.warning("%s gave no answer: %s", self.name, trace.error)
            if trace.at_fault:
                raise HTTPException(422, "The program has no answer for this input.")
            raise HTTPException(502, "The language model failed. Try again soon.")
        return trace


class ServedAgent(Served):
    def __init__(self, agent: Agent, version: int | None) -> None:
        super().__init__(version)
        self.name, self.agent = agent.config.name, agent
        self._batcher: Batcher[tuple[Question, States], Answer] = Batcher(
            self._answer, _POSITIONS_AT_ONCE, 4, lambda _: 0
        )

    async def answer(self, question: Question) -> Answer:
        return await self._batcher.submit((question, self.agent.position(question)))

    async def _answer(self, asked: "list[tuple[Question, States]]") -> list[Answer]:
        return await asyncio.wrap_future(TORCH_THREAD.submit(self.agent.answer, asked))


async def open_served(path: Path, version: int | None, home: Home, cache: bool) -> Served:
    if path.name == FILE_NAME or (path / FILE_NAME).exists():
        agent = await asyncio.to_thread(Agent.read, path)
        await asyncio.to_thread(agent.warm_up)
        return ServedAgent(agent, version)
    return await ServedProgram(await asyncio.to_thread(load_program, path), version, home, cache).open()
