"""Prioritized replay (Schaul and others, 2016)."""

from typing import NamedTuple

import numpy as np

from stackelberg_core.selfplay.networks import Layout
from stackelberg_core.selfplay.rules import Floats, Ints


class Examples(NamedTuple):
    planes: Floats  # [examples, planes, height, width]
    policy: Floats  # [examples, slots, classes]
    value: Floats  # [examples, values]

    @classmethod
    def joined(cls, parts: "list[Examples]") -> "Examples":
        return cls(*map(np.concatenate, zip(*parts, strict=True)))

    def at(self, rows: Ints | slice) -> "Examples":
        return Examples(*(part[rows] for part in self))


class Replay:
    """The latest `capacity` examples. One is drawn with a chance in proportion to its error to the power `priority`."""

    def __init__(self, layout: Layout, capacity: int, priority: float) -> None:
        self._capacity, self._power = capacity, priority
        shapes = layout.shape, (layout.slots, layout.classes), (layout.values,)
        self.examples = Examples(*(np.empty((0, *shape), np.float32) for shape in shapes))
        self.errors = np.empty(0, np.float32)

    def add(self, new: Examples) -> None:
        """Their errors are unknown, and taken to be high."""
        guess = np.quantile(self.errors, 0.9) if len(self.errors) else 1.0
        self.examples = Examples.joined([self.examples, new]).at(slice(-self._capacity, None))
        self.errors = np.concatenate([self.errors, np.full(len(new.planes), guess, np.float32)])[-self._capacity :]

    def draw(self, count: int, correction: float, rng: np.random.Generator) -> tuple[Ints, Floats]:
        """Rows, and weights that undo the share `correction` of the bias in drawing them."""
        chances = (self.errors.clip(0) + 1e-3).astype(float) ** self._power
        rows = rng.choice(len(chances), count, p=chances / chances.sum())
        weights = chances[rows] ** -correction
        return rows, (weights / weights.mean()).astype(np.float32)
