import numpy as np
from hypothesis import given
from hypothesis.extra.numpy import array_shapes, arrays

from stackelberg_core.game.commitment import BackwardInduction, Game


def test_a_leader_is_valued_at_its_followers_best_response():
    found = BackwardInduction().find_equilibrium(Game(("lead", "follow"), np.array([[0.5, 0.5], [0.1, 0.9]])))
    assert (found.strategies, found.value) == ((1, 1), 0.9)


@given(arrays(np.int8, array_shapes(max_dims=4, max_side=4)))
def test_with_one_payoff_the_equilibrium_is_the_first_best_cell(payoffs):
    found = BackwardInduction().find_equilibrium(Game(tuple("abcd"[: payoffs.ndim]), payoffs.astype(float)))
    assert found.strategies == np.unravel_index(payoffs.argmax(), payoffs.shape)
