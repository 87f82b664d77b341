"""Answers for rows that have no labels."""

from collections.abc import Mapping, Sequence
from typing import Any

from stackelberg_core.datasets.rows import as_row
from stackelberg_core.models.gateway import Gateway
from stackelberg_core.program.candidate import SystemCandidate
from stackelberg_core.program.executor import Executor, Trace, gather


async def predict(
    program: SystemCandidate, rows: Sequence[Mapping[str, Any] | str], gateway: Gateway | None = None
) -> list[Trace]:
    optional = [program.group] if program.group else []
    checked = [as_row(row, program.graph.columns, optional, number) for number, row in enumerate(rows, 1)]
    async with gateway or Gateway(program.language_models()) as opened:
        executor = Executor(opened, program.embedding_model)
        return await gather(lambda row: executor.run(program, row, whole=True), checked)
