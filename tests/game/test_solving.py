import numpy as np
import pytest
import torch
from exact_games import brute_force, one_lp_each
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import linprog

from stackelberg_core import UserError, solve, solve_many
from stackelberg_core.game.maximin import maximin

KINDS = {
    "plain": lambda rng, shape: rng.normal(size=shape),
    "tie-heavy": lambda rng, shape: rng.integers(3, size=shape).astype(float),
    "repeated columns": lambda rng, shape: rng.integers(9, size=shape)[..., rng.integers(shape[-1], size=shape[-1])],
    "constant": lambda _, shape: np.ones(shape),
}


@st.composite
def games(draw, side, types=1):
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    shape = types, *rng.integers(1, side + 1, size=(2, 2)).max(1)
    leader, follower = (KINDS[draw(st.sampled_from(sorted(KINDS)))](rng, shape).astype(float) for _ in range(2))
    return leader, follower - draw(st.sampled_from([0, 0, 1, 4])) * leader


def assert_sound(found, leader, follower):
    mixture = found.commitment
    assert mixture.min() >= 0
    assert mixture.sum() == pytest.approx(1)
    assert found.value == pytest.approx(mixture @ leader[:, found.response], abs=1e-12)
    shortfall = (mixture @ follower).max() - mixture @ follower[:, found.response]
    assert found.shortfalls[0] == pytest.approx(shortfall, abs=1e-9 * np.abs(follower).max())
    assert shortfall <= found.margin + 1e-8 * np.abs(follower).max()


def test_known_answers():
    game = [[2, 4], [1, 3]], [[1, 0], [0, 1]]
    mixed = solve(*game)
    assert (mixed.value, mixed.commitment.tolist(), mixed.response) == (3.5, [0.5, 0.5], 1)
    assert solve(*game, pure=True).value == 3
    assert solve(*game, margin=0.2).value == pytest.approx(3.4)
    assert 3.5 - 1e-5 < solve(*game, ties="weak").value < 3.5
    assert solve([[2, 0, 0], [1, 0, 0]], [[0, 2, 5], [0, -1, -4]]).value == pytest.approx(4 / 3)


def test_a_response_that_is_best_at_one_point_only_is_found():
    assert solve([[0, 0, 9], [0, 0, 9]], [[0.1, 0.7, 0.4], [0.7, 0.1, 0.4]]).value == pytest.approx(9)


@given(games(side=12))
def test_agrees_with_one_lp_for_each_response(game):
    found = solve(game[0][0], game[1][0])
    assert found.value == pytest.approx(one_lp_each(*game), abs=1e-7)
    assert_sound(found, game[0][0], game[1][0])


@pytest.mark.parametrize("noise", [0, 0.2])
def test_opposed_interests_at_a_size_that_uses_the_followers_security(noise):
    leader, rest = np.random.default_rng(1).random((2, 1, 40, 40))
    follower = noise * rest - leader
    assert solve(leader[0], follower[0]).value == pytest.approx(one_lp_each(leader, follower), abs=1e-7)


@given(games(side=3), st.integers(-26, 26), st.integers(-26, 26))
def test_agrees_with_brute_force_at_any_scale(game, ours, theirs):
    leader, follower = game[0] * 2.0**ours, game[1] * 2.0**theirs
    assert solve(leader[0], follower[0]).value == pytest.approx(brute_force(leader, follower), abs=1e-8 * 2.0**ours)


@settings(max_examples=150)
@given(st.integers(0, 2**32), st.integers(1, 2))
def test_payoffs_from_1e_minus_8_to_1e8_in_one_game(seed, types):
    rng = np.random.default_rng(seed)
    shape = 2, types, 3, 5 - types
    leader, follower = rng.choice([-1, 1], shape) * 10 ** rng.uniform(-8, 8, shape)
    chances = np.ones(types) / types
    wanted = brute_force(leader, follower, chances)
    assert solve(leader, follower, chances).value == pytest.approx(wanted, rel=1e-6, abs=1e-8)


