"""Scores one program on labelled rows."""

import time
from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from statistics import fmean

import polars as pl

from stackelberg_core.datasets.checking import check_table
from stackelberg_core.datasets.formats.format import QUESTION_NUMBER, TASK
from stackelberg_core.datasets.rows import KEY, LINE, Row, as_row, rows_of
from stackelberg_core.errors import ContextError, ModelError, UserError
from stackelberg_core.models.embeddings import embedder
from stackelberg_core.models.gateway import Gateway
from stackelberg_core.program.candidate import SystemCandidate
from stackelberg_core.search.adversary import move_of
from stackelberg_core.search.evaluator import Evaluator, counted_scores
from stackelberg_core.search.intake import Rows, columns_of, fetch_files, read_source, sources_of, table_of
from stackelberg_core.search.spec import Spec, needs_of


@dataclass(frozen=True)
class Evaluation:
    moves: dict[str, float]  # the mean score under each of the adversary's
    rows: int
    seconds: float
    failures: dict[str, str]  # by the row's name
    calls: int  # of language models, cached or not
    tasks: dict[str, float]  # the mean score of each of a benchmark's

    @property
    def score(self) -> float:
        return min(self.moves.values())


def rows_of_file(program: SystemCandidate, path: str, limit: int | None = None) -> dict[str, Row]:
    columns = [*program.graph.columns, program.target], [*filter(None, [program.group])]
    return _named(program, read_source(program, path, columns, limit=limit), path)


def labelled_rows(spec: Spec, limit: int | None = None) -> dict[str, Row]:
    """All of the spec's rows by name, or the first `limit`: not split, and in the order of its files."""
    rows: dict[str, Row] = {}
    for path in dict.fromkeys(sources_of(spec).values()):
        if (left := None if limit is None else limit - len(rows)) is None or left > 0:
            rows |= _named(spec, read_source(spec, path, columns_of(spec), limit=left), path)
    return rows


def _named(program: SystemCandidate, table: pl.DataFrame, path: str) -> dict[str, Row]:
    rows = rows_of(check_table(table, needs_of(program), path).drop(LINE))
    names = [f"{path}, row {line}" for line in table[LINE]]
    if program.benchmark and QUESTION_NUMBER in table.columns:
        names = [f"{name}, question {row[QUESTION_NUMBER]}" for name, row in zip(names, rows, strict=True)]
    # Several objects may stand on one line of a file.
    seen: Counter[str] = Counter()
    named: dict[str, Row] = {}
    for name, row in zip(names, rows, strict=True):
        seen[name] += 1
        named[name + f" ({seen[name]})" * (seen[name] > 1)] = row
    return named


def held_out_rows(program: SystemCandidate, spec: Spec) -> dict[str, Row]:
    """Under each move of the spec's adversary, if it has one."""
    if program.benchmark and program.benchmark.name != (spec.benchmark and spec.benchmark.name):
        raise UserError(
            f"The program is for the benchmark {program.benchmark.name}, and the spec is not. Name another."
        )
    rows = Rows.of(table_of(spec, fetch_files(spec)), spec).held_out
    needed = [*program.graph.columns, program.target]
    return {f"held-out row {at} ({row[KEY]})": as_row(row, needed, (), at) for at, row in enumerate(rows, 1)}


async def score_rows(program: SystemCandidate, named: Mapping[str, Row], gateway: Gateway) -> Evaluation:
    evaluator, rows = Evaluator().attach(program, gateway), list(named.values())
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
    by_task: dict[str, list[float]] = defaultdict(list)
    for row, score in zip(rows, counted_scores(rollouts), strict=True):
        by_move[move_of(row)] += [] if score is None else [score]
        if program.benchmark and score is not None:
            by_task[row[TASK]].append(score)
    if all(rollout.score is None for rollout in rollouts) or not all(by_move.values()):
        raise ModelError("No row could be scored. The first failure is {}: {}".format(*next(iter(failures.items()))))
    moves = {move: fmean(scores) for move, scores in by_move.items()}
    tasks = {task: fmean(scores) for task, scores in sorted(by_task.items())}
    return Evaluation(
        moves, sum(map(len, by_move.values())), seconds, failures, sum(t.calls for t in traces.values()), tasks
    )
