"""Runs a function of the user's that calls the program's modules, with whatever it does between them."""

import asyncio
import inspect
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from typing import Any, Protocol
from weakref import WeakKeyDictionary

from stackelberg_core.blocking import in_a_loop
from stackelberg_core.datasets.rows import Row, as_text
from stackelberg_core.errors import BudgetError, CallError, ContextError, UserError, did_you_mean
from stackelberg_core.models.protocol import Message
from stackelberg_core.program.candidate import SystemCandidate
from stackelberg_core.program.module import Demo
from stackelberg_core.program.template import fill, placeholders
from stackelberg_core.program.trace import RefusalError, Step, Trace

MOST_CALLS_A_ROW, _ROWS_AT_ONCE = 100, 128
ROW_FAILURES = CallError, ContextError, BudgetError, RefusalError
Talk = Callable[[str, Sequence[Demo], Callable[[Sequence[Message]], str]], str]  # instruction, demos, and a sender
_slots: WeakKeyDictionary[asyncio.AbstractEventLoop, asyncio.Semaphore] = WeakKeyDictionary()


def _slots_of(loop: asyncio.AbstractEventLoop) -> asyncio.Semaphore:
    """Sync code waits for its calls on the loop's threads, which HTTP clients need too. There must be some to spare."""
    if loop not in _slots:
        loop.set_default_executor(ThreadPoolExecutor(_ROWS_AT_ONCE * (MOST_CALLS_A_ROW + 1)))  # started as needed
        _slots[loop] = asyncio.Semaphore(_ROWS_AT_ONCE)
    return _slots[loop]


class Asker(Protocol):
    """A program's modules, for one row."""

    async def demos(self, name: str, message: str) -> Sequence[Demo]: ...

    async def ask(self, name: str, message: str, messages: Sequence[Message] | None = None) -> Step:
        """`messages` take the place of the module's own layout."""


class Call:
    """`call("module", name=value)` fills the module's template, and gives its output. Await it in async code."""

    def __init__(self, program: SystemCandidate, row: Row, asker: Asker) -> None:
        self._program, self._asker, self._loop = program, asker, asyncio.get_running_loop()
        self.inputs = {column: row[column] for column in program.graph.columns}  # never the right answer
        self.target, self.trace = program.target, Trace()
        self._made: list[Future[str]] = []
        self._fatal: Exception | None = None
        self._over = False

    def __call__(self, module: str, /, **values: Any) -> Any:
        if module not in self._program.modules:
            known = did_you_mean(module, self._program.modules)
            raise self._stop(UserError(f"The program's code calls {module!r}, which is no module. {known}"))
        template = self._program.modules[module].template
        given = self.inputs | {name: as_text(value) for name, value in values.items()}
        if wrong := [*(values.keys() - placeholders(template)), *(set(placeholders(template)) - given.keys())]:
            raise self._stop(UserError(f"The call of {module!r} and its template do not agree on {wrong[0]!r}."))
        return self._send(module, fill(template, given), None)

    def converse(self, module: str, message: str, talk: Talk) -> None:
        """For a framework that lays out its own prompts, in sync code. `talk` returns the output to record."""
        demos = asyncio.run_coroutine_threadsafe(self._asker.demos(module, message), self._loop).result()
        output = talk(self._program.modules[module].instruction, demos, partial(self._send, module, message))
        self.trace.steps[module] = replace(self.trace.steps[module], output=output)

    def _send(self, module: str, message: str, messages: Sequence[Message] | None) -> Any:
        if self._over or len(self._made) >= MOST_CALLS_A_ROW:
            raise RuntimeError(f"the row is over, or has had its limit of {MOST_CALLS_A_ROW} calls")
        self._made.append(future := asyncio.run_coroutine_threadsafe(self._step(module, message, messages), self._loop))
        return asyncio.wrap_future(future) if in_a_loop() else future.result()

    async def run(self, function: Callable[..., Any]) -> Trace:
        """A failed call spoils the row even if the code catches it, or an outage would be scored as an answer."""
        try:
            async with _slots_of(self._loop):
                start = function if inspect.iscoroutinefunction(function) else partial(asyncio.to_thread, function)
                if inspect.iscoroutine(answer := await start(dict(self.inputs), self)):
                    answer = await answer  # an object whose __call__ is async
            if isinstance(answer, asyncio.Future):
                raise self._stop(UserError("The program's code returned a call that it did not await."))
            self.trace.answer = None if self.trace.error else as_text(answer).strip()
        except Exception as error:
            if not self.trace.error:
                self.trace.error, self.trace.at_fault = f"the program raised {type(error).__name__}: {error}", True
        finally:
            self._over = True
            for future in self._made:
                future.cancel()
        if self._fatal:
            raise self._fatal
        return self.trace

    async def _step(self, module: str, message: str, messages: Sequence[Message] | None) -> str:
        try:
            step = await self._asker.ask(module, message, messages)
        except ROW_FAILURES as error:
            self.trace.fail(module, error)
            raise
        except Exception as error:
            raise self._stop(error) from None
        self.trace.add(module, replace(step, message=message))
        return step.output

    def _stop(self, error: Exception) -> Exception:
        self._fatal = self._fatal or error
        return error
