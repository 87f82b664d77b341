"""Solves a game between a leader and a follower."""

import math

import numpy as np
from numpy.typing import ArrayLike

from stackelberg_core.errors import UserError
from stackelberg_core.game.bimatrix import Bimatrix, Commitment, respond
from stackelberg_core.game.chain import BackwardInduction, Game, Ties
from stackelberg_core.game.mixed import MixedSolver, typical_gap

_DEFAULT_MARGIN = 1e-6


def tie_rule(ties: Ties | None, margin: float | None) -> BackwardInduction:
    """A margin implies weak ties."""
    if ties not in (None, "strong", "weak"):
        raise UserError(f"ties is {ties!r}. It must be strong or weak.")
    if margin is not None and not (math.isfinite(margin) and margin >= 0):
        raise UserError(f"The margin is {margin}. It must be a number of at least 0.")
    if margin and ties == "strong":
        raise UserError("A margin needs weak ties. Drop one of the two.")
    return BackwardInduction("weak" if margin else ties or "strong", margin or 0.0)


def solve(
    leader: ArrayLike,
    follower: ArrayLike,
    probabilities: ArrayLike | None = None,
    *,
    pure: bool = False,
    ties: Ties | None = None,
    margin: float | None = None,
    seconds: float = 600,
) -> Commitment:
    """The leader's best commitment to the rows, given that the follower sees it and then picks a column.

    With `probabilities`, the follower is one of several types, and either payoff may have a first axis for them.
    """
    game, rule = Bimatrix.of(leader, follower, probabilities), tie_rule(ties, margin)
    if rule.ties == "weak" and not pure and not rule.margin:
        # Against exact ties the best mixture may not exist: each step towards the tie gains, and the tie itself loses.
        rule = BackwardInduction("weak", _DEFAULT_MARGIN * min(map(typical_gap, game.follower)))
    slack = rule.margin if rule.ties == "weak" else None
    choice, _ = rule.responses(Game(("follower",), game.leader, {"follower": game.follower}))[0]
    by_row = game.chances @ np.take_along_axis(game.leader, choice[..., None], -1)[..., 0]
    best_pure = respond(game, (np.arange(len(by_row)) == by_row.argmax()).astype(float), slack)
    return best_pure if pure else MixedSolver(game, best_pure, slack, seconds).solve()
