"""Beliefs for a game in which not everyone wants the same: an adversary, self-interested modules, or a cost limit."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
import torch

from stackelberg_core.game.maximin import maximin
from stackelberg_core.payoff.linear import LinearPosterior
from stackelberg_core.payoff.surface import Choices, Floats
from stackelberg_core.payoff.threads import one_thread
from stackelberg_core.search.adversary import PLACE, move_of
from stackelberg_core.search.beliefs import DRAWS, Beliefs
from stackelberg_core.search.cost_limit import RowCosts
from stackelberg_core.search.interests import as_seen_by, self_interested
from stackelberg_core.search.plan import Plan
from stackelberg_core.search.space import Space
from stackelberg_core.search.spec import Spec
from stackelberg_core.search.state import Genome, Mixed, Proposal

# Prior deviations, from one move to another, of: the mean, having demos, a family of options, an option, an edit.
_SPREADS = torch.tensor([0.2, 0.06, 0.06, 0.03, 0.04], dtype=torch.float64)
_EXCHANGES, _LEARNING_RATE = 10, 6.0
_LOWEST_PRICE, _HIGHEST_PRICE = 1e-3, 30.0  # of the whole cost limit, in score
_LEAST_ATTENTION = 0.3  # of an even share, for a move that is never the worst
_WORTH_MIXING = 0.01
_FORBIDDEN = 1e3


class ContestedBeliefs(Beliefs):
    """A candidate's value is that against the adversary's best move. Net of costs, it is below zero over the limit."""

    @one_thread()
    def __init__(self, space: Space, proposals: Sequence[Proposal], seed: int, spec: Spec, plan: Plan) -> None:
        super().__init__(space, proposals, seed)
        self._may_mix = spec.search.mixtures and not spec.search.portable and bool(spec.robust or spec.cost_limit)
        self.moves = tuple(dict.fromkeys(map(move_of, space.rows)))
        self._move = np.array([self.moves.index(move_of(row)) for row in space.rows])
        self._shifts = self._fit_moves()
        self._row_costs = RowCosts(space, plan, spec.cost_limit) if spec.cost_limit else None
        for name in self_interested(space.baseline):
            seen = [as_seen_by(space.baseline, name, observation) for observation in space.observations]
            if name in space.tunable and any(observation.signal is not None for observation in seen):
                own_space = Space(space.baseline, space.changes, space.rows, seen)
                self.own[name] = Beliefs(own_space, proposals, seed, paying=name)

    def by_move(self, genomes: Sequence[Genome], *, net: bool = False) -> Floats:
        shifts = self._shifts[:, :, :1] + self._shifts[:, :, 1:] @ self.space.encode(genomes).T
        return np.maximum(super().by_move(genomes, net=net) + shifts.transpose(0, 2, 1), 0.001)

    def values(self, genomes: Sequence[Genome], *, net: bool = False) -> Floats:
        worst = super().values(genomes, net=net)
        return np.where((excess := self._excess(genomes)) > 0, -excess, worst) if net else worst

    def own_values(self, genomes: Sequence[Genome]) -> dict[str, Floats]:
        forbidden = _FORBIDDEN * (self._excess(genomes) > 0)
        return {name: own.values(genomes, net=True) - forbidden for name, own in self.own.items()}

    @cached_property
    def optima(self) -> list[Genome]:
        """Where mixtures are allowed, every other draw gives a part of one instead of its best single candidate."""
        chosen = []
        pool = list(dict.fromkeys([*(genome for replies in self._replies for genome in replies), *self._swaps]))
        place, values = {genome: at for at, genome in enumerate(pool)}, self.values(pool, net=True)
        for draw, (own, worth) in enumerate(zip(self._replies, [values.mean(0), *values], strict=True)):
            single = pool[max((place[genome] for genome in [*own, *self._swaps]), key=worth.__getitem__)]
            chosen.append(own[-1 - draw // 2 % 2] if self._may_mix and draw % 2 else single)
        return list(map(self.within_limits, chosen))

    @property
    def contenders(self) -> list[Genome]:
        options = (self.space.with_option(self.optima[0], index) for index in self.space.options)
        return [*map(self.within_limits, self._replies[0][::-1]), *options]

    def mixture(self, genomes: Sequence[Genome], single: Genome) -> Mixed:
        if not self._may_mix:
            return ()
        payoffs = self.by_move(genomes, net=True)
        shares = maximin(payoffs.mean(0), self._excess(genomes))
        if shares is None or np.count_nonzero(shares) < 2:
            return ()
        if (shares @ payoffs).min(1).mean() < self.values([single], net=True).mean() + _WORTH_MIXING:
            return ()
        return tuple((genomes[at], float(shares[at])) for at in np.argsort(-shares, kind="stable") if shares[at])

    @cached_property
    def attention(self) -> Floats:
        """More goes to the moves that the adversary would make against the likely winners."""
        worst = self.by_move(self.optima[1:])[range(DRAWS), range(DRAWS)].argmin(1)
        by_move = np.bincount(worst, minlength=len(self.moves)) / DRAWS + _LEAST_ATTENTION / len(self.moves)
        return np.asarray((by_move / by_move.max())[self._move])

    @cached_property
    def row_order(self) -> Sequence[int]:
        places = np.array([int(row.get(PLACE, at)) + 1 for at, row in enumerate(self.space.rows)])
        return list(map(int, np.argsort(places / self.attention, kind="stable")))

    @cached_property
    def edit_effects(self) -> Floats:
        effects = super().edit_effects.copy()
        for name, own in self.own.items():
            its = [edit.module == name for edit in self.space.edits.values()]
            effects[:, its] = own.edit_effects[:, its]
        return effects

    def _excess(self, genomes: Sequence[Genome]) -> Floats:
        return self._row_costs.excess(genomes) if self._row_costs else np.zeros(len(genomes))

    @cached_property
    def _replies(self) -> list[list[Genome]]:
        """For the mean and each draw: the best replies to an adversary who learns, and to a price on cost.

        The adversary follows multiplicative weights, and the price is bisected until the limit binds.
        """
        shifts = np.concatenate([self._shifts.mean(0, keepdims=True), self._shifts])[:, :, 1:]
        added = self._row_costs.added if self._row_costs else np.zeros(len(self.space.changes))
        total, each = np.zeros((DRAWS + 1, len(self.moves))), range(DRAWS + 1)
        low, high = (np.full(DRAWS + 1, price) for price in (_LOWEST_PRICE, _HIGHEST_PRICE))
        price, replies = np.zeros(DRAWS + 1), []
        for _ in range(_EXCHANGES if len(self.moves) > 1 or self._row_costs else 1):
            weights = np.exp(-_LEARNING_RATE * (total - total.min(1, keepdims=True)))
            tilt = np.einsum("dm,dmc->dc", weights / weights.sum(1, keepdims=True), shifts) - price[:, None] * added
            replies.append([tuple(row.nonzero()[0].tolist()) for row in self._with_own_choices(self.choices(tilt))])
            payoffs = self.by_move(replies[-1])
            total += np.concatenate([payoffs.mean(0, keepdims=True), payoffs])[each, each]
            over = self._excess(replies[-1]) > 0
            low, high = np.where(over, price.clip(low), low), np.where(over, high, price.clip(low))
            price = np.sqrt(low * high)
        return [list(own) for own in zip(*replies, strict=True)]

    @cached_property
    def _swaps(self) -> list[Genome]:
        """No price singles out a candidate that a mixture beats, so the options are also offered one by one."""
        options = {index: option for index, option in self.space.options.items() if option.module not in self.own}
        bare = tuple(index for index in self._replies[0][-1] if index not in options)
        return [bare, *(self.space.with_option(bare, index) for index in options)]

    def _with_own_choices(self, chosen: Choices) -> Choices:
        for name, own in self.own.items():
            its = [change.module == name for change in self.space.changes]
            chosen[:, its] = own.space.encode(own.optima)[:, its]
        return chosen

    def _fit_moves(self) -> Floats:
        """[draws, moves, 1 + changes]: how far the base and each change's effect under a move are from the average."""
        space, shifts = self.space, np.zeros((DRAWS, len(self.moves), 1 + len(self.space.changes)))
        if len(self.moves) == 1:
            return shifts
        traits, families = self.option_traits()
        loadings = torch.zeros(1 + len(space.changes), 1 + len(families) + len(space.edits), dtype=torch.float64)
        loadings[0, 0] = 1
        loadings[[1 + index for index in space.options], 1 : 1 + len(families)] = traits
        loadings[[1 + index for index in space.edits], 1 + len(families) :] = torch.eye(len(space.edits)).double()
        family = torch.tensor([0, *families, *[4] * len(space.edits)])
        distinct = {genome: at for at, genome in enumerate(dict.fromkeys(o.genome for o in self.seen))}
        which, row = [distinct[o.genome] for o in self.seen], torch.tensor([o.row for o in self.seen])
        residual = self.signal - torch.from_numpy(super().by_move(list(distinct)).mean(0)[which, 0])
        chosen = np.column_stack([np.ones(len(distinct)), space.encode(list(distinct))])
        features = (torch.from_numpy(chosen) @ loadings)[which]
        for move in range(len(self.moves)):
            own = torch.from_numpy(self._move)[row] == move
            fit = LinearPosterior(row[own], residual[own], features[own], family, _SPREADS)
            shifts[:, move] = (fit.draw(DRAWS, self.generator) @ loadings.T).numpy()
        return shifts
