"""Scores one program on labelled rows."""

import time
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from statistics import fmean

from stackelberg_core.datasets.checking import check_table
from stackelberg_core.datasets.reading import read_table
from stackelberg_core.datasets.rows import KEY, LINE, Row, as_row
from stackelberg_core.errors import ContextError, ModelError
from stackelberg_core.models.embeddings import embedder
from stackelberg_core.models.gateway import Gateway
from stackelberg_core.program.candidate import SystemCandidate
from stackelberg_core.search.adversary import move_of
from stackelberg_core.search.evaluator import Evaluator, counted_scores
from stackelberg_core.search.intake import Rows, fetch_files, table_of
from stackelberg_core.search.spec import Spec, needs_of


@dataclass(frozen=True)
class Evaluation:
    moves: dict[str, float]  # the mean score under each of the adversary's
    rows: int
    seconds: float
    failures: dict[str, str]  # by the row's name

    @property
    def score(self) -> float:
        return min(self.moves.values())


def rows_of_file(program: SystemCandidate, path: str) -> dict[str, Row]:
    table = read_table(path, [*program.graph.columns, program.target], [*filter(None, [program.group])])
    rows = check_table(table, needs_of(program), path).drop(LINE).to_dicts()
    return {f"{path}, row {line}": row for line, row in zip(table[LINE], rows, strict=True)}


def held_out_rows(program: SystemCandidate, spec: Spec) -> dict[str, Row]:
    """Under each move of the spec's adversary, if it has one."""
    rows = Rows.of(table_of(spec, fetch_files(spec)), spec).held_out
    needed = [*program.graph.columns, program.target]
    return {f"held-out row {at} ({row[KEY]})": as_row(row, needed, (), at) for at, row in enumerate(rows, 1)}


async def score_rows(program: SystemCandidate, named: Mapping[str, Row], gateway: Gateway) -> Evaluation:
    evaluator, rows = Evaluator(), list(named.values())
    evaluator.attach(program, gateway)
    await evaluator.scorer.check(rows[0])
    if program.uses_embeddings:
        embedder(program.embedding_model).embed([""])  # loads it
    started = time.perf_counter()
    rollouts = await evaluator.evaluate(program, rows)
    seconds = time.perf_counter() - started - gateway.loading_seconds
    traces = dict(zip(named, (rollout.trace for rollout in rollouts), strict=True))
    for name, trace in traces.items():
        if trace.too_long:
            raise ContextError(f"{name}: {trace.error}")
    failures = {name: trace.error for name, trace in traces.items() if trace.error}
    by_move: dict[str, list[float]] = defaultdict(list)
    for row, score in zip(rows, counted_scores(rollouts), strict=True):
        by_move[move_of(row)] += [] if score is None else [score]
    if all(rollout.score is None for rollout in rollouts) or not all(by_move.values()):
        raise ModelError("No row could be scored. The first failure is {}: {}".format(*next(iter(failures.items()))))
    moves = {move: fmean(scores) for move, scores in by_move.items()}
    return Evaluation(moves, sum(map(len, by_move.values())), seconds, failures)
