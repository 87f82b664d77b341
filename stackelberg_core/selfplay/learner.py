"""Fits a network to the replay."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.parallel import DistributedDataParallel

from stackelberg_core.errors import UserError
from stackelberg_core.models.local.loading import pick_dtype
from stackelberg_core.selfplay.mcts import within
from stackelberg_core.selfplay.networks import Network
from stackelberg_core.selfplay.replay import Examples, Replay
from stackelberg_core.selfplay.team import Team

_WARM_UP = 0.02  # of all steps
_STEPS_A_DRAW = 25  # drawing costs a pass over the whole replay


@dataclass(frozen=True)
class LearnOptions:
    steps: int = within(100, 1, 10**7)  # in a round
    batch: int = within(256, 1, 2**20)  # over all processes
    rate: float = within(0.002, 1e-9, 1)  # the highest, from which a cosine falls to 0
    weight_decay: float = within(0.01, 0, 10)
    replay: int = within(100_000, 1, 10**8)
    priority: float = within(0.5, 0, 2)  # 0 draws evenly
    mixed_precision: bool = True  # bfloat16, where the hardware has it
    compile: bool = False
    gradient_checkpointing: bool = False


class Learner:
    def __init__(self, network: Network, options: LearnOptions, team: Team) -> None:
        self.network, self._options, self._team = network.to(team.device), options, team
        self.dtype = pick_dtype(team.device, "auto" if options.mixed_precision else "float32")
        self.replay = Replay(network.layout, options.replay, options.priority)
        network.trunk.recompute = options.gradient_checkpointing
        self._optimizer = torch.optim.AdamW(network.parameters(), weight_decay=options.weight_decay, fused=True)
        shared = DistributedDataParallel(network) if team.size > 1 else network
        self._loss: Callable[..., Any] = torch.compile(shared) if options.compile else shared

    def learn(
        self, span: tuple[float, float], augment: Callable[[Examples], Examples], rng: np.random.Generator
    ) -> float:
        """`span` is the share of all training that is done before and after. Returns the mean error."""
        team, size, errors = self._team, self._team.share_of(self._options.batch), []
        progress = np.linspace(*span, self._options.steps, endpoint=False)
        for shares in np.split(progress, range(_STEPS_A_DRAW, len(progress), _STEPS_A_DRAW)):
            # Every process draws the same rows, and takes its own part of them.
            rows, weights = self.replay.draw(len(shares) * size * team.size, 0.4 + 0.6 * shares[0], rng)
            drawn = (*augment(self.replay.examples.at(rows)), weights)
            own = [torch.from_numpy(part).chunk(team.size)[team.rank].to(team.device).split(size) for part in drawn]
            found = torch.cat([self._step(share, *batch) for share, *batch in zip(shares, *own, strict=True)])
            self.replay.errors[rows] = latest = np.concatenate(team.gathered(found.cpu().numpy()))
            errors.append(float((latest * weights).mean()))
            if not math.isfinite(errors[-1]):
                raise UserError("The loss is no longer a number. Lower learn.rate, and check the game's observations.")
        return float(np.mean(errors))

    def _step(self, progress: float, planes: Tensor, policy: Tensor, value: Tensor, weights: Tensor) -> Tensor:
        rate = self._options.rate * min(1, progress / _WARM_UP + 0.01) * (1 + math.cos(math.pi * progress)) / 2
        self._optimizer.param_groups[0]["lr"] = rate
        with torch.autocast(planes.device.type, torch.bfloat16, enabled=self.dtype == torch.bfloat16):
            loss, error = self._loss(planes, policy, value)
        (loss * weights).mean().backward()
        torch.nn.utils.clip_grad_norm_(self.network.parameters(), 1.0)
        self._optimizer.step()
        self._optimizer.zero_grad()
        return torch.as_tensor(error)

    def state(self) -> dict[str, dict[str, Tensor]]:
        moments = self._optimizer.state_dict()["state"]
        replay = self.replay.examples._asdict() | {"errors": self.replay.errors}
        return {
            "network": self.network.state_dict(),
            "optimizer": {f"{index}/{name}": value for index, own in moments.items() for name, value in own.items()},
            "replay": {name: torch.from_numpy(values) for name, values in replay.items()},
        }

    def restore(self, state: Mapping[str, Mapping[str, Tensor]]) -> None:
        self.network.load_state_dict(state["network"])
        moments: dict[int, dict[str, Tensor]] = {}
        for key, value in state["optimizer"].items():
            index, name = key.split("/")
            moments.setdefault(int(index), {})[name] = value
        self._optimizer.load_state_dict(self._optimizer.state_dict() | {"state": moments})
        self.replay.examples = Examples(*(state["replay"][name].numpy() for name in Examples._fields))
        self.replay.errors = state["replay"]["errors"].numpy()
