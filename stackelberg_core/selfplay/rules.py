"""A game of perfect information: one state at a time in plain Python, or many at once in arrays."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Sequence
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from stackelberg_core.errors import UserError

States = NDArray[Any]  # one for each index of the first axis
Ints = NDArray[np.int64]
Floats = NDArray[np.float32]
Flags = NDArray[np.bool_]
Symmetry = tuple[Sequence[int], Sequence[int]]  # where each cell, and each action, of the turned position comes from
OVER = -1


class Look(NamedTuple):
    mover: Ints  # [states], or `OVER`
    legal: Flags  # [states, actions]
    payoffs: Floats  # [states, players], once the game is over

    def at(self, rows: Ints) -> "Look":
        return Look(self.mover.take(rows), self.legal.take(rows, 0), self.payoffs.take(rows, 0))


class Rules(ABC):
    """Payoffs lie between -1 and 1. In a `zero_sum` game, two players' payoffs are opposite."""

    players: int
    actions: int
    shape: tuple[int, int, int]  # of an observation: planes, height, width
    zero_sum: bool = False
    symmetries: Sequence[Symmetry] = ()  # other than doing nothing

    @abstractmethod
    def start(self, count: int) -> States: ...

    @abstractmethod
    def advance(self, states: States, actions: Ints) -> States: ...

    @abstractmethod
    def look(self, states: States) -> Look: ...

    @abstractmethod
    def observe(self, states: States) -> Floats:
        """[states, planes, height, width]."""

    def keys(self, states: States) -> list[Hashable]:
        """Equal for equal states."""
        rows = np.ascontiguousarray(states)
        return list(rows.view(f"V{rows.itemsize * rows.shape[1]}").ravel().tolist())

    def permutations(self) -> tuple[Ints, Ints]:
        """[symmetries, cells] and [symmetries, actions]. The first changes nothing."""
        every = [(range(self.shape[1] * self.shape[2]), range(self.actions)), *self.symmetries]
        return np.array([cells for cells, _ in every]), np.array([actions for _, actions in every])

    def after(self, moves: Sequence[int]) -> States:
        """The one state that `moves` lead to, which must have a move left."""
        look = self.look(state := self.start(1))
        for number, move in enumerate(moves, 1):
            if not (0 <= move < self.actions and look.legal[0, move]):
                raise UserError(
                    f"Move {number} is {move}, and the legal ones are {look.legal[0].nonzero()[0].tolist()}."
                )
            look = self.look(state := self.advance(state, np.array([move])))
        if look.mover[0] == OVER:
            raise UserError("After these moves the game is over.")
        return state


class GameState(ABC):
    """Your own game. Made with no arguments, it is the start. Make it a frozen dataclass, so that it can be hashed."""

    actions: ClassVar[int]
    players: ClassVar[int] = 2
    zero_sum: ClassVar[bool] = False
    symmetries: ClassVar[Sequence[Symmetry]] = ()

    @abstractmethod
    def mover(self) -> int:
        """Counted from 0."""

    @abstractmethod
    def legal_actions(self) -> Sequence[int]:
        """None once the game is over."""

    @abstractmethod
    def play(self, action: int) -> Self:
        """The next state. This one stays as it is."""

    @abstractmethod
    def payoffs(self) -> Sequence[float]:
        """For each player, from -1 to 1. Asked only once the game is over."""

    @abstractmethod
    def observation(self) -> ArrayLike:
        """Numbers that tell the mover all about the state: [planes, height, width], or fewer axes."""


class PythonRules(Rules):
    def __init__(self, kind: type[GameState]) -> None:
        self._start = kind()
        self.players, self.actions, self.zero_sum = kind.players, kind.actions, kind.zero_sum
        planes, height, width = (1, 1, 1, *np.shape(self._start.observation()))[-3:]
        self.shape, self.symmetries = (planes, height, width), kind.symmetries
        if self.zero_sum and self.players != 2:
            raise UserError(f"{kind.__name__} has {self.players} players. Set zero_sum only with two.")

    def start(self, count: int) -> States:
        return np.fromiter([self._start] * count, object, count)

    def advance(self, states: States, actions: Ints) -> States:
        return np.fromiter((s.play(a) for s, a in zip(states, actions.tolist(), strict=True)), object, len(states))

    def look(self, states: States) -> Look:
        legal, payoffs = np.zeros((len(states), self.actions), bool), np.zeros((len(states), self.players), np.float32)
        mover = np.full(len(states), OVER)
        for at, state in enumerate(states):
            if actions := list(state.legal_actions()):
                # The search's compiled loops trust these numbers.
                if not (
                    0 <= (turn := state.mover()) < self.players and 0 <= min(actions) <= max(actions) < self.actions
                ):
                    raise UserError(f"{state!r:.200} has mover {turn} and actions {actions}, and one is out of range.")
                mover[at], legal[at, actions] = turn, True
            elif len(paid := state.payoffs()) != self.players or not all(-1 <= each <= 1 for each in paid):
                raise UserError(f"{state!r:.200} pays {paid}. Give each player a payoff from -1 to 1.")
            else:
                payoffs[at] = paid
        return Look(mover, legal, payoffs)

    def observe(self, states: States) -> Floats:
        return np.array([state.observation() for state in states], np.float32).reshape(-1, *self.shape)

    def keys(self, states: States) -> list[Hashable]:
        return list(states)
