"""Puzzles with one solution, which is a class for each cell."""

from abc import ABC, abstractmethod
from functools import cached_property
from itertools import permutations, product
from typing import Literal
from zlib import crc32

import numpy as np
from scipy.sparse import coo_array, csgraph

from stackelberg_core.errors import UserError
from stackelberg_core.selfplay.networks import Layout
from stackelberg_core.selfplay.rules import Floats, Ints

Split = Literal["train", "val", "test"]


def split_of(identity: Ints) -> Split:
    tenth = crc32(identity.astype(np.uint8).tobytes()) % 10
    return "test" if tenth < 2 else "val" if tenth < 3 else "train"


class Puzzle(ABC):
    """A grid holds a whole number below `symbols` in each cell."""

    layout: Layout
    symbols: int

    @abstractmethod
    def draw(self, count: int, split: Split, rng: np.random.Generator) -> tuple[Ints, Ints]:
        """Grids and their solutions, each [count, cells]."""

    @abstractmethod
    def observe(self, grids: Ints) -> Floats: ...

    def checked(self, grid: list[list[int]]) -> Ints:
        _, height, width = self.layout.shape
        if [len(row) for row in grid] != [width] * height or not all(0 <= n < self.symbols for r in grid for n in r):
            raise UserError(f"Give the grid as {height} rows of {width} numbers from 0 to {self.symbols - 1}.")
        return np.array(grid).reshape(1, -1)


class Sudoku(Puzzle):
    """4 × 4, with 0 for an empty cell. No clue can be taken out without allowing a second solution.

    The split is by solution, so a held-out puzzle's is in no training example.
    """

    layout, symbols = Layout((5, 4, 4), 16, 5, 0), 5

    @cached_property
    def solutions(self) -> Ints:
        """All 288."""
        rows = np.array(list(permutations(range(1, 5))))
        halves = np.array([pair for pair in product(rows, rows) if len({*pair[0][:2], *pair[1][:2]}) == 4])
        grids = np.array([np.concatenate(pair) for pair in product(halves, halves)])
        return np.asarray(grids[(np.sort(grids, 1) == np.arange(1, 5)[:, None]).all((1, 2))].reshape(-1, 16))

    def draw(self, count: int, split: Split, rng: np.random.Generator) -> tuple[Ints, Ints]:
        chosen = rng.choice([at for at, grid in enumerate(self.solutions) if split_of(grid) == split], count)
        # For each pair of solutions, a bit for each cell in which they differ.
        differences = ((self.solutions[:, None] != self.solutions) << np.arange(16)).sum(2).astype(np.uint16)[chosen]
        clues = np.full(count, 2**16 - 1, np.uint16)
        for cells in rng.random((16, count)).argsort(0):
            fewer = clues & ~(1 << cells).astype(np.uint16)
            is_unique = ((differences & fewer[:, None]) == 0).sum(1) == 1
            clues = np.where(is_unique, fewer, clues)
        solutions = self.solutions[chosen]
        return solutions * (clues[:, None] >> np.arange(16) & 1), solutions

    def observe(self, grids: Ints) -> Floats:
        return np.asarray(grids[:, None] == np.arange(5)[:, None], np.float32).reshape(-1, *self.layout.shape)


class Maze(Puzzle):
    """7 × 7 rooms with one way between any two. The solution has a 1 in each room on the way between the two ends.

    A room is the sum of its doors (1 north, 2 east, 4 south, 8 west), plus 16 at an end. The split is by the walls.
    """

    _SIDE = 7
    layout, symbols = Layout((5, _SIDE, _SIDE), _SIDE**2, 2, 0), 32

    def draw(self, count: int, split: Split, rng: np.random.Generator) -> tuple[Ints, Ints]:
        grids, ways = np.empty((2, 0, self._SIDE**2), np.int64)
        while len(grids) < count:
            more, their_ways = self._any(count, rng)
            kept = [split_of(grid % 16) == split for grid in more]
            grids, ways = np.concatenate([grids, more[kept]]), np.concatenate([ways, their_ways[kept]])
        return grids[:count], ways[:count]

    def observe(self, grids: Ints) -> Floats:
        return (grids[:, None] >> np.arange(5)[:, None] & 1).astype(np.float32).reshape(-1, *self.layout.shape)

    def _any(self, count: int, rng: np.random.Generator) -> tuple[Ints, Ints]:
        """Each is the least spanning tree under random weights. All are made as one graph."""
        rooms = np.arange(count * self._SIDE**2, dtype=np.int32).reshape(count, self._SIDE, self._SIDE)
        first = np.concatenate([rooms[:, :, :-1].ravel(), rooms[:, :-1].ravel()])
        second = np.concatenate([rooms[:, :, 1:].ravel(), rooms[:, 1:].ravel()])
        walls = coo_array((1 + rng.random(len(first)), (first, second)), (rooms.size, rooms.size))
        doors = csgraph.minimum_spanning_tree(walls).tocoo()
        is_east, grids = doors.col == doors.row + 1, np.zeros(rooms.size, np.int64)
        np.add.at(grids, doors.row, np.where(is_east, 2, 4))
        np.add.at(grids, doors.col, np.where(is_east, 8, 1))
        start, at = rng.permuted(rooms.reshape(count, -1), axis=1)[:, :2].T
        grids[start] += 16
        grids[at] += 16
        _, back, _ = csgraph.dijkstra(doors, False, start, return_predecessors=True, min_only=True)
        ways = np.zeros_like(grids)
        while len(at):
            ways[at] = 1
            at = back[at][back[at] >= 0]
        return grids.reshape(count, -1), ways.reshape(count, -1)


PUZZLES: dict[str, Puzzle] = {"sudoku": Sudoku(), "maze": Maze()}
