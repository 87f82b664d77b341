"""A trunk with policy and value heads, its rule for stopping, and its loss."""

from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from stackelberg_core.selfplay.trunks import TRUNKS, NetworkOptions, Shape

_PLANES_IN_A_HEAD = 8


class Layout(NamedTuple):
    """A game has one slot, whose classes are its actions. A puzzle has a slot for each cell, and no value."""

    shape: Shape
    slots: int
    classes: int
    values: int


class Thought(NamedTuple):
    logits: Tensor  # [batch, slots, classes]
    value: Tensor  # [batch, values]
    features: Tensor  # [batch, cells, width]
    halt: Tensor | None = None  # [batch]: the HRM's logit of stopping here, if it has not yet


class Network(nn.Module):
    def __init__(self, layout: Layout, options: NetworkOptions) -> None:
        super().__init__()
        self.layout, self.options = layout, options
        self.trunk = TRUNKS[options.kind](layout.shape, options)
        self.steps = options.steps if options.kind in ("hrm", "trm") else 1
        width, cells, outputs = options.width, self.trunk.cells, layout.slots * layout.classes + layout.values
        if cells == layout.slots:
            self.head = nn.Sequential(nn.Linear(width, outputs // cells), nn.Flatten())
        elif cells == 1:
            self.head = nn.Sequential(nn.Flatten(), nn.Linear(width, outputs))
        else:
            narrow = nn.Linear(width, _PLANES_IN_A_HEAD), nn.ReLU(), nn.Flatten()
            self.head = nn.Sequential(
                *narrow, nn.Linear(cells * _PLANES_IN_A_HEAD, 2 * width), nn.ReLU(), nn.Linear(2 * width, outputs)
            )
        self.halting = None
        if options.kind == "hrm":
            self.halting = nn.Sequential(nn.Linear(width, width), nn.ReLU(), nn.Linear(width, 1))

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    def thoughts(self, planes: Tensor, steps: int | None = None) -> Iterator[Thought]:
        layout = self.layout
        for features in islice(self.trunk.steps(planes), steps or self.steps):
            logits, value = self.head(features).split([layout.slots * layout.classes, layout.values], 1)
            # The least ready cell decides. Halting watches the reasoning, and does not bend it.
            halt = self.halting(features.detach())[..., 0].amin(1) if self.halting else None
            yield Thought(logits.unflatten(1, (layout.slots, -1)), value.tanh(), features, halt)

    @torch.inference_mode()
    def reason(self, planes: Tensor, steps: int | None = None) -> tuple[list[Thought], Tensor]:
        """The steps until every input has stopped, and the index of the one at which each did."""
        thoughts: list[Thought] = []
        last, going_on = (
            planes.new_zeros(len(planes), dtype=torch.long),
            planes.new_ones(len(planes), dtype=torch.float),
        )
        for thought in self.thoughts(planes, steps):
            last[going_on >= 0.5] = len(thoughts)
            if thought.halt is not None:
                going_on *= (-thought.halt.float()).sigmoid()
            elif thoughts:
                moved = thought.logits.float().softmax(-1) - thoughts[-1].logits.float().softmax(-1)
                moved = torch.cat([moved.flatten(1), thought.value - thoughts[-1].value], 1)
                going_on *= moved.abs().amax(1) > self.options.tolerance
            thoughts.append(thought)
            if (going_on < 0.5).all():
                break
        return thoughts, last

    @torch.inference_mode()
    def think(self, planes: Tensor, steps: int | None = None) -> Thought:
        """The thought at which each input stops. `steps` is the most, and by default that of training."""
        if (steps or self.steps) == 1:
            return next(self.thoughts(planes))
        thoughts, last = self.reason(planes, steps)
        rows = torch.arange(len(last), device=last.device)
        return Thought(*(torch.stack([thought[part] for thought in thoughts])[last, rows] for part in range(3)))  # type: ignore[misc]

    def forward(self, planes: Tensor, policy: Tensor, value: Tensor) -> tuple[Tensor, Tensor]:
        """Each example's loss, and the part of its last step's that could still be learnt.

        The loss is AlphaZero's (cross-entropy plus squared error), averaged over the steps: deep supervision.
        """
        thoughts = list(self.thoughts(planes))
        logits, values = torch.stack([t.logits for t in thoughts]).float(), torch.stack([t.value for t in thoughts])
        losses = -(policy * logits.log_softmax(-1)).sum(-1).mean(-1) + (values.float() - value).square().sum(-1)
        loss = losses.mean(0)
        if halts := [thought.halt for thought in thoughts if thought.halt is not None]:
            loss = loss + self._cost_of_halting(torch.stack(halts).float(), losses.detach())
        return loss, (losses[-1] + torch.special.xlogy(policy, policy).sum(-1).mean(-1)).detach()

    def _cost_of_halting(self, halts: Tensor, losses: Tensor) -> Tensor:
        """Stopping is right where no later step lowers the loss by more than it costs to get there."""
        costs = losses + self.options.ponder_cost * torch.arange(len(losses), device=losses.device)[:, None]
        should_stop = costs <= costs.flip(0).cummin(0).values.flip(0)
        return 0.1 * functional.binary_cross_entropy_with_logits(halts, should_stop.float(), reduction="none").mean(0)
