"""Modules with an objective of their own: a metric on their output, a penalty on their tokens, or both."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from stackelberg_core.datasets.rows import Row
from stackelberg_core.errors import BudgetError, CallError, MetricError
from stackelberg_core.functions import is_function
from stackelberg_core.metrics.builtin import Score
from stackelberg_core.metrics.scorer import Scorer
from stackelberg_core.models.gateway import Gateway
from stackelberg_core.program.candidate import SystemCandidate
from stackelberg_core.program.executor import gather
from stackelberg_core.program.trace import Trace
from stackelberg_core.search.evidence import Observation


def self_interested(program: SystemCandidate) -> list[str]:
    return [
        name for name in program.graph.players if program.modules[name].metric or program.modules[name].token_penalty
    ]


class OwnScorers:
    def __init__(self, program: SystemCandidate) -> None:
        self._scorers: dict[str, Scorer] = {}
        self._labels: dict[str, str] = {}  # the column that a built-in metric cannot do without
        for name in program.graph.players:
            if metric := program.modules[name].metric:
                column = program.target if name == program.graph.output else name
                self._scorers[name] = Scorer(metric, column, program.graph.columns)
                self._labels |= {} if is_function(metric) else {name: column}
        self._target = program.target

    async def check(self, row: Row) -> None:
        for name, scorer in self._scorers.items():
            await scorer.check(row, row.get(name) or row[self._target])

    async def score_all(self, runs: Sequence[tuple[Trace, Row]], gateway: Gateway) -> list[dict[str, Score]]:
        return await gather(lambda run: self._score(*run, gateway), runs) if self._scorers else [{} for _ in runs]

    async def _score(self, trace: Trace, row: Row, gateway: Gateway) -> dict[str, Score]:
        """A module is left out where it did not answer, has no label, or could not be judged."""
        scores = {}
        for name, scorer in self._scorers.items():
            if name in trace.steps and (name not in self._labels or row[self._labels[name]]):
                with suppress(CallError, BudgetError):
                    try:
                        scores[name] = await scorer.score(trace.steps[name].output, row, gateway)
                    except MetricError as error:
                        scores[name] = Score(0.0, str(error))
        return scores


def own_score(program: SystemCandidate, name: str, seen: Observation) -> Score | None:
    if program.modules[name].metric:
        return seen.own.get(name)
    return None if seen.score is None or name not in seen.trace.steps else Score(seen.score, seen.feedback)


def own_payoff(program: SystemCandidate, name: str, seen: Observation) -> float | None:
    score = own_score(program, name, seen)
    return (
        score
        and score.value
        - program.modules[name].token_penalty * sum(step.tokens for step in seen.trace.calls_of(name)) / 1000
    )


def as_seen_by(program: SystemCandidate, name: str, seen: Observation) -> Observation:
    """The signal leaves the prompt's tokens out: what a change adds to those is known without running it."""
    if (score := own_score(program, name, seen)) is None:
        return replace(seen, score=None, signal=None)
    signal = (
        score.value
        - program.modules[name].token_penalty * sum(step.written for step in seen.trace.calls_of(name)) / 1000
    )
    return replace(seen, score=score.value, signal=signal, feedback=score.feedback)
