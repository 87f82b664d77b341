"""Remembers which slot holds the keys and values of which token, so that a shared prefix is computed once.

This is a prefix tree stored flat: among sorted sequences, the longest shared prefix is with a neighbour.
"""

from bisect import bisect_left
from collections import OrderedDict
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from stackelberg_core.models.local.chat import Tokens
from stackelberg_core.models.local.residual import Offsets

Slots = NDArray[np.int64]
_STEERING_BYTES = 16


class Lease(NamedTuple):
    tokens: Tokens
    slots: Slots  # one per token, then the spare ones
    known: int  # how many leading tokens need no computing
    offsets: Offsets | None
    twin: Slots | None  # of the same tokens under another steering, whose lower layers are the same


def sort_key(tokens: Tokens, offsets: Offsets | None = None) -> bytes:
    """Steering comes first, since it changes the keys and values of every token."""
    return (offsets.key if offsets else bytes(_STEERING_BYTES)) + tokens.astype(">i4").tobytes()


class PrefixCache:
    """Hands out `size` slots, and forgets the least recently used sequences when they run out.

    Sequences are twins if only their steering differs, and neither's touches the first `shared_layers` blocks.
    """

    def __init__(self, size: int, shared_layers: int = 0) -> None:
        self.size, self._shared_layers = size, shared_layers
        self._latest: dict[bytes, bytes] = {}  # the key of a twin, by its tokens
        self._holders = np.zeros(size, dtype=np.int32)
        self._leases = np.zeros(size, dtype=np.int32)  # those of a slot's holders that are not just memory
        self._unleased = size
        self._free = list(range(size - 1, -1, -1))
        self._sorted: list[bytes] = []
        self._recent: OrderedDict[bytes, Slots] = OrderedDict()

    def lease(self, tokens: Tokens, spare: int = 0, offsets: Offsets | None = None) -> Lease | None:
        """Slots for `tokens` and `spare` more, or None until other leases are released.

        The caller must compute leases in the order given, since a later one may rely on an earlier one.
        """
        key = sort_key(tokens, offsets)
        # The last token is always computed, because its logits are wanted.
        shared = self._longest_prefix(key)[: len(tokens) - 1]
        needed = len(tokens) + spare - len(shared)
        if (taken := needed + np.count_nonzero(self._leases[shared] == 0)) > self._unleased:
            return None
        self._holders[shared] += 1
        may_have_twins = self._shared_layers and (not offsets or min(offsets.layers) >= self._shared_layers - 1)
        twin = self._recent.get(self._latest.get(key[_STEERING_BYTES:], b"")) if may_have_twins and offsets else None
        while len(self._free) < needed:
            oldest, held = self._recent.popitem(last=False)
            del self._sorted[bisect_left(self._sorted, oldest)]
            if self._latest.get(oldest[_STEERING_BYTES:]) == oldest:
                del self._latest[oldest[_STEERING_BYTES:]]
            self._let_go(held)
        own = np.array(self._free[: -needed - 1 : -1])
        del self._free[-needed:]
        self._holders[own] = 1
        slots = np.concatenate([shared, own])
        self._leases[slots] += 1
        self._unleased -= int(taken)
        if key not in self._recent:
            self._recent[key] = slots[: len(tokens)]
            self._holders[slots[: len(tokens)]] += 1
            self._sorted.insert(bisect_left(self._sorted, key), key)
        if may_have_twins:
            self._latest[key[_STEERING_BYTES:]] = key
        return Lease(tokens, slots, len(shared), offsets, twin)

    def release(self, slots: Slots) -> None:
        self._leases[slots] -= 1
        self._unleased += int(np.count_nonzero(self._leases[slots] == 0))
        self._let_go(slots)

    def _let_go(self, slots: Slots) -> None:
        left = self._holders[slots] - 1
        self._holders[slots] = left
        self._free += slots[left == 0][::-1].tolist()

    def _longest_prefix(self, key: bytes) -> Slots:
        at = bisect_left(self._sorted, key)
        neighbours = [(_common_tokens(key, other), other) for other in self._sorted[max(at - 1, 0) : at + 1]]
        if not neighbours:
            return np.empty(0, dtype=np.int64)
        length, other = max(neighbours)
        self._recent.move_to_end(other)
        return self._recent[other][:length]


def _common_tokens(first: bytes, second: bytes) -> int:
    length = min(len(first), len(second)) // 4
    differ = np.frombuffer(first, np.int32, length) != np.frombuffer(second, np.int32, length)
    at = int(differ.argmax())
    return max(0, (at if differ[at] else length) - _STEERING_BYTES // 4)
