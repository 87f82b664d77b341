"""A leader against a follower of one or more types, and the answer to such a game."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from stackelberg_core.errors import UserError
from stackelberg_core.game.chain import Floats
from stackelberg_core.game.cone import TOLERANCE

MAX_CELLS, MAX_PAYOFF, MAX_TYPES = 4_000_000, 1e100, 64


def checked(given: ArrayLike, name: str) -> Floats:
    """`given` as an array of finite numbers."""
    try:
        array = np.asarray(given)
    except ValueError:
        raise UserError(f"{name} is ragged. Give each of its rows the same number of payoffs.") from None
    if not array.size:
        raise UserError(f"{name} is empty.")
    if array.size > MAX_CELLS:
        raise UserError(f"{name} has {array.size:,} payoffs, over the limit of {MAX_CELLS:,}.")
    if array.dtype.kind not in "fiu":
        raise UserError(f"{name} holds something that is not a number. Write each payoff as a plain number.")
    if len(wrong := np.argwhere(~(np.abs(array.astype(float)) <= MAX_PAYOFF))):
        place = "".join(f"[{index}]" for index in wrong[0])
        raise UserError(f"{name}{place} is {array[tuple(wrong[0])]}. A payoff must be a number within ±{MAX_PAYOFF:g}.")
    return array.astype(float)


@dataclass(frozen=True)
class Bimatrix:
    """leader, follower: [types, the leader's strategies, the follower's]. chances: [types]."""

    leader: Floats
    follower: Floats
    chances: Floats

    @classmethod
    def of(cls, leader: ArrayLike, follower: ArrayLike, chances: ArrayLike | None = None) -> Self:
        """Each payoff is a matrix, or with `chances` may be a matrix for each type."""
        weights = checked([1] if chances is None else chances, "probability")
        if weights.ndim != 1 or weights.min() < 0 or abs(weights.sum() - 1) > 1e-3:
            raise UserError(f"The types' probabilities must be at least 0 and sum to 1, not to {weights.sum():g}.")
        if len(weights) > MAX_TYPES:
            raise UserError(f"There are {len(weights)} types, over the limit of {MAX_TYPES}.")
        sides = {"leader": checked(leader, "leader"), "follower": checked(follower, "follower")}
        for name, side in sides.items():
            if side.ndim != 2 and (chances is None or side.ndim != 3 or len(side) != len(weights)):
                raise UserError(f"{name} must be a matrix, such as [[2, 4], [1, 3]], with a row for each commitment.")
        first, second = (side.shape[-2:] for side in sides.values())
        if first != second:
            raise UserError(f"leader is {first[0]} × {first[1]} and follower is {second[0]} × {second[1]}. Match them.")
        ours, theirs = (np.broadcast_to(side, (len(weights), *first)) for side in sides.values())
        return cls(ours, theirs, weights / weights.sum())


@dataclass(frozen=True)
class Commitment:
    """`shortfalls` is the check: for each type, what its best response would bring it beyond the one given here."""

    value: float
    commitment: Floats
    responses: tuple[int, ...]
    follower_values: tuple[float, ...]
    shortfalls: tuple[float, ...]
    margin: float

    @property
    def response(self) -> int:
        """That of the first type."""
        return self.responses[0]


def respond(game: Bimatrix, mixture: Floats, margin: float | None) -> Commitment:
    """The outcome of a commitment, from the payoffs alone. With a `margin`, even of 0, ties go against the leader."""
    used = mixture.nonzero()[0]
    weights, responses, values, own, shortfalls = mixture[used], [], [], [], []
    for leader, follower in zip(game.leader[:, used], game.follower[:, used], strict=True):
        ours, gaps = weights @ leader, follower - follower.max(1, keepdims=True)
        best = int((weights @ gaps).argmax())
        behind = follower[:, best, None] - follower
        shortfall, noise = weights @ behind, 2 * TOLERANCE * (weights @ np.abs(behind))
        possible: NDArray[np.bool_] = shortfall <= noise
        if margin:
            possible = shortfall < margin * (1 - 2 * TOLERANCE) - noise.clip(max=margin / 2)
            possible[best] = True
        response = int(np.where(possible, ours if margin is None else -ours, -np.inf).argmax())
        responses.append(response)
        values.append(ours[response])
        own.append(float(weights @ follower[:, response]))
        shortfalls.append(max(0.0, float(shortfall[response])))
    return Commitment(
        float(game.chances @ values), mixture, tuple(responses), tuple(own), tuple(shortfalls), margin or 0
    )
