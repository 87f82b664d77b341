"""Answers for rows that have no labels."""

from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from typing import Any

from stackelberg_core.datasets.rows import as_row
from stackelberg_core.models.gateway import Gateway
from stackelberg_core.program.candidate import SystemCandidate
from stackelberg_core.program.executor import Executor, gather
from stackelberg_core.program.filters import filtered
from stackelberg_core.program.trace import Trace


async def predict(
    program: SystemCandidate, rows: Sequence[Mapping[str, Any] | str], gateway: Gateway | None = None
) -> list[Trace]:
    """`gateway` is an open one. The program's filters also apply to what each module said."""
    optional = [program.group] if program.group else []
    checked = [as_row(row, program.graph.columns, optional, number) for number, row in enumerate(rows, 1)]
    async with nullcontext(gateway) if gateway else Gateway(program.language_models()) as opened:
        executor = Executor(opened)
        traces = await gather(lambda row: executor.run(program, row, whole=True), checked)
    for trace in traces if program.filters else ():
        trace.steps = {name: replace(s, output=filtered(program.filters, s.output)) for name, s in trace.steps.items()}
    return traces
