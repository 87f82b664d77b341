"""Attention for tokens of many requests packed into one row, over one shared pool of keys and values.

Neighbouring queries form a block. A block reads each slot that any of its queries can see once, and a mask
gives each query its own share. A prefix shared by the block is thus read once, not once a request.
"""

from dataclasses import dataclass, field
from typing import Any

import torch
from torch.nn import functional
from transformers import AttentionInterface

NAME = "stackelberg_packed"

# Options that change the arithmetic of attention. A model that passes one takes the plain path.
_UNSUPPORTED = ("sliding_window", "softcap", "s_aux", "position_bias")
_ALIGNMENT = 16  # CUDA's memory-efficient kernel copies a mask whose width is not a multiple of this


class UnsupportedAttentionError(Exception):
    pass


@dataclass
class Probe:
    """Stands in for a `Step`, to learn what each layer stores: [heads, width] of keys and of values."""

    shapes: list[tuple[int, torch.Size, torch.Size]] = field(default_factory=list)

    def attend(self, layer: int, query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, _: Any) -> torch.Tensor:
        self.shapes.append((layer, key.shape[1:], value.shape[1:]))
        return torch.zeros_like(query)


class Step:
    """One forward pass.

    pool: [layers, 2, key heads, slots, width]. written: [tokens], the slot of each new token.
    visible: [tokens, positions], the slot at each position of a token's past and itself, then -1.
    """

    def __init__(
        self, pool: torch.Tensor, written: torch.Tensor, visible: torch.Tensor, block: int, keys_at_once: int
    ) -> None:
        self._pool, self._written, self.tokens = pool, written, len(written)
        self._block = block = min(block, len(visible))
        # Repeating the last query fills the last block and adds no keys.
        padded = torch.cat([visible, visible[-1:].expand(-len(visible) % block, -1)])
        keys, sees, counts = _merge_keys(padded.unflatten(0, (-1, block)))
        together = max(1, keys_at_once // max(counts))
        _, _, heads, slots, _ = pool.shape
        planes = torch.arange(2 * heads, device=pool.device).view(2, 1, heads, 1) * slots
        self._groups: list[tuple[slice, torch.Tensor]] = []
        self._masks: list[torch.Tensor] = []
        for start in range(0, len(counts), together):
            blocks, width = slice(start, start + together), _align(max(counts[start : start + together]))
            self._groups.append((blocks, planes + keys[blocks, None, :width]))
            self._masks.append(sees[blocks, None, :, :width])

    def attend(
        self, layer: int, query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, scale: float | None
    ) -> torch.Tensor:
        """query: [tokens, heads, width]; key and value: [tokens, key heads, width]."""
        stored, (tokens, heads, width) = self._pool[layer], query.shape
        stored[0].index_copy_(1, self._written, key.transpose(0, 1).to(stored.dtype))
        stored[1].index_copy_(1, self._written, value.transpose(0, 1).to(stored.dtype))
        sharing = heads // key.shape[1]
        if self._masks[0].dtype == torch.bool:
            zero = stored.new_zeros(())
            self._masks = [torch.where(m, zero, -torch.inf).repeat_interleave(sharing, dim=2) for m in self._masks]
        # Heads that share keys become extra queries, which every attention kernel supports.
        padded = functional.pad(query, (0, 0, 0, 0, 0, -tokens % self._block)).to(stored.dtype)
        queries = padded.view(-1, self._block, key.shape[1], sharing, width).transpose(1, 2).flatten(2, 3)
        outputs = []
        for (blocks, rows), mask in zip(self._groups, self._masks, strict=True):
            keys, values = functional.embedding(rows, stored.view(-1, width))
            outputs.append(_attend(queries[blocks], keys, values, mask, width**-0.5 if scale is None else scale))
        output = torch.cat(outputs) if len(outputs) > 1 else outputs[0]
        by_token = torch.unflatten(output, 2, (self._block, sharing)).transpose(1, 2)
        return by_token.reshape(-1, heads, width)[:tokens].to(query.dtype)


@dataclass
class Steps:
    """Several in one forward pass, each on its own run of tokens."""

    steps: list[Step]

    def attend(
        self, layer: int, query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, scale: float | None
    ) -> torch.Tensor:
        runs = (states.split([step.tokens for step in self.steps]) for states in (query, key, value))
        return torch.cat([step.attend(layer, q, k, v, scale) for step, q, k, v in zip(self.steps, *runs, strict=True)])


def _attend(
    queries: torch.Tensor, keys: torch.Tensor, values: torch.Tensor, mask: torch.Tensor, scale: float
) -> torch.Tensor:
    if queries.is_cpu and queries.dtype == torch.bfloat16:
        # The fused CPU kernel multiplies at float32's speed; plain products are over twice as fast.
        return ((queries * scale) @ keys.mT).add_(mask).softmax(-1) @ values
    return functional.scaled_dot_product_attention(queries, keys, values, mask, scale=scale)


def _merge_keys(visible: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor, list[int]]:
    """From [blocks, queries, positions] of slots: slots [blocks, keys], mask [blocks, queries, keys], key counts."""
    blocks, queries, _ = visible.shape
    seen = visible >= 0
    new = seen.clone()
    new[:, 1:] &= visible[:, 1:] != visible[:, :-1]
    number = new.flatten(1).cumsum(1).view_as(visible)
    counts = number[:, -1, -1].tolist()
    # A slot that the previous query saw at the same position keeps its column. Column 0 collects the unseen.
    column = (number * new).cummax(1).values * seen
    width = 1 + _align(max(counts))
    keys = column.new_zeros(blocks, width).scatter_(1, column.flatten(1), visible.flatten(1).long())
    sees = seen.new_zeros(blocks, queries, width).scatter_(2, column, True)
    return keys[:, 1:], sees[:, :, 1:], counts


def _align(count: int) -> int:
    return count + -count % _ALIGNMENT


def _attention(
    module: Any,
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    _mask: None,
    scaling: float | None = None,
    packed_step: Step | Steps | Probe | None = None,
    **options: Any,
) -> tuple[torch.Tensor, None]:
    if packed_step is None or any(options.get(name) is not None for name in _UNSUPPORTED):
        raise UnsupportedAttentionError
    query, key, value = (states[0].transpose(0, 1) for states in (query, key, value))
    return packed_step.attend(module.layer_idx, query, key, value, scaling)[None], None


AttentionInterface.register(NAME, _attention)
