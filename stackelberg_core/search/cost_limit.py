"""What a candidate will cost a row, against the spec's limit."""

from collections.abc import Sequence
from functools import cache

import numpy as np
import torch

from stackelberg_core.models.prices import cost_usd
from stackelberg_core.payoff.linear import LinearPosterior
from stackelberg_core.payoff.surface import Floats
from stackelberg_core.program.candidate import SystemCandidate
from stackelberg_core.program.trace import Trace, module_of
from stackelberg_core.search.plan import Plan
from stackelberg_core.search.space import Space
from stackelberg_core.search.spec import CostLimit
from stackelberg_core.search.state import Genome

_STRETCH = 20.0  # the linear model expects the noise of a score, and costs are far steadier
_PREDICTION_ERROR, _UNFORESEEN = 0.3, 0.05  # as shares of a predicted cost, and of the limit
_CAUTION = 2.0  # standard errors
_DRAWS = 64


def cost_of(program: SystemCandidate, trace: Trace, limit: CostLimit) -> float:
    """The program's own calls on one row. A judge's are not among them."""
    if limit.tokens:
        return sum(step.tokens for step in trace.steps.values())
    models = {name: program.language_models()[module.model] for name, module in program.modules.items()}
    return sum(cost_usd(models[module_of(n)], s.tokens - s.written, s.written) or 0.0 for n, s in trace.steps.items())


class RowCosts:
    """Predictions from the prompts, corrected by real rollouts. All amounts are shares of the limit."""

    def __init__(self, space: Space, plan: Plan, limit: CostLimit) -> None:
        self._space = space
        self._predicted = cache(lambda g: getattr(plan.costs.rollout(space.program(g)), limit.unit) / limit.amount)
        base = self._predicted(())
        self.added = np.array([self._predicted((index,)) - base for index in range(len(space.changes))])
        self._sizes = np.abs([base, *self.added]) + _UNFORESEEN
        seen = [o for o in space.observations if o.trace.answer is not None]
        errors = np.array(
            [cost_of(space.program(o.genome), o.trace, limit) / limit.amount - self._predicted(o.genome) for o in seen]
        )
        features = self._features([o.genome for o in seen])
        fit = LinearPosterior(
            torch.tensor([o.row for o in seen]),
            torch.from_numpy(errors * _STRETCH),
            torch.from_numpy(features),
            torch.zeros(len(self._sizes), dtype=torch.long),
            torch.tensor([_PREDICTION_ERROR * _STRETCH], dtype=torch.float64),
        )
        self._errors: Floats = fit.draw(_DRAWS, torch.Generator().manual_seed(0)).numpy() / _STRETCH
        # The verdict measures the cost again, on other rows, and their luck must not put it over the limit.
        self._luck = np.var(errors - features @ self._errors.mean(0)) / max(1, plan.verdict_rows(space.baseline))

    def excess(self, genomes: Sequence[Genome]) -> Floats:
        """How far over the limit each may be. At most zero where it is safely under."""
        errors = self._errors @ self._features(genomes).T
        doubt = _CAUTION * np.sqrt(errors.var(0) + self._luck)
        return np.asarray(np.array(list(map(self._predicted, genomes))) + errors.mean(0) + doubt - 1)

    def _features(self, genomes: Sequence[Genome]) -> Floats:
        return np.asarray(np.column_stack([np.ones(len(genomes)), self._space.encode(genomes)]) * self._sizes)
