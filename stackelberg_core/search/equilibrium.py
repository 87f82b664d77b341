"""The solve stage: builds the payoff table, finds its equilibrium, and decides whether to go on."""

import json
from collections import Counter, defaultdict
from itertools import product
from statistics import fmean

import numpy as np

from stackelberg_core.game.commitment import Game
from stackelberg_core.payoff.surface import Floats
from stackelberg_core.search.assignments import proposal_gains
from stackelberg_core.search.beliefs import Beliefs
from stackelberg_core.search.evidence import Observation, candidate_id
from stackelberg_core.search.run import Run
from stackelberg_core.search.state import Genome, Round, SearchState

_MOST_CELLS, _MOST_STRATEGIES = 1024, 8
_NEARLY_BEST = 0.01


class PayoffTable:
    """Each module's likeliest strategies against one another's. An option that was never run has no place here."""

    def __init__(self, beliefs: Beliefs) -> None:
        space = beliefs.space
        self.players = tuple(space.tunable) or (space.baseline.graph.output,)
        size = min(_MOST_STRATEGIES, int(_MOST_CELLS ** (1 / len(self.players)) + 1e-9))
        self.strategies: list[list[Genome]] = []
        for player in self.players:
            own = [space.of_module(genome, player) for genome in beliefs.optima]
            likeliest = (strategy for strategy, _ in Counter(own).most_common())
            self.strategies.append(list(dict.fromkeys(filter(space.is_tried, [own[0], (), *likeliest])))[:size])
        cells = [tuple(sorted(sum(cell, ()))) for cell in product(*self.strategies)]
        self.draws = beliefs.values(cells, net=True).reshape(-1, *map(len, self.strategies))
        self.game = Game(self.players, self.draws.mean(0))

    def genome(self, cell: tuple[int, ...]) -> Genome:
        return tuple(sorted(index for own, at in zip(self.strategies, cell, strict=True) for index in own[at]))

    def stability(self, cell: tuple[int, ...]) -> float:
        """The share of posterior draws in which no module gains a point by deviating."""
        return float((np.max(list(self._deviations(cell).values()), axis=0) < _NEARLY_BEST).mean())

    def deviation_gains(self, cell: tuple[int, ...]) -> dict[str, float]:
        """What each module would gain by deviating if it knew the truth, once its followers have responded."""
        return {player: float(gains.mean()) for player, gains in self._deviations(cell).items()}

    def coupling(self) -> float:
        """The largest part of a cell that separate effects of the modules (as factors) do not explain."""
        log = np.log(self.game.payoffs)
        axes = range(log.ndim)
        separate = sum(log.mean(tuple(a for a in axes if a != axis), keepdims=True) - log.mean() for axis in axes)
        return float(np.abs(self.game.payoffs - np.exp(log.mean() + separate)).max())

    def _deviations(self, cell: tuple[int, ...]) -> dict[str, Floats]:
        gains = {}
        for axis, player in enumerate(self.players):
            reachable = np.moveaxis(np.moveaxis(self.draws, 0, -1)[cell[:axis]], -1, 0)
            responded = reachable.reshape(*reachable.shape[:2], -1).max(2)
            gains[player] = responded.max(1) - responded[:, cell[axis]]
        return gains


def solve(run: Run, state: SearchState) -> SearchState:
    run.evidence.restore(state.parts)
    beliefs = run.beliefs(state)
    table = PayoffTable(beliefs)
    cell = run.parts.equilibrium_finder.find_equilibrium(table.game).strategies
    best = table.genome(cell)
    values = beliefs.values([best, *beliefs.optima[1:]], net=True)
    record = Round(
        number=state.round,
        best=best,
        estimate=estimate(beliefs, [best])[0],
        stability=table.stability(cell),
        regret=float(np.maximum(values[:, 1:].diagonal() - values[:, 0], 0).mean()),
        coupling=table.coupling(),
        diversity=state.diversity,
        budget_used=run.budget_used(),
    )
    game = {"players": table.players, "strategies": table.strategies, "payoffs": table.game.payoffs.round(4).tolist()}
    game |= {"equilibrium": cell, "deviation_gains": table.deviation_gains(cell)}
    row = record.model_dump() | {"round": state.round, "value": record.estimate, "candidate_id": candidate_id(best)}
    run.tables.write("equilibria", f"{state.round:03}", [row | {"game": json.dumps(game)}])
    run.announce(f"round {state.round} solved", record.estimate)
    state = state.but(history=(*state.history, record))
    if state.round == 0 or (state.round == 1 and beliefs.space.options):  # demos change what a rollout costs
        state = state.but(planned_rounds=run.plan(state).rounds(beliefs.space.program(best)))
    return state.but(round=state.round + 1, stop_reason=_stop_reason(run, state, beliefs))


def estimate(beliefs: Beliefs, genomes: list[Genome]) -> list[float]:
    """Expected scores on the search's rows, with the smoothing of the signal taken out again."""
    space, gaps = beliefs.space, defaultdict(list)
    for seen in space.observations:
        if seen.score is not None and seen.signal is not None:
            gaps[space.options_in(seen.genome)].append(seen.score - seen.signal)
    shift = [fmean(gaps[space.options_in(genome)] or [0]) for genome in genomes]
    return list(map(float, beliefs.in_metric_units(beliefs.values(genomes).mean(0) + shift)))


def by_candidate(observations: list[Observation]) -> dict[Genome, list[Observation]]:
    grouped = defaultdict(list)
    for observation in observations:
        grouped[observation.genome].append(observation)
    return grouped


def _stop_reason(run: Run, state: SearchState, beliefs: Beliefs) -> str | None:
    space, threshold = beliefs.space, run.spec.search.convergence_threshold
    plan, best = run.plan(state), space.program(state.best)
    if not space.tunable:
        return "every module is frozen"
    if state.round >= state.planned_rounds or plan.for_search(best) - run.budget_used() < 4 * plan.rollout(best):
        return "the budget for the search is spent"
    if state.round == 0:
        return None
    if not any(change.round >= state.round - 1 for change in state.changes) and state.history[-1].regret <= threshold:
        return "nothing new was proposed" if state.proposals else "no row fails, or nothing may change"
    lately = [
        g for p, g in zip(state.proposals, proposal_gains(state, beliefs), strict=True) if p.round >= state.round - 1
    ]
    settled = len(state.history) > 2 and len({record.best for record in state.history[-2:]}) == 1
    if settled and state.history[-1].regret < threshold and sum(lately) < threshold:
        return "the search converged"
    return None
