"""Divides the budget among rounds, reflection, rollouts and the verdict. All amounts are shares of the budget."""

import math
from dataclasses import dataclass

from stackelberg_core.errors import UserError
from stackelberg_core.metrics.names import JUDGED
from stackelberg_core.models.budget import Budget, Usage
from stackelberg_core.models.prices import cost_usd
from stackelberg_core.program.candidate import SystemCandidate
from stackelberg_core.search.costs import Costs
from stackelberg_core.search.spec import Spec

RESERVE = 0.05  # for what is billed but lost
VERDICT_SHARE = 0.2
_FEWEST_ROLLOUTS, _FEWEST_REFLECTIONS = 30, 2
_MOST_ROLLOUTS_A_ROW, _MOST_ROLLOUTS = 16, 60_000
_FEWEST_ROUNDS, _MOST_ROUNDS = 2, 8
_TURNS_A_DIALOGUE = 3


def effective_budget(spec: Spec, rows: int) -> Budget:
    """The spec's budget, and a limit on calls past which these rows have nothing more to teach."""
    rollouts = min(max(rows, 60) * _MOST_ROLLOUTS_A_ROW, _MOST_ROLLOUTS)
    useful = rollouts * (len(spec.graph.players) + (spec.metric in JUDGED))
    useful *= _TURNS_A_DIALOGUE if spec.holds_dialogues else 1
    return spec.budget.model_copy(update={"calls": min(spec.budget.calls or useful, useful)})


@dataclass(frozen=True)
class Plan:
    budget: Budget
    costs: Costs
    baseline: SystemCandidate
    held_out_rows: int
    moves: int

    def rollout(self, program: SystemCandidate) -> float:
        return self.budget.share(self.costs.rollout(program))

    def reflection(self) -> float:
        return self.budget.share(self.costs.reflection())

    def pair(self, challenger: SystemCandidate) -> Usage:
        return self.costs.rollout(self.baseline) + self.costs.rollout(challenger)

    def verdict_rows(self, challenger: SystemCandidate) -> int:
        return min(self.held_out_rows, int(VERDICT_SHARE / self.budget.share(self.pair(challenger)) + 1e-9))

    def for_search(self, challenger: SystemCandidate) -> float:
        return 1 - RESERVE - min(VERDICT_SHARE, self.budget.share(self.pair(challenger) * self.held_out_rows))

    def rounds(self, best: SystemCandidate) -> int:
        """After the baseline's. Few wide rounds keep the run short, and each doubling of the budget adds one."""
        rollouts = self.for_search(best) / self.rollout(best)
        fewest = _FEWEST_ROUNDS + (len(best.graph.players) > 1)  # followers need a round in which to respond
        return min(_MOST_ROUNDS, max(fewest, int(math.log2(max(rollouts, 1) / 32))))

    def check_affordable(self, spec: Spec) -> None:
        """Refuses, before anything is spent, a budget that cannot be enforced or cannot find anything."""
        for name, model in spec.models.items():
            if (spec.budget.usd or (spec.cost_limit and spec.cost_limit.usd)) and cost_usd(model, 1, 1) is None:
                raise UserError(
                    f"models.{name}: the price of {model.id} is unknown, so a limit in usd cannot be kept. "
                    "Give it a price, such as {input: 0.5, output: 2}, or set limits in calls or tokens."
                )
        least = (
            self.costs.rollout(self.baseline) * _FEWEST_ROLLOUTS * self.moves
            + self.costs.reflection() * _FEWEST_REFLECTIONS
        )
        for unit in ("calls", "tokens", "usd"):
            if (limit := getattr(spec.budget, unit)) and limit < (needed := getattr(least, unit)):
                enough = f"{needed * 1.005:.3g}" if unit == "usd" else math.ceil(needed)
                raise UserError(
                    f"budget.{unit}: {limit} is too small to try any changes and check them. "
                    f"Raise it to at least {enough}; ten times that gives a fair search."
                )
