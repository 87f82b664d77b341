"""The commitment game: modules choose their strategies in the order of the program's graph."""

import numpy as np

from stackelberg_core.game.chain import Game, LargeGame
from stackelberg_core.selfplay.mcts import Evaluation
from stackelberg_core.selfplay.rules import OVER, Floats, Ints, Look, Rules, States

_SAMPLE, _SWEEPS, _PRIOR_TEMPERATURE = 256, 2, 0.1


class CommitmentRules(Rules):
    """A state is each module's strategy, or -1. One more player never moves: its payoff is the program's."""

    def __init__(self, game: Game | LargeGame) -> None:
        self.game, self.modules, self._sizes = game, len(game.players), np.array([*game.shape, 0])
        self.players, self.actions = self.modules + 1, max(game.shape)
        self.shape = 1, self.modules, self.actions
        seen = game.at(np.random.default_rng(0).integers(game.shape, size=(_SAMPLE, self.modules)))
        self._middle, self._spread = np.median(seen, axis=0), 2 * np.ptp(seen, axis=0) + 1e-12

    def start(self, count: int) -> States:
        return np.full((count, self.modules), -1)

    def advance(self, states: States, actions: Ints) -> States:
        after = states.copy()
        after[np.arange(len(states)), (states >= 0).sum(1)] = actions
        return after

    def look(self, states: States) -> Look:
        turn, payoffs = (states >= 0).sum(1), np.zeros((len(states), self.players), np.float32)
        if (over := turn == self.modules).any():
            payoffs[over] = self.payoffs(states[over])
        return Look(np.where(over, OVER, turn), np.arange(self.actions) < self._sizes[turn, None], payoffs)

    def observe(self, states: States) -> Floats:
        return np.asarray(states[:, None, :, None] == np.arange(self.actions), np.float32)

    def payoffs(self, cells: Ints) -> Floats:
        """Squeezed between -1 and 1, which keeps each player's order of preference."""
        scaled = (self.game.at(cells) - self._middle) / self._spread
        return np.asarray(2 * scaled / (1 + 2 * np.abs(scaled)), np.float32)


class Responses:
    """Values a partial commitment by letting the remaining modules answer each other, from a random start.

    The very first start is each module's first strategy. `best` is the cell with the highest shared payoff so far.
    """

    def __init__(self, rules: CommitmentRules, rng: np.random.Generator) -> None:
        self._rules, self._rng = rules, rng
        self.best, self._most = np.zeros(rules.modules, np.int64), -np.inf

    def __call__(self, states: States, look: Look, sample: Ints) -> Evaluation:
        rules, shape = self._rules, self._rules.game.shape
        guesses = self._rng.integers(shape, size=states.shape) * np.isfinite(self._most)
        cells, worth = np.where(states >= 0, states, guesses), np.full(look.legal.shape, -np.inf, np.float32)
        value, rows = np.empty_like(look.payoffs), np.arange(len(states))
        for module in [*range(look.mover.min(), rules.modules)] * _SWEEPS:
            free = rows[look.mover <= module]
            trials = cells[free, None].repeat(shape[module], 1)
            trials[:, :, module] = np.arange(shape[module])
            paid = rules.payoffs(trials.reshape(-1, rules.modules)).reshape(*trials.shape[:2], -1)
            own = paid[:, :, module]
            cells[free, module] = choice = np.where(own == own.max(1, keepdims=True), paid[:, :, -1], -np.inf).argmax(1)
            value[free], moving = paid[np.arange(len(free)), choice], look.mover[free] == module
            worth[free[moving], : shape[module]] = own[moving]
        if value[top := value[:, -1].argmax(), -1] > self._most:
            self.best, self._most = cells[top], value[top, -1]
        prior = np.exp((worth - worth.max(1, keepdims=True)) / _PRIOR_TEMPERATURE)
        return Evaluation(prior / prior.sum(1, keepdims=True), value, exact=look.mover == rules.modules - 1)
