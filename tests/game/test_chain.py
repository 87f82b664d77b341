import numpy as np
from hypothesis import given
from hypothesis.extra.numpy import array_shapes, arrays
from hypothesis.strategies import integers, sampled_from

from stackelberg_core.game.chain import BackwardInduction, Game


def test_a_leader_is_valued_at_its_followers_best_response():
    found = BackwardInduction().find_equilibrium(Game(("lead", "follow"), np.array([[0.5, 0.5], [0.1, 0.9]])))
    assert (found.strategies, found.value) == ((1, 1), 0.9)


@given(arrays(np.int8, array_shapes(max_dims=4, max_side=4)))
def test_with_one_payoff_the_equilibrium_is_the_first_best_cell(payoffs):
    found = BackwardInduction().find_equilibrium(Game(tuple("abcd"[: payoffs.ndim]), payoffs.astype(float)))
    assert found.strategies == np.unravel_index(payoffs.argmax(), payoffs.shape)


@given(arrays(np.int8, (3, 3, 2, 3), elements=integers(0, 3)), sampled_from([("strong", 0), ("weak", 0), ("weak", 2)]))
def test_a_chain_of_own_payoffs_equals_plain_recursion(payoffs, rule):
    def play(cell):
        if len(cell) == 3:
            return cell
        ends = [play((*cell, strategy)) for strategy in range(payoffs.shape[len(cell) + 1])]
        own, hostile = payoffs[len(cell)], rule[0] == "weak" and cell
        top = max(own[end] for end in ends)
        possible = [end for end in ends if own[end] == top or (hostile and top - own[end] < rule[1])]
        return (min if hostile else max)(possible, key=payoffs[0].__getitem__)

    game = Game(tuple("abc"), payoffs[0] * 1.0, {"b": payoffs[1] * 1.0, "c": payoffs[2] * 1.0})
    assert BackwardInduction(*rule).find_equilibrium(game).strategies == play(())
    assert max(BackwardInduction(*rule).shortfalls(game, play(()))) < max(rule[1], 1)