@given(games(side=3), st.sampled_from([2**-10, 0.25, 1.0, 8.0]))
def test_weak_ties_agree_with_brute_force(game, margin):
    found = solve(game[0][0], game[1][0], margin=margin)
    assert found.value == pytest.approx(brute_force(*game, margin=margin), abs=1e-7)
    assert_sound(found, game[0][0], game[1][0])


@given(games(side=5))
def test_pure_commitments(game):
    leader, follower = game[0][0], game[1][0]
    rows = [ours[theirs == theirs.max()] for ours, theirs in zip(leader, follower, strict=True)]
    assert solve(leader, follower, pure=True).value == max(map(max, rows))
    assert solve(leader, follower, pure=True, ties="weak").value == max(map(min, rows))


@settings(max_examples=25)
@given(games(side=4, types=3))
def test_several_types_agree_with_one_lp_for_each_profile(game):
    found = solve(*game, [0.5, 0.125, 0.375])
    assert found.value == pytest.approx(one_lp_each(*game, [0.5, 0.125, 0.375]), abs=1e-7)
    assert max(found.shortfalls) < 1e-8


@settings(max_examples=25)
@given(games(side=3, types=2))
def test_several_weak_types_agree_with_brute_force(game):
    assert solve(*game, [0.25, 0.75], margin=0.25).value == pytest.approx(
        brute_force(*game, [0.25, 0.75], 0.25), abs=1e-7
    )


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("pure", [False, True])
def test_a_batch_equals_its_games_one_by_one(kind, pure):
    rng = np.random.default_rng(0)
    leader, follower = KINDS[kind](rng, (2, 150, 6, 7)) * 2.0 ** rng.integers(-26, 27, (2, 150, 1, 1))
    follower[::3] = -leader[::3]
    found = solve_many(torch.from_numpy(leader), torch.from_numpy(follower), pure=pure)
    wanted = [solve(*game, pure=pure).value for game in zip(leader, follower, strict=True)]
    assert (np.abs(found.value.numpy() - wanted) <= 1e-7 * np.abs(leader).max((1, 2))).all()
    assert (found.shortfall.numpy() <= 1e-8 * np.abs(follower).max((1, 2))).all()


@given(games(side=6), st.floats(-1.5, 2))
def test_maximin_under_a_cost_limit(game, limit):
    payoffs, excess = game[0][0], game[1][0, :, 0] - round(limit, 2)
    rows, columns = payoffs.shape
    bounds = np.vstack([np.column_stack([-payoffs.T, np.ones(columns)]), [*excess, 0]])
    free = [(0, 1)] * rows + [(None, None)]
    wanted = linprog([0] * rows + [-1], bounds, np.zeros(columns + 1), [[1] * rows + [0]], [1], free)
    mixture = maximin(payoffs, excess)
    assert (mixture is not None) == wanted.success
    if wanted.success:
        assert (mixture @ payoffs).min() == pytest.approx(-wanted.fun, abs=1e-7)
        assert mixture @ excess < 1e-8


def test_a_deadline_gives_an_error_and_never_a_guess():
    with pytest.raises(UserError, match="not solved in 0 s"):
        solve([[2, 4], [1, 3]], [[1, 0], [0, 1]], seconds=0)


@given(st.integers(0, 2**32), st.sampled_from([1e-6, 1e-4, 1e-2]))
def test_a_margin_far_smaller_than_the_payoffs(seed, margin):
    rng = np.random.default_rng(seed)
    leader, follower = rng.choice([-1, 1], (2, 1, 3, 3)) * 10 ** rng.uniform(-8, 8, (2, 1, 3, 3))
    wanted = brute_force(leader, follower, margin=margin)
    assert solve(leader[0], follower[0], margin=margin).value == pytest.approx(wanted, rel=1e-6, abs=1e-8)
