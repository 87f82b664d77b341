"""Players commit to pure strategies in turn, each knowing how those after it will respond."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Ties = Literal["strong", "weak"]


@dataclass(frozen=True)
class Game:
    """Each array has an axis for each player, in their order of moving. Players share `payoffs` unless in `own`."""

    players: tuple[str, ...]
    payoffs: Floats
    own: Mapping[str, Floats] = field(default_factory=dict)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.payoffs.shape

    def at(self, cells: NDArray[np.int64]) -> Floats:
        """From [cells, players] of strategies: each player's payoff and then the shared one, [cells, players + 1]."""
        tables = [*(self.own.get(player, self.payoffs) for player in self.players), self.payoffs]
        return np.stack([table[tuple(cells.T)] for table in tables], axis=1)


@dataclass(frozen=True)
class LargeGame:
    """A game with too many cells to list. `own` names the players that have a payoff of their own."""

    players: tuple[str, ...]
    shape: tuple[int, ...]
    at: Callable[[NDArray[np.int64]], Floats]  # as `Game.at`
    own: tuple[str, ...] = ()


@dataclass(frozen=True)
class Equilibrium:
    strategies: tuple[int, ...]  # an index along each player's axis
    value: float


class BaseEquilibriumFinder(ABC):
    @abstractmethod
    def find_equilibrium(self, game: Game) -> Equilibrium: ...


@dataclass(frozen=True)
class BackwardInduction(BaseEquilibriumFinder):
    """Values each strategy at the response of all later players.

    Among strategies that are equal for it, a player with its own payoff picks the best for the shared one if `ties`
    is strong. If weak it picks the worst, also among those less than `margin` short of its best.
    """

    ties: Ties = "strong"
    margin: float = 0.0

    def find_equilibrium(self, game: Game) -> Equilibrium:
        cell: tuple[int, ...] = ()
        for choice, _ in self.responses(game):
            cell += (int(choice[cell]),)
        return Equilibrium(cell, float(game.payoffs[cell]))

    def responses(self, game: Game) -> list[tuple[NDArray[np.intp], Floats]]:
        """For each player: its choice [earlier players], and what each strategy would bring it [earlier players, own].

        Axes before the players' are a batch.
        """
        outcome, found = {"": game.payoffs, **game.own}, []
        for player in reversed(game.players):
            shared = outcome[""]
            own = outcome.get(player, shared)
            shortfall = own.max(-1, keepdims=True) - own
            hostile = self.ties == "weak" and player in game.own
            possible = (shortfall == 0) | (hostile & (shortfall < self.margin * (1 - 1e-9)))
            choice = np.where(possible, -shared if hostile else shared, -np.inf).argmax(-1)
            found.append((choice, own))
            outcome = {name: np.take_along_axis(p, choice[..., None], -1)[..., 0] for name, p in outcome.items()}
        return found[::-1]

    def shortfalls(self, game: Game, cell: tuple[int, ...]) -> list[Floats]:
        """What each player would gain by leaving `cell`, once later players have responded."""
        places: list[Any] = [(..., *cell[:turn], slice(None)) for turn in range(len(cell))]
        reachable = (own[place] for place, (_, own) in zip(places, self.responses(game), strict=True))
        return [own.max(-1) - own[..., strategy] for own, strategy in zip(reachable, cell, strict=True)]
