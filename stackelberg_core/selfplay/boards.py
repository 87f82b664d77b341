"""Tic-tac-toe and Connect Four, on bitboards.

A state is the mover's stones, the other's stones, and the number of moves made. Bits run up each column, with a
spare one on top so that no line wraps round.
"""

import numpy as np
from numba import njit

from stackelberg_core.selfplay.rules import OVER, Flags, Floats, Ints, Look, Rules, States


class InARow(Rules):
    """With `gravity` an action is a column. Without, it is a cell, counted along the rows from the top left."""

    players, zero_sum = 2, True

    def __init__(self, height: int, width: int, line: int, *, gravity: bool) -> None:
        self.shape, self._line = (2, height, width), line
        rows, columns = np.indices((height, width))
        bits = 1 << (columns * (height + 1) + height - 1 - rows)
        self._bits = bits.ravel()
        self._places = bits.sum(0) if gravity else self._bits  # an action fills the lowest free bit of its own
        self.actions = len(self._places)
        cells = np.arange(height * width).reshape(height, width)
        if gravity:
            self.symmetries = [(cells[:, ::-1].ravel().tolist(), range(width)[::-1])]
        else:
            turned = [np.rot90(side, turns).ravel().tolist() for side in (cells, cells.T) for turns in range(4)]
            self.symmetries = [(order, order) for order in turned[1:]]

    def start(self, count: int) -> States:
        return np.zeros((count, 3), np.int64)

    def advance(self, states: States, actions: Ints) -> States:
        return _advance(states, actions, self._places)

    def look(self, states: States) -> Look:
        return Look(*_look(states, self._places, self.shape[1], self._line))

    def observe(self, states: States) -> Floats:
        return _observe(states, self._bits).reshape(-1, *self.shape)


BOARDS = {"tic_tac_toe": InARow(3, 3, 3, gravity=False), "connect_four": InARow(6, 7, 4, gravity=True)}


@njit(cache=True)
def _advance(states: Ints, actions: Ints, places: Ints) -> Ints:
    after = np.empty_like(states)
    for at in range(len(states)):
        mine, theirs, moves = states[at, 0], states[at, 1], states[at, 2]
        free = places[actions[at]] & ~(mine | theirs)
        after[at, 0], after[at, 1], after[at, 2] = theirs, mine | (free & -free), moves + 1
    return after


@njit(cache=True)
def _look(states: Ints, places: Ints, height: int, line: int) -> tuple[Ints, Flags, Floats]:
    mover = np.full(len(states), OVER)
    legal, payoffs = np.zeros((len(states), len(places)), np.bool_), np.zeros((len(states), 2), np.float32)
    for at in range(len(states)):
        mine, theirs, turn = states[at, 0], states[at, 1], states[at, 2] % 2
        lost = False
        for step in (1, height, height + 1, height + 2):
            run = theirs
            for _ in range(line - 1):
                run &= run >> step
            lost |= run != 0
        if lost:
            payoffs[at, turn], payoffs[at, 1 - turn] = -1, 1
            continue
        for action in range(len(places)):
            if places[action] & ~(mine | theirs):
                mover[at], legal[at, action] = turn, True
    return mover, legal, payoffs


@njit(cache=True)
def _observe(states: Ints, bits: Ints) -> Floats:
    planes = np.empty((len(states), 2, len(bits)), np.float32)
    for at in range(len(states)):
        for side in range(2):
            for cell in range(len(bits)):
                planes[at, side, cell] = states[at, side] & bits[cell] != 0
    return planes
