from itertools import product

import pytest
import torch

from stackelberg_core.payoff.weak_spots import FLOOR, LEVELS, WeakSpots

TRIGGERS = 4
SPOTS = torch.tensor(list(product([False, True], repeat=TRIGGERS)))


def joint(fired, score, chance, levels):
    """The probability of the data together with each set of weak spots and each level, by enumeration."""
    prior = torch.where(SPOTS, chance, 1 - chance).prod(1)
    passing = torch.where((SPOTS[:, None, :] & fired).any(2)[:, :, None], FLOOR, LEVELS)
    return prior[:, None] * levels * (passing ** score[:, None] * (1 - passing) ** (1 - score[:, None])).prod(1)


@pytest.mark.parametrize("seed", range(8))
def test_equals_enumeration(seed):
    torch.manual_seed(seed)
    unit = torch.cat([torch.arange(3), torch.randint(3, (9,))])
    fired, score = torch.rand(12, TRIGGERS) < 0.4, (torch.rand(12, dtype=torch.float64) * 2).round() / 2
    chance, levels = torch.rand(3, TRIGGERS, dtype=torch.float64) / 2, torch.rand(len(LEVELS)).double().softmax(0)
    model, trial = WeakSpots(3, unit, score, fired), torch.rand(TRIGGERS) < 0.5
    factor, level_posterior = model.update(chance, levels)
    passing, teaching = model.forecast(trial[None], torch.ones(TRIGGERS))
    for row in range(3):
        now = joint(fired[unit == row], score[unit == row], chance[row], levels)
        belief = now.sum(1) @ SPOTS.double() / now.sum()
        assert factor[row] == pytest.approx(belief / (1 - belief) * (1 - chance[row]) / chance[row], rel=1e-5)
        assert level_posterior[row] == pytest.approx(now.sum(0) / now.sum(), abs=1e-6)
        passed = now * torch.where((SPOTS & trial).any(1)[:, None], FLOOR, LEVELS)
        outcomes = [
            (part.sum() / now.sum(), part.sum(1) @ SPOTS.double() / part.sum()) for part in (passed, now - passed)
        ]
        assert float(passing[0, row]) == pytest.approx(float(outcomes[0][0]), abs=1e-6)
        assert float(teaching[0, row]) == pytest.approx(
            float(sum(p * ((b - belief) ** 2).sum() for p, b in outcomes)), abs=1e-6
        )
