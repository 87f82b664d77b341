"""Players commit to pure strategies in turn, each knowing how those after it will respond."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class Game:
    """A game in which all players share one payoff. `payoffs` has an axis for each, in their order of moving."""

    players: tuple[str, ...]
    payoffs: NDArray[np.float64]


@dataclass(frozen=True)
class Equilibrium:
    strategies: tuple[int, ...]  # an index along each player's axis
    value: float


class BaseEquilibriumFinder(ABC):
    @abstractmethod
    def find_equilibrium(self, game: Game) -> Equilibrium: ...


class BackwardInduction(BaseEquilibriumFinder):
    """Values each strategy at the best response of all later players. Ties go to the lower index."""

    def find_equilibrium(self, game: Game) -> Equilibrium:
        strategies, remaining = [], game.payoffs
        for _ in game.players:
            strategies.append(int(remaining.reshape(len(remaining), -1).max(axis=1).argmax()))
            remaining = remaining[strategies[-1]]
        return Equilibrium(tuple(strategies), float(remaining))
