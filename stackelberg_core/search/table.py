"""The game between the modules, as a table of their likeliest strategies."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping
from itertools import product
from operator import getitem

import numpy as np
from numpy.typing import NDArray

from stackelberg_core.game.chain import BackwardInduction, BaseEquilibriumFinder, Game, LargeGame
from stackelberg_core.payoff.surface import Floats
from stackelberg_core.search.beliefs import Beliefs
from stackelberg_core.search.state import Genome

Cell = tuple[int, ...]

_MOST_CELLS, _MOST_STRATEGIES, _MOST_CONTESTED_STRATEGIES = 1024, 8, 24
_NEARLY_BEST = 0.01
_SIMULATIONS = 128  # a payoff costs far more here than in a stored table


def solved_table(beliefs: Beliefs, finder: BaseEquilibriumFinder) -> tuple["PayoffTable", Cell]:
    """A game that is too large to list goes to tree search, and its table shows the cells around the answer."""
    strategies = _likeliest_strategies(beliefs)
    if math.prod(map(len, strategies.values())) > _MOST_CELLS:
        from stackelberg_core.selfplay.finder import TreeSearch

        size = int(_MOST_CELLS ** (1 / len(strategies)) + 1e-9)
        if isinstance(
            finder := TreeSearch(_SIMULATIONS, _MOST_CELLS) if finder == BackwardInduction() else finder, TreeSearch
        ):
            found = finder.find_equilibrium(_large_game(beliefs, strategies)).strategies
            around = {
                player: list(dict.fromkeys([own[at], *own]))[:size]
                for (player, own), at in zip(strategies.items(), found, strict=True)
            }
            return PayoffTable(beliefs, around), (0,) * len(found)
        strategies = {player: own[:size] for player, own in strategies.items()}
    table = PayoffTable(beliefs, strategies)
    return table, finder.find_equilibrium(table.game).strategies


def _likeliest_strategies(beliefs: Beliefs) -> dict[str, list[Genome]]:
    """An option that was never run has no place here."""
    space, contenders, strategies = beliefs.space, beliefs.contenders, {}
    most = _MOST_CONTESTED_STRATEGIES if contenders else _MOST_STRATEGIES
    for player in space.tunable or [space.baseline.graph.output]:
        own = [space.of_module(genome, player) for genome in beliefs.optima]
        likeliest = [strategy for strategy, _ in Counter(own).most_common()]
        ranked = [own[0], (), *likeliest[:2], *(space.of_module(g, player) for g in contenders), *likeliest]
        strategies[player] = list(dict.fromkeys(filter(space.is_tried, ranked)))[:most]
    return strategies


def _large_game(beliefs: Beliefs, strategies: Mapping[str, list[Genome]]) -> LargeGame:
    def at(cells: NDArray[np.int64]) -> Floats:
        distinct, places = np.unique(cells, axis=0, return_inverse=True)
        genomes = [_joined(map(getitem, strategies.values(), cell)) for cell in distinct.tolist()]
        shared = beliefs.values(genomes, net=True).mean(0)
        own = {name: draws.mean(0) for name, draws in beliefs.own_values(genomes).items()}
        return np.asarray(np.stack([*(own.get(player, shared) for player in strategies), shared], axis=1)[places])

    return LargeGame(tuple(strategies), tuple(map(len, strategies.values())), at, tuple(beliefs.own))


def _joined(strategies: Iterable[Genome]) -> Genome:
    return tuple(sorted(sum(strategies, ())))


class PayoffTable:
    def __init__(self, beliefs: Beliefs, strategies: Mapping[str, list[Genome]]) -> None:
        self.players, self.strategies = tuple(strategies), list(strategies.values())
        self._beliefs, self._shape = beliefs, tuple(map(len, self.strategies))
        self._cells = list(map(_joined, product(*self.strategies)))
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
