import numpy as np
import pytest

from stackelberg_core.datasets.rows import SOURCE
from stackelberg_core.program.trace import Trace
from stackelberg_core.search.adversary import MOVE, PLACE
from stackelberg_core.search.comparison import Scores
from stackelberg_core.search.evidence import Observation
from stackelberg_core.search.intake import Rows


def gain(rng, moves, before, after, count=40):
    rows = [{MOVE: move, PLACE: str(n), SOURCE: str(n)} for move in moves for n in range(count)]
    passed = rng.random((len(rows), 2)) < np.repeat(np.transpose([before, after]), count, axis=0)
    pairs = [tuple(Observation(at, (), Trace(), float(s), 0, "") for s in both) for at, both in enumerate(passed)]
    return Scores(Rows([], rows, dict.fromkeys(moves, 0.5)), pairs, 0, 1).gain(moves[0], moves[0], 0.05)


@pytest.mark.parametrize("moves", [("as given", "typos"), ("aisle: a", "aisle: b")])
def test_moving_the_weak_spot_is_no_gain_and_mending_it_is(moves):
    rng = np.random.default_rng(0)
    shifted = [gain(rng, moves, (0.3, 0.9), (0.9, 0.3)) for _ in range(40)]
    assert sum(not found.low <= 0 <= found.high for found in shifted) <= 3
    assert sum(gain(rng, moves, (0.1, 0.9), (0.85, 0.85)).low > 0 for _ in range(10)) >= 9
