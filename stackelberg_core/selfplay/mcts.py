"""Monte Carlo tree search from many positions at once."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

import numpy as np

from stackelberg_core.selfplay.rules import OVER, Flags, Floats, Ints, Look, Rules, States
from stackelberg_core.selfplay.tree import ILLEGAL, Forest, Policy, back_up, descend, expand, plant

_NOTHING_PLAYED = np.zeros((0, 0, 0), np.float32)
_MOST_EDGES = 2**23  # in memory at once, at about 30 bytes each


def within(default: float, least: float, most: float) -> Any:
    """A field whose range pydantic checks, though this module does not need it."""
    return field(default=default, metadata={"ge": least, "le": most})


@dataclass(frozen=True)
class SearchOptions:
    simulations: int = within(64, 0, 100_000)  # in each tree. With 0, the evaluator's prior is the answer
    exploration: float = within(1.5, 0, 1000)
    noise: float = within(0.0, 0, 1)  # the share of the root's prior that is Dirichlet noise
    noise_concentration: float = within(10.0, 0.01, 1000)  # summed over the legal actions
    leaves: int = within(1, 1, 1024)  # of one tree that are evaluated together
    virtual_loss: float = within(1.0, 0, 100)  # what keeps those apart
    trees: int = within(1, 1, 64)  # root parallelism
    leaf_samples: int = within(1, 1, 256)  # leaf parallelism
    widening: float = within(0.0, 0, 1000)  # a node has this * visits**power * (1 + variance * deviation) children
    widening_power: float = within(0.5, 0, 1)
    widening_variance: float = within(1.0, 0, 100)
    rave: float = within(0.0, 0, 1e6)  # the visits at which an action's own returns count for half
    solve: bool = False  # back up the best child and not the mean, and leave subtrees that are exhausted


class Evaluation(NamedTuple):
    prior: Floats  # [states, actions], zero where illegal
    value: Floats  # [states, players]
    played: Floats | None = None  # [states, players, actions]: what was played on the way to that value
    exact: Flags | None = None


class Evaluator(Protocol):
    def __call__(self, states: States, look: Look, sample: Ints) -> Evaluation:
        """For states whose game is not over. A state given with another `sample` should get another opinion."""


class Advice(NamedTuple):
    policy: Floats  # [positions, actions]: the share of visits
    worth: Floats  # [positions, actions], to the mover. NaN where the search did not go
    value: Floats  # [positions], to the mover


def search(
    rules: Rules, states: States, evaluator: Evaluator, options: SearchOptions, rng: np.random.Generator
) -> Advice:
    """None of `states` may be a finished game."""
    at_once = max(1, _MOST_EDGES // ((options.simulations + 1) * options.trees * rules.actions))
    parts = (states[start : start + at_once] for start in range(0, len(states), at_once))
    advice = [_Search(rules, part, evaluator, options).run(rng) for part in parts]
    return Advice(*map(np.concatenate, zip(*advice, strict=True)))


class _Search:
    def __init__(self, rules: Rules, states: States, evaluator: Evaluator, options: SearchOptions) -> None:
        self._rules, self._evaluator, self._options = rules, evaluator, options
        self._roots = len(states) * options.trees
        nodes = self._roots * (options.simulations + 1)
        self._forest = plant(nodes, rules.actions, rules.players, rave=options.rave > 0)
        self._states = np.empty((nodes, *states.shape[1:]), states.dtype)
        self._states[: self._roots] = states.repeat(options.trees, 0)

    def run(self, rng: np.random.Generator) -> Advice:
        options, forest, used = self._options, self._forest, self._roots
        policy = Policy(*(float(getattr(options, name)) for name in Policy._fields[:-1]), options.solve)  # type: ignore[arg-type, call-arg]
        self._evaluate(slice(0, used), np.arange(used))
        forest.settled[:used] = False  # a root's value may be known, but its actions' are wanted too
        if options.noise:
            _add_noise(forest.prior[:used], options, rng)
        left = self._roots * options.simulations
        while each := min(options.leaves, left // self._roots):
            leaves, homes = descend(forest, policy, self._roots, each, used)
            if not len(leaves):
                break
            new = slice(used, used + len(homes))
            self._states[new] = self._rules.advance(self._states.take(forest.parent[new], 0), forest.action[new])
            back_up(forest, policy, leaves, used, self._evaluate(new, homes))
            # To a solver, a walk that met another's leaf has taught nothing.
            used, left = new.stop, left - (len(homes) if options.solve else self._roots * each)
        return _advice(forest, self._roots, options)

    def _evaluate(self, nodes: slice, homes: Ints) -> Floats:
        """Returns what was played after each."""
        forest, states = self._forest, self._states[nodes]
        look = self._rules.look(states)
        forest.mover[nodes], forest.value[nodes], forest.settled[nodes] = look.mover, look.payoffs, look.mover == OVER
        if not len(live := (look.mover != OVER).nonzero()[0]):
            return _NOTHING_PLAYED
        if len(live) < len(states):
            states, look, homes = states.take(live, 0), look.at(live), homes.take(live)
        found, at = self._opinions(states, look, homes % self._options.trees), live + nodes.start
        expand(forest, at, look.legal, found.prior, found.value)
        if found.exact is not None:
            forest.settled[at] = found.exact
        if found.played is None or not self._options.rave:
            return _NOTHING_PLAYED
        played = np.zeros((nodes.stop - nodes.start, *found.played.shape[1:]), np.float32)
        played[live] = found.played
        return played

    def _opinions(self, states: States, look: Look, tree: Ints) -> Evaluation:
        if (count := self._options.leaf_samples) == 1:
            return self._evaluator(states, look, tree)
        samples = (tree[:, None] * count + np.arange(count)).ravel()
        prior, value, played, exact = self._evaluator(
            states.repeat(count, 0), look.at(np.arange(len(states)).repeat(count)), samples
        )

        def mean(values: Floats) -> Floats:
            return np.asarray(values.reshape(-1, count, *values.shape[1:]).mean(1))

        return Evaluation(
            mean(prior),
            mean(value),
            None if played is None else mean(played),
            None if exact is None else exact[::count],
        )


def _add_noise(prior: Floats, options: SearchOptions, rng: np.random.Generator) -> None:
    legal = prior != ILLEGAL
    noise = (rng.gamma(options.noise_concentration / legal.sum(1, keepdims=True), size=prior.shape) + 1e-30) * legal
    prior += options.noise * legal * (noise / noise.sum(1, keepdims=True) - prior)


def _advice(forest: Forest, roots: int, options: SearchOptions) -> Advice:
    def pooled(values: Floats) -> Floats:
        return np.asarray(values[:roots].reshape(-1, options.trees, *values.shape[1:]).sum(1))

    edges, moments, mover = forest.edges[:roots], pooled(forest.moments), forest.mover[:roots]
    visits, totals, value = pooled(edges[..., 0]), pooled(edges[..., 1]), moments[:, 1] / moments[:, 0]
    policy = visits if options.simulations else pooled(forest.prior[:roots].clip(0))
    if options.solve and options.simulations:
        below = forest.value[forest.child[:roots]]
        totals = pooled(edges[..., 0] * below[np.arange(roots), :, mover])
        value = pooled(forest.value[np.arange(roots), mover]) / options.trees
        # Visits say nothing here, since an action is left as soon as it is settled.
        policy = pooled(((below == forest.value[:roots, None]).all(2) & (edges[..., 0] > 0)).astype(np.float32))
    worth = np.divide(totals, visits, out=np.full_like(totals, np.nan), where=visits > 0)
    return Advice(policy / policy.sum(1, keepdims=True), worth, value)
