from dataclasses import replace

import numpy as np
import pytest
import torch
from nim import Nim

from stackelberg_core import BackwardInduction, Game, TreeSearch
from stackelberg_core.game.chain import LargeGame
from stackelberg_core.selfplay import mcts
from stackelberg_core.selfplay.boards import BOARDS
from stackelberg_core.selfplay.config import layout_of
from stackelberg_core.selfplay.evaluators import Cached, Guided, Rollouts, uniform
from stackelberg_core.selfplay.mcts import Evaluation, SearchOptions, search
from stackelberg_core.selfplay.networks import Network
from stackelberg_core.selfplay.playing import PlayOptions, arena, openings, searcher, self_play, tempered
from stackelberg_core.selfplay.rules import PythonRules
from stackelberg_core.selfplay.trunks import NetworkOptions

NOUGHTS, FOUR = BOARDS["tic_tac_toe"], BOARDS["connect_four"]
OPTIONS = [
    {},
    {"noise": 0.25},
    {"leaves": 8},
    {"trees": 3},
    {"leaf_samples": 4},
    {"widening": 1.0},
    {"rave": 50.0},
    {"solve": True},
]


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def guide(rules, kind="mlp"):
    torch.manual_seed(0)
    return Guided(rules, Network(layout_of(rules), NetworkOptions(kind, width=16, depth=1, steps=2)))


class Counting:
    """Knows nothing, or else gives `values` in turn."""

    def __init__(self, values=(0.0,)):
        self.batches, self.values = [], values

    def __call__(self, states, look, sample):
        self.batches.append(states.copy())
        value = self.values[len(self.batches) % len(self.values)]
        return Evaluation(uniform(look.legal), np.full(look.payoffs.shape, value, np.float32))


@pytest.mark.parametrize(
    "options", [*OPTIONS, {key: value for each in OPTIONS[:-1] for key, value in each.items()}], ids=str
)
def test_every_option_wins_blocks_and_plays_a_users_game(options, rng):
    options = SearchOptions(400, **options)
    states = np.concatenate([NOUGHTS.after([0, 3, 1, 4]), NOUGHTS.after([0, 4, 1])])
    advice = search(NOUGHTS, states, Rollouts(NOUGHTS, rng), options, rng)
    assert advice.policy.argmax(1).tolist() == [2, 2]
    assert advice.worth[0, 2] == 1
    assert not advice.policy[~NOUGHTS.look(states).legal].any()
    nim = PythonRules(Nim)
    piles = np.concatenate([nim.after(moves) for moves in ([2], [2, 0], [2, 1])])
    assert search(nim, piles, Rollouts(nim, rng), options, rng).policy.argmax(1).tolist() == [2, 1, 0]


def test_solving_gives_the_minimax_value_of_each_move(rng):
    advice = search(NOUGHTS, NOUGHTS.after([0, 4, 8]), Counting(), SearchOptions(3000, solve=True), rng)
    np.testing.assert_array_equal(advice.worth[0], [np.nan, 0, -1, 0, np.nan, 0, -1, 0, np.nan])


def test_a_position_gets_the_same_advice_in_any_batch(rng, monkeypatch):
    states, options = openings(FOUR, 9, 10, rng), SearchOptions(40)
    together = search(FOUR, states, guide(FOUR), options, rng).policy
    monkeypatch.setattr(mcts, "_MOST_EDGES", 1)
    np.testing.assert_allclose(search(FOUR, states, guide(FOUR), options, rng).policy, together)


def test_virtual_loss_spreads_one_trees_leaves(rng):
    search(FOUR, FOUR.start(1), counting := Counting(), SearchOptions(7, leaves=7), rng)
    assert [len(np.unique(batch, axis=0)) for batch in counting.batches] == [1, 7]


