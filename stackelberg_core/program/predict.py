"""Answers for rows that have no labels."""

from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from typing import Any

from stackelberg_core.datasets.rows import SOURCE, Row, as_row
from stackelberg_core.models.gateway import Gateway
from stackelberg_core.program.candidate import SystemCandidate
from stackelberg_core.program.executor import Executor, gather
from stackelberg_core.program.filters import filtered
from stackelberg_core.program.steering import STEER
from stackelberg_core.program.trace import Trace


async def predict(
    program: SystemCandidate, rows: Sequence[Mapping[str, Any] | str], gateway: Gateway | None = None
) -> list[Trace]:
    """`gateway` is an open one."""
    checked = [checked_row(program, row, number) for number, row in enumerate(rows, 1)]
    async with nullcontext(gateway) if gateway else Gateway(program.language_models()) as opened:
        executor = Executor(opened)
        return await gather(lambda row: answer_row(executor, program, row), checked)


def checked_row(program: SystemCandidate, given: Mapping[str, Any] | str, number: int) -> Row:
    """Columns that the search uses for its own ends, such as steering, cannot be set by an input."""
    row = as_row(given, program.graph.columns, [program.group] if program.group else [], number)
    return {name: text for name, text in row.items() if name not in (SOURCE, STEER)}


async def answer_row(executor: Executor, program: SystemCandidate, row: Row) -> Trace:
    """The program's filters also apply to what each module said."""
    trace = await executor.run(program, row, whole=True)
    if program.filters:
        trace.steps = {name: replace(s, output=filtered(program.filters, s.output)) for name, s in trace.steps.items()}
    return trace
