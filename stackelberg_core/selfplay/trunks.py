"""The bodies of the networks. Each turns planes into features, [batch, cells, width], after each of its steps."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Literal

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

from stackelberg_core.selfplay.mcts import within

Shape = tuple[int, int, int]  # planes, height, width
_HEAD_WIDTH = 16


@dataclass(frozen=True)
class NetworkOptions:
    kind: Literal["mlp", "resnet", "hrm", "trm"] = "mlp"
    width: int = within(256, 8, 8192)
    depth: int = within(3, 1, 256)  # layers, residual blocks, or a reasoner's inner recursions in one step
    steps: int = within(4, 1, 256)  # a reasoner's, in training
    ponder_cost: float = within(0.002, 0, 10)  # what a step costs the HRM, in loss
    tolerance: float = within(0.01, 0, 1)  # the TRM stops once no probability moves by more than this


class Trunk(nn.Module):
    recompute = False  # gradient checkpointing
    cells: int

    def steps(self, planes: Tensor) -> Iterator[Tensor]:
        """A reasoner's go on for as long as they are asked for."""
        raise NotImplementedError

    def _run(self, part: Callable[..., Any], *inputs: Tensor) -> Any:
        return checkpoint(part, *inputs, use_reentrant=False) if self.recompute and self.training else part(*inputs)


class MLP(Trunk):
    def __init__(self, shape: Shape, options: NetworkOptions) -> None:
        super().__init__()
        self.cells, width = 1, options.width
        self.first = nn.Linear(shape[0] * shape[1] * shape[2], width)
        self.layers = nn.ModuleList(nn.Sequential(nn.Linear(width, width), nn.ReLU()) for _ in range(options.depth - 1))

    def steps(self, planes: Tensor) -> Iterator[Tensor]:
        features = self.first(planes.flatten(1)).relu_()
        for layer in self.layers:
            features = features + self._run(layer, features)
        yield features[:, None]


class ResNet(Trunk):
    """No batch normalization, so that an answer never depends on its batch. Each block starts as the identity."""

    def __init__(self, shape: Shape, options: NetworkOptions) -> None:
        super().__init__()
        self.cells, width = shape[1] * shape[2], options.width
        self.first = _convolution(shape[0], width)
        self.blocks = nn.ModuleList()
        for _ in range(options.depth):
            nn.init.zeros_((last := _convolution(width, width)).weight)
            self.blocks.append(nn.Sequential(_convolution(width, width), nn.ReLU(), last))

    def steps(self, planes: Tensor) -> Iterator[Tensor]:
        features = self.first(planes).relu_()
        for block in self.blocks:
            features = (features + self._run(block, features)).relu_()
        yield _as_cells(features)


class HRM(Trunk):
    """After the Hierarchical Reasoning Model (Wang and others, 2025).

    In each step a fast gated recurrence passes messages between neighbours `depth` times, and then a slow attention
    block looks at the whole board and sets the fast one's next goal.
    """

    def __init__(self, shape: Shape, options: NetworkOptions) -> None:
        super().__init__()
        self.cells, width, self._depth = shape[1] * shape[2], options.width, options.depth
        self.first, self.goal = _convolution(shape[0], width), nn.Linear(width, width)
        self.neighbours, self.gates = _convolution(width, width, bias=False), nn.Linear(width, 2 * width)
        self.slow = Attention(self.cells, width)

    def steps(self, planes: Tensor) -> Iterator[Tensor]:
        given = self.first(planes).permute(0, 2, 3, 1)
        fast, slow = torch.zeros_like(given), torch.zeros_like(given).flatten(1, 2)
        while True:
            fast, slow = self._run(self._step, given, fast, slow)
            yield slow

    def _step(self, given: Tensor, fast: Tensor, slow: Tensor) -> tuple[Tensor, Tensor]:
        goal = given + self.goal(slow).view_as(given)
        for _ in range(self._depth):
            heard = self.neighbours(fast.permute(0, 3, 1, 2)).permute(0, 2, 3, 1)
            gate, proposal = self.gates((heard + goal).relu_()).chunk(2, -1)
            fast = torch.lerp(fast, proposal.tanh(), gate.sigmoid())
        return fast, self.slow(slow + fast.flatten(1, 2))


class TRM(Trunk):
    """After the Tiny Recursive Model (Jolicoeur-Martineau, 2025).

    In each step one block refines a latent state `depth` times, and then the answer from that state.
    """

    def __init__(self, shape: Shape, options: NetworkOptions) -> None:
        super().__init__()
        self.cells, self._depth = shape[1] * shape[2], options.depth
        self.first, self.block = nn.Linear(shape[0], options.width), Attention(self.cells, options.width)

    def steps(self, planes: Tensor) -> Iterator[Tensor]:
        given = self.first(_as_cells(planes))
        answer, latent = torch.zeros_like(given), torch.zeros_like(given)
        while True:
            answer, latent = self._run(self._step, given, answer, latent)
            yield answer

    def _step(self, given: Tensor, answer: Tensor, latent: Tensor) -> tuple[Tensor, Tensor]:
        for _ in range(self._depth):
            latent = self.block(given + answer + latent)
        return self.block(answer + latent), latent


class Attention(nn.Module):
    """A transformer block whose only sense of place is a learnt bias for each pair of cells.

    Every cell so runs the same rule, which carries over to boards that were never seen.
    """

    def __init__(self, cells: int, width: int) -> None:
        super().__init__()
        self._heads = max(1, width // _HEAD_WIDTH)
        inner = self._heads * _HEAD_WIDTH
        self.into, self.out = nn.Linear(width, 3 * inner), nn.Linear(inner, width)
        self.bias = nn.Parameter(0.1 * torch.randn(self._heads, cells, cells))
        self.mlp = nn.Sequential(nn.Linear(width, 2 * width), nn.ReLU(), nn.Linear(2 * width, width))

    def forward(self, cells: Tensor) -> Tensor:
        query, key, value = self.into(cells).unflatten(-1, (3, self._heads, -1)).permute(2, 0, 3, 1, 4)
        # Scaled up, the bias can become sharp within few steps of the optimizer.
        weights = (query @ key.mT * _HEAD_WIDTH**-0.5 + 10 * self.bias.to(query.dtype)).softmax(-1)
        cells = _normalized(cells + self.out((weights @ value).transpose(1, 2).flatten(2)))
        return _normalized(cells + self.mlp(cells))


TRUNKS: dict[str, Callable[[Shape, NetworkOptions], Trunk]] = {"mlp": MLP, "resnet": ResNet, "hrm": HRM, "trm": TRM}


def _convolution(planes: int, width: int, *, bias: bool = True) -> nn.Conv2d:
    return nn.Conv2d(planes, width, 3, padding=1, bias=bias).to(memory_format=torch.channels_last)


def _as_cells(planes: Tensor) -> Tensor:
    return planes.flatten(2).mT


def _normalized(features: Tensor) -> Tensor:
    return functional.layer_norm(features, features.shape[-1:])
