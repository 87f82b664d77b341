from dataclasses import replace

import numpy as np
import pytest
import torch

from stackelberg_core.selfplay.networks import Layout, Network
from stackelberg_core.selfplay.replay import Examples, Replay
from stackelberg_core.selfplay.trunks import NetworkOptions

GAME, PUZZLE = Layout((2, 3, 3), 1, 9, 1), Layout((2, 3, 3), 9, 4, 0)
KINDS = ["mlp", "resnet", "hrm", "trm"]


def make(kind, layout=GAME, **options):
    torch.manual_seed(0)
    network = Network(layout, NetworkOptions(kind, width=16, depth=2, **options))
    policy = torch.eye(layout.classes)[torch.randint(layout.classes, (8, layout.slots))]
    return network, (torch.randn(8, *layout.shape), policy, torch.rand(8, layout.values) - 0.5)


@pytest.mark.parametrize("layout", [GAME, PUZZLE])
@pytest.mark.parametrize("kind", KINDS)
def test_each_network_learns_a_batch_of_either_kind(kind, layout):
    network, batch = make(kind, layout, steps=2)
    optimizer, before = torch.optim.Adam(network.parameters(), 0.01), network(*batch)[1].mean()
    for _ in range(50):
        optimizer.zero_grad()
        network(*batch)[0].mean().backward()
        optimizer.step()
    assert network(*batch)[1].mean() < before / 4
    assert all(weights.grad is not None for weights in network.parameters())  # or several processes would hang


def test_the_loss_is_cross_entropy_plus_squared_error():
    network, (planes, policy, value) = make("resnet")
    thought = network.think(planes)
    entropy = torch.nn.functional.cross_entropy(thought.logits[:, 0], policy[:, 0], reduction="none")
    torch.testing.assert_close(network(planes, policy, value)[0], entropy + (thought.value - value)[:, 0] ** 2)


@pytest.mark.parametrize("kind", KINDS)
def test_gradient_checkpointing_changes_no_gradient(kind):
    gradients = []
    for recompute in (False, True):
        network, batch = make(kind)
        network.trunk.recompute = recompute
        gradients.append(torch.autograd.grad(network(*batch)[0].mean(), list(network.parameters())))
    torch.testing.assert_close(*gradients)


def test_the_trm_stops_each_input_once_its_answer_has_settled():
    network, (planes, *_) = make("trm", PUZZLE, steps=12, tolerance=0.03)
    thoughts, last = network.reason(planes)
    moved = torch.stack([thought.logits.softmax(-1) for thought in thoughts]).diff(dim=0).abs().amax((2, 3))
    assert last.tolist() == ((moved <= 0.03).int().argmax(0) + 1).tolist()
    assert len(set(last.tolist())) > 1
    alone = torch.cat([network.think(one[None]).logits for one in planes])
    torch.testing.assert_close(network.think(planes).logits, alone, atol=1e-4, rtol=0)


def test_a_higher_ponder_cost_teaches_the_hrm_to_halt_sooner():
    def mean_steps(cost):
        network, (planes, *_) = make("hrm", PUZZLE, steps=4)
        network.options = replace(network.options, ponder_cost=cost)
        optimizer, losses = (
            torch.optim.Adam(network.halting.parameters(), 0.03),
            torch.tensor([[1.0], [0.5], [0.3], [0.25]]),
        )
        for _ in range(60):
            optimizer.zero_grad()
            halts = torch.stack([thought.halt for thought in network.thoughts(planes)])
            network._cost_of_halting(halts, losses.expand_as(halts)).mean().backward()
            optimizer.step()
        return network.reason(planes)[1].float().mean() + 1

    assert mean_steps(1.0) == 1 < mean_steps(0.3) < mean_steps(0.0)


def test_replay_keeps_the_latest_and_draws_by_error():
    replay = Replay(Layout((1, 1, 1), 1, 1, 1), capacity=4, priority=1.0)
    for start in (0, 3):
        numbers = np.arange(start, start + 3, dtype=np.float32)
        replay.add(Examples(numbers.reshape(3, 1, 1, 1), numbers.reshape(3, 1, 1), numbers.reshape(3, 1)))
    assert replay.examples.value.ravel().tolist() == [2, 3, 4, 5]
    replay.errors[:] = [1, 1, 1, 7]
    rows, weights = replay.draw(20_000, 1.0, np.random.default_rng(0))
    assert (rows == 3).mean() == pytest.approx(0.7, abs=0.02)
    assert np.bincount(rows, weights) / 20_000 == pytest.approx([0.25] * 4, abs=0.02)
