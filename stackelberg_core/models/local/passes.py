"""One forward pass over tokens that lie anywhere in the pool."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from itertools import accumulate
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from stackelberg_core.models.local.attention import Step, Steps
from stackelberg_core.models.local.prefixes import Lease
from stackelberg_core.models.local.residual import Residual

Below = Callable[[torch.Tensor], AbstractContextManager[None]]  # what to do about the lower layers of these slots


class Table:
    """The slot at each position of each lease."""

    def __init__(self, leases: Sequence[Lease], device: torch.device) -> None:
        slots = np.zeros((len(leases), max(len(lease.slots) for lease in leases)), dtype=np.int32)
        for row, lease in zip(slots, leases, strict=True):
            row[: len(lease.slots)] = lease.slots
        self.slots, self.offsets = torch.from_numpy(slots).to(device), [lease.offsets for lease in leases]


class Piece:
    """Tokens whose attention is computed in blocks of one size.

    work: [4, tokens] of each token's id, its row of the table, its position, and whether its logits are wanted.
    """

    def __init__(self, pool: torch.Tensor, table: Table, work: NDArray[np.int64], block: int, keys: int) -> None:
        self.ids, self.row, self.position = torch.from_numpy(work[:3]).contiguous().to(pool.device)
        self.wanted, self.offsets, reach = work[3], table.offsets, int(work[2].max()) + 1
        future = torch.arange(reach, device=pool.device) > self.position[:, None]
        self.written = table.slots[self.row, self.position].long()
        self.step = Step(pool, self.written, table.slots[self.row, :reach].masked_fill_(future, -1), block, keys)


def run_pass(
    model: Any, residual: Residual, pieces: Sequence[Piece], below: Below | None, *, logits: bool = True
) -> torch.Tensor:
    """Returns the logits after the wanted tokens."""
    ids, position, written = (torch.cat([getattr(p, name) for p in pieces]) for name in ("ids", "position", "written"))
    starts = accumulate((len(piece.offsets) for piece in pieces), initial=0)
    row = torch.cat([piece.row + start for piece, start in zip(pieces, starts, strict=False)])
    keep = torch.from_numpy((np.concatenate([p.wanted for p in pieces]) * logits).nonzero()[0]).to(ids.device)
    step = Steps([piece.step for piece in pieces]) if len(pieces) > 1 else pieces[0].step
    with (
        below(written) if below else nullcontext(),
        residual.ending_with(keep) if len(keep) < len(ids) else nullcontext(),
        residual.passing([offsets for piece in pieces for offsets in piece.offsets], row, (0, keep)),
    ):
        output = model(ids[None], position_ids=position[None], use_cache=False, logits_to_keep=keep, packed_step=step)
    found: torch.Tensor = output.logits[0]
    return found
