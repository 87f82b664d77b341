"""The processes that `torchrun` has started, or else this one alone."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeVar

import torch
from torch import distributed

from stackelberg_core.models.local.loading import pick_device

T = TypeVar("T")


@dataclass(frozen=True)
class Team:
    """All hold the same replay and weights, and each does a share of the work. The first keeps the records."""

    device: torch.device
    rank: int = 0
    size: int = 1

    def share_of(self, count: int) -> int:
        return -(-count // self.size)

    def gathered(self, own: T) -> list[T]:
        everyone: list[Any] = [own] * self.size
        if self.size > 1:
            distributed.all_gather_object(everyone, own)
        return everyone


@contextmanager
def joined(device: str) -> Iterator[Team]:
    where = pick_device(device)
    if int(os.environ.get("WORLD_SIZE", "1")) == 1:
        yield Team(where)
        return
    if where.type == "cuda":
        torch.cuda.set_device(where := torch.device("cuda", int(os.environ["LOCAL_RANK"])))
    distributed.init_process_group(distributed.get_default_backend_for_device(where))
    try:
        yield Team(where, distributed.get_rank(), distributed.get_world_size())
    finally:
        distributed.destroy_process_group()
