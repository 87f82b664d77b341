"""Runs a candidate on rows and scores it."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from stackelberg_core.datasets.rows import Row
from stackelberg_core.errors import BudgetError, CallError, MetricError
from stackelberg_core.metrics.scorer import Scorer
from stackelberg_core.models.gateway import Gateway
from stackelberg_core.program.candidate import SystemCandidate
from stackelberg_core.program.executor import Executor, gather
from stackelberg_core.program.trace import OUT_OF_BUDGET, Trace


@dataclass(frozen=True, slots=True)
class Rollout:
    """With no score, the row is left out, unless the program itself is `at_fault`: then it counts as the worst."""

    trace: Trace
    score: float | None
    feedback: str = ""
    at_fault: bool = False


def scorer_of(program: SystemCandidate) -> Scorer:
    benchmark = program.benchmark.score if program.benchmark else None
    return Scorer(program.metric, program.target, program.graph.columns, benchmark)


class BaseEvaluator(ABC):
    """Implement `evaluate`. Calls made through `rollout` or `gateway` are cached and count against the budget."""

    ATTACHED = ("gateway", "scorer", "purpose", "_executor")
    gateway: Gateway
    purpose: str

    def attach(self, program: SystemCandidate, gateway: Gateway, purpose: str = "task") -> Self:
        self.gateway, self.purpose, self._executor = gateway, purpose, Executor(gateway)
        self.scorer = scorer_of(program)
        return self

    @abstractmethod
    async def evaluate(self, candidate: SystemCandidate, data: Sequence[Row]) -> list[Rollout]:
        """One rollout for each row, in order. Many calls of this run at once."""

    async def rollout(self, candidate: SystemCandidate, row: Row) -> Rollout:
        trace = await self._executor.run(candidate, row, self.purpose)
        if trace.answer is None:
            return Rollout(trace, None, at_fault=trace.at_fault)
        try:
            return Rollout(trace, *await self.scorer.score(trace.answer, row, self.gateway))
        except (CallError, MetricError, BudgetError) as error:
            trace.error = OUT_OF_BUDGET if isinstance(error, BudgetError) else str(error)
            return Rollout(trace, None, at_fault=isinstance(error, MetricError))


class Evaluator(BaseEvaluator):
    async def evaluate(self, candidate: SystemCandidate, data: Sequence[Row]) -> list[Rollout]:
        return await gather(lambda row: self.rollout(candidate, row), data)


def counted_scores(rollouts: Sequence[Rollout]) -> list[float | None]:
    worst = min([0.0, *(rollout.score for rollout in rollouts if rollout.score is not None)])
    return [worst if rollout.at_fault else rollout.score for rollout in rollouts]
