"""Steering changes nothing below its first layer, so one prompt under many steerings runs those layers once."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import torch

from stackelberg_core.models.local.prefixes import Lease
from stackelberg_core.models.local.residual import Residual, running_instead


class LowerLayers:
    """Keeps each slot's state as it leaves the first `count` blocks. pool: [layers, 2, key heads, slots, width]."""

    def __init__(self, residual: Residual, pool: torch.Tensor) -> None:
        layers, width = residual.shape
        self.count = layers // 3 + 1  # steering is added after the block at which the middle third starts
        self._blocks, self._pool = residual.blocks[: self.count], pool[: self.count]
        self._upper = residual.blocks[self.count :]
        self._states = pool.new_zeros(pool.shape[3], width)
        self.usable = True

    def borrow(self, lease: Lease) -> None:
        assert lease.twin is not None
        new = slice(lease.known, len(lease.tokens))
        own, twin = (torch.from_numpy(slots[new]).to(self._pool.device) for slots in (lease.slots, lease.twin))
        self._pool.index_copy_(3, own, self._pool.index_select(3, twin))
        self._states[own] = self._states[twin]

    @contextmanager
    def keeping(self, slots: torch.Tensor) -> Iterator[None]:
        def keep(_block: Any, _inputs: Any, output: Any) -> None:
            # A block that hands anything else to the next one cannot be skipped.
            self.usable = isinstance(output, torch.Tensor) and output.dtype == self._states.dtype
            if self.usable:
                self._states[slots] = output[0]

        with self._blocks[-1].register_forward_hook(keep):
            yield

    @contextmanager
    def alone(self, slots: torch.Tensor) -> Iterator[None]:
        with self.keeping(slots), running_instead(self._upper, lambda states, *_, **__: states):
            yield

    def skipping(self, slots: torch.Tensor) -> AbstractContextManager[None]:
        states = self._states[slots][None]
        return running_instead(self._blocks, lambda *_, **__: states)
