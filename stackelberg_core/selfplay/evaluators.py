"""Opinions of a leaf: random play, or a network's."""

from collections.abc import Hashable
from copy import deepcopy

import numpy as np
import torch
from numba import njit

from stackelberg_core.selfplay.mcts import Evaluation, Evaluator
from stackelberg_core.selfplay.networks import Network
from stackelberg_core.selfplay.rules import OVER, Flags, Floats, Ints, Look, Rules, States

_SIGNS = np.array([[1, -1], [-1, 1]], np.float32)


def uniform(legal: Flags) -> Floats:
    return np.asarray(legal / legal.sum(1, keepdims=True), np.float32)


def draw(weights: Floats | Flags, rng: np.random.Generator) -> Ints:
    """An index for each row, with chances in proportion to its weights."""
    totals = weights.cumsum(1)
    return np.asarray((totals <= rng.random((len(totals), 1)) * totals[:, -1:].astype(float)).sum(1))


class Rollouts:
    """Plays on at random to the end."""

    def __init__(self, rules: Rules, rng: np.random.Generator) -> None:
        self._rules, self._rng = rules, rng

    def __call__(self, states: States, look: Look, sample: Ints) -> Evaluation:
        rules, prior, games = self._rules, uniform(look.legal), np.arange(len(states))
        value, played = np.zeros_like(look.payoffs), np.zeros((len(states), rules.players, rules.actions), np.float32)
        mover, legal = look.mover, look.legal
        while len(games):
            actions = draw(legal, self._rng)
            played[games, mover, actions] = 1
            mover, legal, value[games] = rules.look(states := rules.advance(states, actions))
            if not (live := mover != OVER).all():
                games, states, mover, legal = games[live], states[live], mover[live], legal[live]
        return Evaluation(prior, value, played)


class Guided:
    """A copy of a network as it is now. Each `sample` sees the position under another of the game's symmetries."""

    def __init__(self, rules: Rules, network: Network, dtype: torch.dtype = torch.float32, steps: int | None = None):
        self._rules, self._steps, self._dtype = rules, steps, dtype
        self._network, self._device = deepcopy(network).to(dtype).eval(), network.device
        self._cells, actions = rules.permutations()
        self._actions_back = actions.argsort(1)

    def __call__(self, states: States, look: Look, sample: Ints) -> Evaluation:
        planes, turn = self._rules.observe(states), sample % len(self._cells)
        if is_turned := turn.any():
            planes = turned(planes, self._cells[turn])
        thought = self._network.think(torch.from_numpy(planes).to(self._device, self._dtype), self._steps)
        logits, value = (part.float().cpu().numpy() for part in (thought.logits[:, 0], thought.value))
        if is_turned:
            logits = np.take_along_axis(logits, self._actions_back[turn], 1)
        return Evaluation(legal_softmax(logits, look.legal), by_player(self._rules, value, look.mover))


def turned(planes: Floats, cells: Ints) -> Floats:
    """[states, planes, height, width], with each state's cells in the order of its row of `cells`."""
    return np.take_along_axis(planes.reshape(*planes.shape[:2], -1), cells[:, None], 2).reshape(planes.shape)


@njit(cache=True, error_model="numpy")
def legal_softmax(logits: Floats, legal: Flags) -> Floats:
    """A row of a few actions is too short for torch or NumPy to be quick on."""
    shares = np.zeros(legal.shape, np.float32)
    for row in range(len(legal)):
        top, total = np.float32(-np.inf), np.float32(0)
        for action in range(legal.shape[1]):
            top = max(top, logits[row, action]) if legal[row, action] else top
        for action in range(legal.shape[1]):
            shares[row, action] = np.exp(logits[row, action] - top) if legal[row, action] else 0
            total += shares[row, action]
        for action in range(legal.shape[1]):
            shares[row, action] /= total
    return shares


def by_player(rules: Rules, value: Floats, mover: Ints) -> Floats:
    """In a zero-sum game a network gives one value, the mover's. In others it gives each player's."""
    return value * _SIGNS.take(mover, 0) if rules.zero_sum else value


class Cached:
    """Asks `evaluator` once about each state. When `size` are known, it forgets them all."""

    def __init__(self, rules: Rules, evaluator: Evaluator, size: int) -> None:
        self._rules, self._evaluator, self._size = rules, evaluator, size
        self._rows: dict[Hashable, int] = {}
        self._priors, self._values = (np.empty((size, width), np.float32) for width in (rules.actions, rules.players))

    def __call__(self, states: States, look: Look, sample: Ints) -> Evaluation:
        if len(states) > self._size:
            return self._evaluator(states, look, sample)
        if len(self._rows) + len(states) > self._size:
            self._rows.clear()
        keys, index, known = self._rules.keys(states), self._rows, len(self._rows)
        keys = list(zip(keys, sample.tolist(), strict=True)) if sample.any() else keys
        rows = np.array([index.setdefault(key, len(index)) for key in keys])
        if len(index) > known:
            asker = np.empty(len(index) - known, np.int64)
            asker[rows[rows >= known] - known] = (rows >= known).nonzero()[0]
            found = self._evaluator(states[asker], look.at(asker), sample[asker])
            self._priors[known : len(index)], self._values[known : len(index)] = found.prior, found.value
        return Evaluation(self._priors.take(rows, 0), self._values.take(rows, 0))
