"""The best mixture to commit to (Conitzer and Sandholm, 2006): an LP for each response that it could induce.

Few of those LPs are solved to the end. Responses are tried in the order of a bound, an LP gets a constraint only once
its solution breaks it, and it is dropped as soon as it cannot beat the best commitment so far.
"""

import time
from collections.abc import Iterator

import numpy as np

from stackelberg_core.errors import UserError
from stackelberg_core.game.bimatrix import Bimatrix, Commitment, respond
from stackelberg_core.game.chain import Floats
from stackelberg_core.game.cone import TOLERANCE, Cone, breaches
from stackelberg_core.game.maximin import maximin
from stackelberg_core.game.profiles import Profiles

_FIRST_CUTS = 4
_CUTS_OF_A_HARD_GAME = 0.4  # as a share of the follower's strategies


def typical_gap(payoffs: Floats) -> float:
    """A scale that a few huge payoffs do not move."""
    sample = payoffs.flat[:: payoffs.size // 50_021 + 1]
    gaps = np.diff(np.unique(sample))
    return float(np.quantile(gaps, 0.25) * len(gaps)) if len(gaps) else float(np.ptp(payoffs)) or 1.0


class MixedSolver:
    """With a `margin`, the follower takes the leader's worst among responses less than that short of its best."""

    def __init__(self, game: Bimatrix, start: Commitment, margin: float | None, seconds: float) -> None:
        self._game, self.best, self._margin = game, start, margin
        self._seconds, self._deadline = seconds, time.monotonic() + seconds
        types, self._rows, _ = game.leader.shape
        # Against a weak follower, a helper for each type holds how far the leader's worst falls below its target.
        self._helpers, self._unit = types if margin else 0, float(np.ptp(game.leader)) or 1.0
        self._cone, self._scale = Cone(self._rows, self._helpers), typical_gap(game.leader)
        self._security: Floats | None = None

    def solve(self) -> Commitment:
        for responses in self._promising():
            self._cone.keep(0)
            self._induce(responses)
            if len(responses) == 1 and len(self._cone.cuts) > _CUTS_OF_A_HARD_GAME * self._game.leader.shape[2] > 8:
                self._use_security()
        return self.best

    @property
    def _precision(self) -> float:
        return TOLERANCE * self._scale + 1e-14 * abs(self.best.value)

    def _promising(self) -> Iterator[tuple[int, ...]]:
        if len(self._game.chances) > 1:
            profiles = Profiles(self._game, self._scale)
            while responses := profiles.next_above(self.best.value + self._precision, self._seconds_left()):
                yield responses
            self._seconds_left()
            return
        bounds = self._game.leader[0].max(0)
        for column in np.argsort(-bounds, kind="stable").tolist():
            if bounds[column] <= self.best.value + self._precision:
                return
            yield (column,)

    def _induce(self, responses: tuple[int, ...]) -> None:
        """Finds the best commitment to which these are best responses, if it beats the best so far."""
        game, cone, kinds = self._game, self._cone, range(len(responses))
        target = game.chances @ game.leader[kinds, :, responses]
        pending = [(0, self._security_cut(responses))]  # how many cuts to keep, and those to add
        while pending:
            self._seconds_left()
            kept, cuts = pending.pop()
            if kept < len(cone.cuts):
                cone.keep(kept)
            if len(cuts):
                cone.add(cuts)
            gain = np.concatenate([target - self.best.value, -self._unit * game.chances[: self._helpers]])
            if (z := cone.maximize(gain, self._precision)) is None:
                continue
            if len(cuts := self._broken_preferences(responses, z)):
                pending.append((len(cone.cuts), cuts))
            elif branches := self._threat(responses, z):
                pending += ((len(cone.cuts), cut[None]) for cut in branches)
            else:
                self._offer(z[: self._rows])

    def _broken_preferences(self, responses: tuple[int, ...], z: Floats) -> Floats:
        """Cuts for the other responses that a type likes most."""
        used, cuts = z[: self._rows].nonzero()[0], []
        for follower, response in zip(self._game.follower, responses, strict=True):
            ahead = (follower[used] - follower[used, response, None]).T
            broken = breaches(ahead, z[used]).nonzero()[0]
            worst = broken[np.argsort(-(ahead[broken] @ z[used]))[: _FIRST_CUTS + len(self._cone.cuts) // 2]]
            cuts.append((follower[:, worst] - follower[:, response, None]).T)
        return self._padded(np.vstack(cuts))

    def _threat(self, responses: tuple[int, ...], z: Floats) -> list[Floats]:
        """For a harmful response within the margin: the cut that accepts it, and the one that deters it."""
        for kind, response in enumerate(responses if self._margin else ()):
            leader, follower = self._game.leader[kind], self._game.follower[kind]
            accept = self._padded((leader[:, response, None] - leader).T)
            accept[:, self._rows + kind] = -self._unit
            ahead, margin = (follower - follower[:, response, None]).T, self._margin or 0
            # Beside payoffs this large the margin is within the LP's tolerance, so the cut asks for that much more.
            deter = self._padded(ahead + margin + np.abs(ahead) * 4 * TOLERANCE * (np.abs(ahead) > 1e6 * margin))
            if (threatens := (breaches(accept, z) > 0) & (breaches(deter, z) > 0)).any():
                worst = np.where(threatens, accept @ z, -np.inf).argmax()
                return [accept[worst], deter[worst]]
        return []

    def _use_security(self) -> None:
        """Where interests are opposed, column maxima bound nothing. What the follower can secure for itself does."""
        if self._security is None:
            follower = self._game.follower[0]
            guarantee, punishment = maximin(follower.T), maximin(-follower)
            assert guarantee is not None
            assert punishment is not None
            self._security = guarantee
            self._offer(punishment)

    def _security_cut(self, responses: tuple[int, ...]) -> Floats:
        """A best response is at least as good as any mixture of responses."""
        if self._security is None:
            return np.zeros((0, 0))
        follower = self._game.follower[0]
        return self._padded(((follower - follower[:, responses]) @ self._security)[None])

    def _offer(self, mixture: Floats) -> None:
        if (outcome := respond(self._game, mixture, self._margin)).value > self.best.value:
            self.best = outcome

    def _padded(self, cuts: Floats) -> Floats:
        return np.hstack([cuts, np.zeros((len(cuts), self._helpers))])

    def _seconds_left(self) -> float:
        if (left := self._deadline - time.monotonic()) <= 0:
            raise UserError(
                f"The game was not solved in {self._seconds:g} s; the best value found was {self.best.value:.9g}. "
                "Allow more seconds, or ask for a pure commitment."
            )
        return left
