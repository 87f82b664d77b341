from itertools import product

import numpy as np
import pytest
import torch

from stackelberg_core.payoff.calibration import calibrate
from stackelberg_core.payoff.clashes import screen_clashes
from stackelberg_core.payoff.edits import EditData, EditPosterior
from stackelberg_core.payoff.linear import LinearPosterior
from stackelberg_core.payoff.surface import Surface

ROWS = 200
NO_CLASHES = torch.zeros(0, 2, dtype=torch.long)


def rollouts(edits, times=6):
    torch.manual_seed(0)
    return torch.arange(ROWS).repeat(times), torch.rand(ROWS * times, edits) < 0.5


def effects(unit, present, passed, **changes):
    edits = present.shape[1]
    given = {"prompted": torch.zeros(ROWS, edits, dtype=torch.bool), "author": torch.zeros(edits, dtype=torch.long)}
    given |= {"proposals": torch.ones(edits).double(), "chances": torch.ones(edits).double(), "clashes": NO_CLASHES}
    given["sweeping"] = torch.zeros(edits, dtype=torch.bool)
    posterior = EditPosterior(EditData(unit, passed.double(), present, **given | changes))
    return [draws.mean(0) for draws in posterior.draw(256, torch.Generator().manual_seed(0))]


def test_finds_the_few_rows_that_each_edit_helps_or_harms():
    unit, present = rollouts(6)
    passed = (unit >= 60) | (unit < 20) & present[:, 0]
    passed &= ~((unit >= 184) & present[:, 1])
    main, _ = effects(unit, present, passed ^ (torch.rand(len(unit)) < 0.03))
    assert main[0] == pytest.approx(0.13, abs=0.05)
    assert main[1] == pytest.approx(-0.11, abs=0.05)
    assert main[2:].abs().max() < 0.02


@pytest.mark.parametrize("helpful", [False, True])
def test_an_untested_edit_is_judged_by_the_tested_ones(helpful):
    unit, present = rollouts(21)
    present[:, 20] = False
    own = present[torch.arange(len(unit)), (unit // 6).clamp(max=20)]
    main, _ = effects(unit, present, torch.where(unit < 120, own == helpful, unit < 160))
    assert main[20] > 0.01 if helpful else main[20] < -0.01


def test_mending_the_row_it_was_written_for_is_no_evidence():
    unit, present = rollouts(2, times=10)
    passed = (unit >= 80) | (unit == 0) & present[:, 0] | (unit == 40) & present[:, 1]
    prompted = torch.zeros(ROWS, 2, dtype=torch.bool)
    prompted[:8, 0] = True
    main, _ = effects(unit, present, passed, prompted=prompted)
    assert main[0] < 0.6 * main[1]


def test_an_edit_proposed_again_is_likelier_to_be_real():
    unit, present = rollouts(2)
    counts = {"proposals": torch.tensor([1.0, 4.0]).double(), "chances": torch.tensor([12.0, 12.0]).double()}
    main, _ = effects(unit, present & False, unit >= 100, **counts)
    assert main[1] > main[0] + 0.02


def test_a_leader_is_valued_at_its_followers_response():
    unit, present = rollouts(4)
    passed = ((unit >= 100) | (unit < 40) & present[:, 0]) & ~(present[:, 0] & ~present[:, 2] & (unit % 2 == 0))
    affinity = torch.zeros(4, 4).double()
    affinity[:2, 2:] = 1
    clashes = screen_clashes(unit, passed.double(), present, affinity, torch.zeros(4, dtype=torch.bool))
    assert clashes[0].tolist() == [0, 2]
    main, pair = effects(unit, present, passed, clashes=clashes)
    assert main[0] < 0 < main[0] + pair[0]


def test_a_sweeping_edit_is_paired_with_its_likely_responses_before_any_evidence():
    unit, present = rollouts(5, times=1)
    affinity = torch.zeros(5, 5).double()
    affinity[:2, 2:] = torch.tensor([0.9, 0.1, 0.5]).double()
    sweeping = torch.tensor([False, True, False, False, False])
    clashes = screen_clashes(unit, (unit % 2).double(), present, affinity, sweeping)
    assert sorted(clashes.tolist()) == [[1, 2], [1, 4]]


def test_linear_effects_survive_uneven_rows():
    torch.manual_seed(0)
    row, ease = torch.randint(ROWS, (3000,)), torch.randn(ROWS).double() * 0.3
    taken = (torch.rand(3000) < torch.where(ease[row] > 0, 0.2, 0.8)).double()  # mostly tried on hard rows
    score = 0.4 + ease[row] + 0.1 * taken + 0.1 * torch.randn(3000)
    features = torch.stack([torch.ones(3000).double(), taken], dim=1)
    posterior = LinearPosterior(row, score, features, torch.tensor([0, 1]), torch.tensor([1.0, 0.1]).double())
    draws = posterior.draw(200, torch.Generator().manual_seed(0))
    assert draws[:, 1].mean() == pytest.approx(0.1, abs=0.015)
    assert 0.002 < draws[:, 1].std() < 0.01


def test_best_choice_equals_brute_force():
    rng, leader, follower = np.random.default_rng(0), [0, 1], [2, 3, 4]
    pairs = np.array(list(product(leader, follower)))
    surface = Surface(rng.normal(size=(50, 6)), pairs, 2 * rng.normal(size=(50, len(pairs))))
    allowed = np.array([c for c in product([False, True], repeat=6) if sum(c[:2]) < 2 and sum(c[2:5]) < 2])
    best = surface.best(np.zeros(6), [[leader], [follower], [leader, follower]])
    assert surface.values(best).diagonal() == pytest.approx(surface.values(allowed).max(1))


def test_calibration_removes_a_bias_and_leaves_a_fair_model_alone():
    rng = np.random.default_rng(0)
    labels = rng.integers(3, size=200)
    fair = 4 * np.eye(3)[labels] + rng.normal(size=(200, 3)) * 0.5
    biased = fair + np.array([5, 0, 0])
    assert ((biased + calibrate(biased, labels)).argmax(1) == labels).mean() > 0.95
    assert calibrate(fair, labels) is None
