"""Many search trees in one set of arrays, and the two walks through them."""

from typing import NamedTuple

import numpy as np
from numba import njit
from numpy.typing import NDArray

from stackelberg_core.selfplay.rules import OVER, Flags, Floats, Ints

ILLEGAL = -1.0  # as a prior
_UNTRIED_PENALTY = 0.1  # an action that was never tried is taken to be this much worse than its node


class Forest(NamedTuple):
    """The first nodes are the roots. A node has no mover until it has been evaluated, or if its game is over."""

    parent: Ints  # [nodes]
    action: Ints  # [nodes], which led to it
    mover: Ints  # [nodes]
    settled: Flags  # [nodes], whether its value is exact
    value: Floats  # [nodes, players]
    moments: Floats  # [nodes, 3]: the count, sum and sum of squares of its mover's returns
    child: NDArray[np.int32]  # [nodes, actions], or 0
    prior: Floats  # [nodes, actions]
    edges: Floats  # [nodes, actions, 3]: visits, the mover's total return, and visits that are under way
    amaf: Floats  # [nodes, actions, 2]: count and total of the returns when the action came at any later time


class Policy(NamedTuple):
    """How to choose on the way down. See `SearchOptions`."""

    exploration: float
    virtual_loss: float
    widening: float
    widening_power: float
    widening_variance: float
    rave: float
    solve: bool


def plant(nodes: int, actions: int, players: int, *, rave: bool) -> Forest:
    return Forest(
        np.full(nodes, -1),
        np.zeros(nodes, np.int64),
        np.full(nodes, OVER),
        np.zeros(nodes, bool),
        np.zeros((nodes, players), np.float32),
        np.zeros((nodes, 3), np.float32),
        np.zeros((nodes, actions), np.int32),
        np.zeros((nodes, actions), np.float32),
        np.zeros((nodes, actions, 3), np.float32),
        np.zeros((nodes * rave, actions, 2), np.float32),
    )


@njit(cache=True)
def expand(forest: Forest, nodes: Ints, legal: Flags, prior: Floats, value: Floats) -> None:
    for at, node in enumerate(nodes):
        for action in range(prior.shape[1]):
            forest.prior[node, action] = prior[at, action] if legal[at, action] else ILLEGAL
        for player in range(value.shape[1]):
            forest.value[node, player] = value[at, player]
        own = value[at, forest.mover[node]]
        forest.moments[node, 0], forest.moments[node, 1], forest.moments[node, 2] = 1, own, own * own


@njit(cache=True, fastmath={"contract", "arcp", "reassoc"}, error_model="numpy", nogil=True)
def descend(forest: Forest, policy: Policy, roots: int, each: int, used: int) -> tuple[Ints, Ints]:
    """Walks `each` times from every root to a leaf, by PUCT. New leaves are numbered from `used`.

    Returns all the leaves, and the root of each new one.
    """
    leaves, homes, found, new = np.empty(roots * each, np.int64), np.empty(roots * each, np.int64), 0, 0
    mover, settled, moments, child, prior, edges = (
        forest.mover,
        forest.settled,
        forest.moments,
        forest.child,
        forest.prior,
        forest.edges,
    )
    for walk in range(roots * each):
        node = root = walk // each
        if settled[root]:
            continue
        while mover[node] != OVER and not settled[node]:
            count, mean = moments[node, 0], moments[node, 1] / moments[node, 0]
            may_widen = not policy.widening or _may_widen(forest, policy, node)
            pull, best, most = policy.exploration * np.sqrt(count), -1, -np.inf
            for action in range(prior.shape[1]):
                below = child[node, action]
                if prior[node, action] == ILLEGAL or not (below or may_widen):
                    continue
                if policy.solve and below and settled[below]:
                    continue
                visits, under_way = edges[node, action, 0], edges[node, action, 2]
                worth = edges[node, action, 1] / visits if visits else mean - _UNTRIED_PENALTY
                if policy.solve and visits:
                    worth = forest.value[below, mover[node]]
                if policy.rave and forest.amaf[node, action, 0]:
                    share = np.sqrt(policy.rave / (3 * visits + policy.rave))  # Gelly and Silver, 2011
                    worth += share * (forest.amaf[node, action, 1] / forest.amaf[node, action, 0] - worth)
                if under_way:
                    worth -= policy.virtual_loss * under_way / (visits + under_way)
                score = worth + pull * prior[node, action] / (1 + visits + under_way)
                if score > most or best < 0:
                    best, most = action, score
            edges[node, best, 2] += 1
            if not child[node, best]:
                child[node, best], homes[new] = used + new, root
                forest.parent[used + new], forest.action[used + new] = node, best
                new += 1
            node = child[node, best]
        leaves[found] = node
        found += 1
    return leaves[:found], homes[:new]


@njit(cache=True, error_model="numpy")
def _may_widen(forest: Forest, policy: Policy, node: int) -> bool:
    """Progressive widening. A node whose returns vary more gets more children."""
    count, total, squares = forest.moments[node, 0], forest.moments[node, 1], forest.moments[node, 2]
    deviation = np.sqrt(max(0.0, squares / count - (total / count) ** 2))
    allowed = policy.widening * count**policy.widening_power * (1 + policy.widening_variance * deviation)
    children = 0
    for below in forest.child[node]:
        children += below > 0 and not (policy.solve and forest.settled[below])
    return bool(children < allowed)


@njit(cache=True, error_model="numpy", nogil=True)
def back_up(forest: Forest, policy: Policy, leaves: Ints, first_new: int, played: Floats) -> None:
    """`played` is how often each player took each action after each new leaf, [new, players, actions], if known."""
    parents, actions, mover, value = forest.parent, forest.action, forest.mover, forest.value
    moments, edges = forest.moments, forest.edges
    later = np.zeros((value.shape[1], edges.shape[1]), np.float32)
    for leaf in leaves:
        if policy.rave:
            for player, action in np.ndindex(later.shape):
                known = len(played) > 0 and leaf >= first_new
                later[player, action] = played[leaf - first_new, player, action] if known else 0
        node = leaf
        while parents[node] >= 0:
            parent, action = parents[node], actions[node]
            player = mover[parent]
            gain = value[leaf, player]
            edges[parent, action, 0] += 1
            edges[parent, action, 1] += gain
            edges[parent, action, 2] -= 1
            moments[parent, 0] += 1
            moments[parent, 1] += gain
            moments[parent, 2] += gain * gain
            if policy.rave:
                later[player, action] = 1
                for other in range(later.shape[1]):
                    forest.amaf[parent, other, 0] += later[player, other]
                    forest.amaf[parent, other, 1] += later[player, other] * gain
            if policy.solve:
                _take_best_child(forest, parent)
            node = parent


@njit(cache=True)
def _take_best_child(forest: Forest, node: int) -> None:
    """Backward induction over what has been seen. Among equals, the mover does the last column a favour."""
    best, player, value, whole = 0, forest.mover[node], forest.value, True
    for action, below in enumerate(forest.child[node]):
        whole &= forest.prior[node, action] == ILLEGAL or (below > 0 and forest.settled[below])
        if below and (not best or (value[below, player], value[below, -1]) > (value[best, player], value[best, -1])):
            best = below
    forest.settled[node] = whole
    for each in range(value.shape[1]):  # numba takes seconds to compile an assignment of slices
        value[node, each] = value[best, each]