def test_widening_holds_back_children_and_less_so_where_returns_vary(rng):
    def children(values, **options):
        advice = search(NOUGHTS, NOUGHTS.start(1), Counting(values), SearchOptions(16, 50.0, **options), rng)
        return np.count_nonzero(advice.policy)

    assert children([0]) == 9
    assert children([0], widening=1.0) == 4
    assert children([-0.9, 0.9], widening=1.0) > children([-0.9, 0.9], widening=1.0, widening_variance=0.0)


def test_rave_plays_better_on_few_simulations(rng):
    players = [searcher(NOUGHTS, Rollouts(NOUGHTS, rng), SearchOptions(12, rave=rave), rng) for rave in (50.0, 0.0)]
    assert arena(NOUGHTS, NOUGHTS.start(600), *players).mean() > 0.53


def test_noise_tells_trees_apart(rng):
    def distinct(noise):
        advice = search(FOUR, FOUR.start(8), guide(FOUR), SearchOptions(30, noise=noise), rng)
        return len(np.unique(advice.policy, axis=0))

    assert distinct(0) == 1 < 6 < distinct(0.5)


def test_the_cache_changes_nothing_but_the_number_of_evaluations(rng):
    states, options = openings(NOUGHTS, 30, 2, rng), SearchOptions(50, trees=2)
    plain = search(NOUGHTS, states, guide(NOUGHTS), options, rng).policy
    for size in (100, 10_000):
        np.testing.assert_allclose(
            search(NOUGHTS, states, Cached(NOUGHTS, guide(NOUGHTS), size), options, rng).policy, plain
        )
    search(NOUGHTS, states, Cached(NOUGHTS, counting := Counting(), 10_000), replace(options, trees=1), rng)
    assert len(asked := np.concatenate(counting.batches)) == len(np.unique(asked, axis=0))


def test_the_mean_over_all_symmetries_is_symmetric(rng):
    policy = search(NOUGHTS, NOUGHTS.after([1]), guide(NOUGHTS), SearchOptions(0, leaf_samples=8), rng).policy.reshape(
        3, 3
    )
    np.testing.assert_allclose(policy, policy[:, ::-1], atol=1e-6)
    assert policy[0, 1] == 0 < policy.std()


def test_temperature_sharpens_the_choice(rng):
    policy = np.tile(np.float32([0.75, 0.25, 0]), (4000, 1))
    shares = [(tempered(policy, temperature, rng) == 0).mean() for temperature in (1, 0.5, 0)]
    assert shares == pytest.approx([0.75, 0.9, 1], abs=0.02)


@pytest.mark.parametrize("kind", ["mlp", "resnet", "hrm", "trm"])
def test_self_play_values_each_position_for_its_mover(kind, rng):
    nim = PythonRules(Nim)
    examples = self_play(nim, guide(nim, kind), SearchOptions(30), PlayOptions(20, temperature=0, outcome_share=1), rng)
    stones = examples.planes.reshape(-1, 11).argmax(1)
    assert (examples.value[stones < 4] == 1).all()
    assert (examples.value[stones == 4] == -1).all()
    assert {1, 4} <= set(stones)


@pytest.mark.parametrize("selfish", ["", "c", "abcd"])
def test_tree_search_finds_the_exact_equilibrium(selfish, rng):
    for shape in [(4, 3, 5, 2), (1, 6, 1, 3), (3, 3, 3, 3)]:
        # Own payoffs of few values make ties, which go to the shared payoff.
        game = Game(tuple("abcd"), rng.random(shape), {name: rng.integers(3, size=shape) * 1e4 for name in selfish})
        assert TreeSearch().find_equilibrium(game) == BackwardInduction().find_equilibrium(game)


def test_tree_search_needs_few_cells_of_a_huge_game(rng):
    secret, asked = rng.integers(20, size=8), []

    def at(cells):
        asked.append(len(cells))
        right = cells == secret
        return (right.sum(1) + 3 * right[:, :2].all(1))[:, None].repeat(9, 1).astype(float)

    found = TreeSearch(64).find_equilibrium(LargeGame(tuple("abcdefgh"), (20,) * 8, at))
    assert (found.strategies, found.value) == (tuple(secret), 11)
    assert sum(asked) < 100_000
