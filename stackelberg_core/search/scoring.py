"""Scores one program on one file."""

import time
from dataclasses import dataclass
from statistics import fmean

from stackelberg_core.datasets.checking import check_table
from stackelberg_core.datasets.reading import LINE, read_table
from stackelberg_core.errors import ContextError, ModelError
from stackelberg_core.models.embeddings import embedder
from stackelberg_core.models.gateway import Gateway
from stackelberg_core.program.candidate import SystemCandidate
from stackelberg_core.search.evaluator import Evaluator, counted_scores
from stackelberg_core.search.spec import needs_of


@dataclass(frozen=True)
class Evaluation:
    score: float
    rows: int
    seconds: float
    failures: dict[int, str]  # by row number


async def score_file(program: SystemCandidate, path: str, gateway: Gateway) -> Evaluation:
    table = read_table(path, [*program.graph.columns, program.target], [*filter(None, [program.group])])
    rows = check_table(table, needs_of(program), path).drop(LINE).to_dicts()
    evaluator = Evaluator()
    async with gateway:
        evaluator.attach(program, gateway)
        await evaluator.scorer.check(rows[0])
        if any(module.nearest for module in program.modules.values()):
            embedder(program.embedding_model).embed([""])  # loads it
        started = time.perf_counter()
        rollouts = await evaluator.evaluate(program, rows)
        seconds = time.perf_counter() - started - gateway.loading_seconds
    by_line = dict(zip(table[LINE], (rollout.trace for rollout in rollouts), strict=True))
    for line, trace in by_line.items():
        if trace.too_long:
            raise ContextError(f"{path}, row {line}: {trace.error}")
    failures = {line: trace.error for line, trace in by_line.items() if trace.error}
    if all(rollout.score is None for rollout in rollouts):
        raise ModelError(f"No row of {path} could be scored: {rollouts[0].trace.error}")
    scores = [score for score in counted_scores(rollouts) if score is not None]
    return Evaluation(fmean(scores), len(scores), seconds, failures)
