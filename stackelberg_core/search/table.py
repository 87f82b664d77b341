"""The game between the modules, as a table of their likeliest strategies."""

from collections import Counter
from itertools import product

import numpy as np

from stackelberg_core.game.chain import BackwardInduction, Game
from stackelberg_core.payoff.surface import Floats
from stackelberg_core.search.beliefs import Beliefs
from stackelberg_core.search.state import Genome

Cell = tuple[int, ...]

_MOST_CELLS, _MOST_STRATEGIES, _MOST_CONTESTED_STRATEGIES = 1024, 8, 24
_NEARLY_BEST = 0.01


class PayoffTable:
    """An option that was never run has no place here."""

    def __init__(self, beliefs: Beliefs) -> None:
        space, contenders = beliefs.space, beliefs.contenders
        self.players = tuple(space.tunable) or (space.baseline.graph.output,)
        most = _MOST_CONTESTED_STRATEGIES if contenders else _MOST_STRATEGIES
        size = min(most, int(_MOST_CELLS ** (1 / len(self.players)) + 1e-9))
        self.strategies: list[list[Genome]] = []
        for player in self.players:
            own = [space.of_module(genome, player) for genome in beliefs.optima]
            likeliest = [strategy for strategy, _ in Counter(own).most_common()]
            ranked = [own[0], (), *likeliest[:2], *(space.of_module(g, player) for g in contenders), *likeliest]
            self.strategies.append(list(dict.fromkeys(filter(space.is_tried, ranked)))[:size])
        self._beliefs, self._shape = beliefs, tuple(map(len, self.strategies))
        self._cells = [tuple(sorted(sum(cell, ()))) for cell in product(*self.strategies)]
        own_draws = {name: draws.reshape(-1, *self._shape) for name, draws in beliefs.own_values(self._cells).items()}
        self._draws = Game(self.players, beliefs.values(self._cells, net=True).reshape(-1, *self._shape), own_draws)
        self.game = Game(self.players, self._draws.payoffs.mean(0), {n: d.mean(0) for n, d in own_draws.items()})

    def genome(self, cell: Cell) -> Genome:
        return self._cells[int(np.ravel_multi_index(cell, self._shape))]

    def reachable(self) -> list[Genome]:
        """The cells in which each self-interested module plays its best response."""
        choices = [choice for choice, _ in BackwardInduction().responses(self.game)]
        turns = [turn for turn, player in enumerate(self.players) if player in self.game.own]
        cells = (cell for cell in np.ndindex(self._shape) if all(choices[t][cell[:t]] == cell[t] for t in turns))
        return list(map(self.genome, cells))

    def stability(self, cell: Cell) -> float:
        """The share of posterior draws in which no module gains a point by deviating."""
        return float((np.max(self._deviations(cell), axis=0) < _NEARLY_BEST).mean())

    def deviation_gains(self, cell: Cell) -> dict[str, float]:
        """What each module would gain by deviating if it knew the truth, once its followers have responded."""
        return {name: float(gains.mean()) for name, gains in zip(self.players, self._deviations(cell), strict=True)}

    def coupling(self) -> float:
        """The largest part of a cell that separate effects of the modules (as factors) do not explain."""
        payoffs = self._beliefs.values(self._cells).mean(0).reshape(self._shape)
        log, axes = np.log(payoffs), range(payoffs.ndim)
        separate = sum(log.mean(tuple(a for a in axes if a != axis), keepdims=True) - log.mean() for axis in axes)
        return float(np.abs(payoffs - np.exp(log.mean() + separate)).max())

    def _deviations(self, cell: Cell) -> list[Floats]:
        return BackwardInduction().shortfalls(self._draws, cell)
