"""Draws of a payoff that is a sum of main effects and pair effects, and the best choice under each draw."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Choices = NDArray[np.bool_]
Slot = Sequence[int]  # features of which at most one can be chosen


@dataclass(frozen=True)
class Surface:
    main: Floats  # [draws, features]
    pairs: NDArray[np.int64]  # [pairs, 2]
    together: Floats  # [draws, pairs]: what choosing both features adds

    def values(self, chosen: Choices) -> Floats:
        """[candidates, features] to [draws, candidates]."""
        return self.main @ chosen.T + self.together @ (chosen[:, self.pairs[:, 0]] & chosen[:, self.pairs[:, 1]]).T

    def with_mean_first(self) -> "Surface":
        main, together = (np.vstack([draws.mean(0), draws]) for draws in (self.main, self.together))
        return Surface(main, self.pairs, together)

    def best(self, costs: Floats, blocks: Sequence[Sequence[Slot]]) -> Choices:
        """[draws, features]. The slots of a block are chosen jointly: a leader's at its follower's best response.

        A feature that is in no block must be in no pair, and is taken if it pays.
        """
        net = self.main - costs
        chosen = net > 0
        chosen[:, [feature for block in blocks for slot in block for feature in slot]] = False
        for block in [*blocks, *blocks[::-1][1:]]:
            members = [feature for slot in block for feature in slot]
            picks = product(*([-1, *slot] for slot in block))
            trials = (np.array(list(picks))[:, :, None] == members).any(1)  # [trials, members]
            chosen[:, members] = False
            pull = net.copy()  # each feature's effect, given what is chosen outside the block
            for own, other in (self.pairs.T, self.pairs.T[::-1]):
                np.add.at(pull.T, own, (self.together * chosen[:, other]).T)
            whole = np.zeros((len(trials), net.shape[1]), dtype=bool)
            whole[:, members] = trials
            chosen[:, members] = trials[Surface(pull, self.pairs, self.together).values(whole).argmax(1)]
        return chosen
