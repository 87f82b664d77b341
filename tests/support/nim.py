"""A user's own game: take one to three stones, and whoever takes the last wins."""

from dataclasses import dataclass

from stackelberg_core import GameState


@dataclass(frozen=True)
class Nim(GameState):
    stones: int = 10
    turn: int = 0
    actions, zero_sum = 3, True

    def mover(self):
        return self.turn

    def legal_actions(self):
        return range(min(3, self.stones))

    def play(self, action):
        return Nim(self.stones - action - 1, 1 - self.turn)

    def payoffs(self):
        return (-1, 1) if self.turn == 0 else (1, -1)

    def observation(self):
        return [self.stones == count for count in range(11)]
