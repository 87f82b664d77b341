"""Runs rows through a program."""

import asyncio
import re
from collections.abc import Awaitable, Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import TypeVar

import numpy as np

from stackelberg_core.datasets.rows import SOURCE, Row, as_text, fold, source_key
from stackelberg_core.functions import load_function
from stackelberg_core.metrics.formats.mtbench101 import TURNS, Turn, rated_turns
from stackelberg_core.models.directions import Push
from stackelberg_core.models.gateway import Gateway
from stackelberg_core.models.protocol import Message, Reply
from stackelberg_core.program.candidate import SystemCandidate
from stackelberg_core.program.filters import filtered
from stackelberg_core.program.module import Demo, Module
from stackelberg_core.program.nearest import DemoPicker
from stackelberg_core.program.own_code import ROW_FAILURES, Asker, Call
from stackelberg_core.program.steering import STEER, pushes_of
from stackelberg_core.program.trace import RefusalError, Step, Trace, module_of

Item = TypeVar("Item")
Result = TypeVar("Result")

_ROWS_IN_FLIGHT = 4096
_THOUGHTS = re.compile(r"\A\s*<think>.*?(?:</think>|\Z)|\A.*?</think>", re.DOTALL)


def without_thoughts(text: str, padding: str | None = None) -> str:
    return (_THOUGHTS.sub("", text, count=1) if "think>" in text else text).strip(padding)


class Executor:
    def __init__(self, gateway: Gateway) -> None:
        self._gateway, self._picker, self._function = gateway, cache(DemoPicker), cache(load_function)

    async def prepare(self, program: SystemCandidate) -> None:
        """Does what the first row would wait for."""
        picker = self._picker(program.embedding_model)
        if program.executor:
            self._function(program.executor, "executor")
        if program.uses_embeddings:
            await picker.queries.submit("")
        for module in (module for _, part in program.parts for module in part.modules.values()):
            await self._gateway.load(module.model)
            if module.nearest and module.pool:
                await picker.vectors_of(module.pool)
            if module.steer:
                await self._gateway.direction(module.model, module.steer.concept.source)

    async def run(self, program: SystemCandidate, row: Row, purpose: str = "task", *, whole: bool = False) -> Trace:
        """Modules that the answer does not need run only if `whole`."""
        program = program.parts[program.part_for(row)][1]
        source = row.get(SOURCE) or source_key(row, program.graph.columns, program.group)

        asker = _Asker(
            program, source, purpose, self._gateway, self._picker(program.embedding_model), pushes_of(row.get(STEER))
        )
        if not (program.holds_dialogues and TURNS in row):
            return await self._answer(row, asker, whole=whole)

        def answer_turn(turn: Turn) -> Awaitable[Trace]:
            said = {column: turn.message if fold(column) == "input" else text for column, text in row.items()}
            return self._answer(said, replace(asker, history=turn.history), whole=whole)

        return _joined(await gather(answer_turn, rated_turns(row)))

    async def _answer(self, row: Row, asker: "_Asker", *, whole: bool) -> Trace:
        if (program := asker.program).executor:
            trace = await Call(program, row, asker).run(self._function(program.executor, "executor"))
        else:
            trace = await _follow_graph(program, row, asker, whole=whole)
        trace.answer = trace.answer and filtered(program.filters, trace.answer)
        return trace


@dataclass(frozen=True, slots=True)
class _Asker:
    program: SystemCandidate
    source: str
    purpose: str
    gateway: Gateway
    picker: DemoPicker
    pushes: tuple[Push, ...]  # the adversary's
    history: tuple[Message, ...] = ()  # a dialogue's earlier turns

    async def demos(self, name: str, message: str) -> Sequence[Demo]:
        return await self.picker.pick(self.program.modules[name], message, self.source)

    async def ask(self, name: str, message: str, messages: Sequence[Message] | None = None) -> Step:
        module = self.program.modules[name]
        if module.student:
            choice, confidence = module.student.opinion(await self.picker.queries.submit(message))
            if confidence >= module.student.threshold:
                return Step(module.choices[choice], confidence=confidence)
        request = module.request(message, await self.demos(name, message))
        if self.pushes and name in self.program.steerable:
            request = replace(request, steering=request.steering + self.pushes)
        request = replace(request, messages=tuple(messages)) if messages else request
        if self.history:
            request = replace(request, messages=(*request.messages[:-1], *self.history, request.messages[-1]))
        if (reply := await self.gateway.complete(module.model, request, self.purpose, name)).refused:
            raise RefusalError
        benchmark = self.program.benchmark
        return _step(module, reply, "\n" if benchmark and benchmark.setup.keeps_indentation else None)


def _joined(turns: Sequence[Trace]) -> Trace:
    """A dialogue's answer is the JSON list of its replies. A turn that failed spoils it."""
    failed = next((turn for turn in turns if turn.answer is None), None)
    trace = replace(failed, steps={}) if failed else Trace(answer=as_text([turn.answer for turn in turns]))
    for name, step in (item for turn in turns for item in turn.steps.items()):
        trace.add(module_of(name), step)
    return trace


async def _follow_graph(program: SystemCandidate, row: Row, asker: Asker, *, whole: bool) -> Trace:
    """Each module starts once its inputs are ready."""
    graph, trace = program.graph, Trace()
    done = {name: asyncio.Event() for name in (graph.order if whole else graph.players)}

    async def step(name: str) -> None:
        for leader in graph.reads[name]:
            await done[leader].wait()
        try:
            if trace.error is None:
                trace.steps[name] = await asker.ask(name, trace.message(name, program.modules[name], row))
        except ROW_FAILURES as error:
            trace.fail(name, error)
        done[name].set()

    await gather(step, done)
    if trace.error is None:
        trace.answer = trace.steps[graph.output].output
    return trace


def _step(module: Module, reply: Reply, padding: str | None) -> Step:
    text = reply.text if module.choices and reply.text in module.choices else without_thoughts(reply.text, padding)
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
