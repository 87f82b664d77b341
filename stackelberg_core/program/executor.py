"""Runs rows through a program."""

import asyncio
import re
from collections.abc import Awaitable, Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import TypeVar

import numpy as np

from stackelberg_core.datasets.rows import SOURCE, Row, source_key
from stackelberg_core.errors import BudgetError, CallError, ContextError, ModelError
from stackelberg_core.models.gateway import Gateway
from stackelberg_core.models.protocol import Reply
from stackelberg_core.program.candidate import SystemCandidate
from stackelberg_core.program.filters import filtered
from stackelberg_core.program.module import Module
from stackelberg_core.program.nearest import DemoPicker
from stackelberg_core.program.template import fill

Item = TypeVar("Item")
Result = TypeVar("Result")

OUT_OF_BUDGET = "the budget ran out"
_ROWS_IN_FLIGHT = 4096
_THOUGHTS = re.compile(r"\A\s*<think>.*?(?:</think>|\Z)|\A.*?</think>", re.DOTALL)


@dataclass(frozen=True, slots=True)
class Step:
    output: str
    tokens: int = 0
    truncated: bool = False
    logprobs: tuple[float, ...] = ()  # one per choice, before calibration
    written: int = 0  # of `tokens`


@dataclass(slots=True)
class Trace:
    """What each module said on one row. If a call failed, `error` says why and there is no answer."""

    steps: dict[str, Step] = field(default_factory=dict)
    answer: str | None = None
    error: str | None = None
    too_long: bool = False
    refused: bool = False

    def require_answer(self) -> str:
        if self.answer is None:
            raise ModelError(f"The program gave no answer: {self.error}")
        return self.answer

    def message(self, module: Module, row: Row) -> str:
        """The last user message that `module` gets on this row."""
        return fill(module.template, {**row, **{name: step.output for name, step in self.steps.items()}})


def without_thoughts(text: str) -> str:
    return (_THOUGHTS.sub("", text, count=1) if "think>" in text else text).strip()


class Executor:
    def __init__(self, gateway: Gateway) -> None:
        self._gateway, self._picker = gateway, cache(DemoPicker)

    async def run(self, program: SystemCandidate, row: Row, purpose: str = "task", *, whole: bool = False) -> Trace:
        """Each module starts once its inputs are ready. Those that the answer does not need run only if `whole`."""
        graph, trace = program.graph, Trace()
        program = program.parts[program.part_for(row)][1]
        source = row.get(SOURCE) or source_key(row, graph.columns, program.group)
        done = {name: asyncio.Event() for name in (graph.order if whole else graph.players)}

        async def step(name: str) -> None:
            try:
                for leader in graph.reads[name]:
                    await done[leader].wait()
                if trace.error is None:
                    module = program.modules[name]
                    message = trace.message(module, row)
                    demos = await self._picker(program.embedding_model).pick(module, message, source)
                    reply = await self._gateway.complete(module.model, module.request(message, demos), purpose, name)
                    trace.steps[name] = _step(module, reply)
                    if reply.refused:
                        trace.error, trace.refused = f"{name}: the model refused to answer", True
            except CallError as error:
                trace.error = f"{name}: {error}"
            except ContextError as error:
                trace.error, trace.too_long = f"{name}: {error}", True
            except BudgetError:
                trace.error = OUT_OF_BUDGET
            done[name].set()

        await gather(step, done)
        if trace.error is None:
            trace.answer = filtered(program.filters, trace.steps[graph.output].output)
        return trace


def _step(module: Module, reply: Reply) -> Step:
    text = reply.text if module.choices and reply.text in module.choices else without_thoughts(reply.text)
    if reply.logprobs and module.calibration:
        bias = [module.calibration.get(choice, 0.0) for choice in module.choices]
        text = module.choices[int(np.add(reply.logprobs, bias).argmax())]
    return Step(text, reply.input_tokens + reply.output_tokens, reply.truncated, reply.logprobs, reply.output_tokens)


async def gather(work: Callable[[Item], Awaitable[Result]], items: Iterable[Item]) -> list[Result]:
    """`work` on all items at once, in order. The first exception cancels the rest and is raised as it is."""
    todo: Sequence[Item] = list(items)
    if len(todo) == 1:
        return [await work(todo[0])]
    results: list[Result] = []
    for start in range(0, len(todo), _ROWS_IN_FLIGHT):
        tasks = [asyncio.ensure_future(work(item)) for item in todo[start : start + _ROWS_IN_FLIGHT]]
        try:
            results += await asyncio.gather(*tasks)
        except BaseException:
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)
            raise
    return results
