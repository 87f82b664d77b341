"""The tuned path: every uncached token of many requests goes through the model in one row, with no padding."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, replace
from itertools import groupby, islice
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch.nn.attention import SDPBackend, sdpa_kernel

from stackelberg_core.errors import UserError
from stackelberg_core.models.local import attention
from stackelberg_core.models.local.chat import Tokens
from stackelberg_core.models.local.fusion import fuse_layers
from stackelberg_core.models.local.jobs import Generation, Read, option_logits, pick_tokens, split_logits
from stackelberg_core.models.local.lower_layers import LowerLayers
from stackelberg_core.models.local.prefixes import Lease, PrefixCache, sort_key
from stackelberg_core.models.local.residual import Offsets, Residual

# cuDNN's kernel is left out: it plans anew for each shape, and shapes change at every step.
_KERNELS = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]


@dataclass(frozen=True)
class Sizes:
    step_tokens: int  # new tokens in one forward pass
    rows: int  # replies being written at once
    prefill_block: int  # queries that share one read of their keys
    decode_block: int
    keys_at_once: int  # slots copied for one call of the attention kernel
    guessed_tokens: int  # speculative tokens in one step, over all rows


CPU_SIZES = Sizes(step_tokens=512, rows=96, prefill_block=32, decode_block=3, keys_at_once=2048, guessed_tokens=128)
GPU_SIZES = Sizes(
    step_tokens=8192, rows=1024, prefill_block=128, decode_block=16, keys_at_once=2**18, guessed_tokens=512
)
_LONGEST_GUESS = 5
_Below = Callable[[torch.Tensor], AbstractContextManager[None]]  # what to do about the lower layers of these slots


class _Table(NamedTuple):
    slots: torch.Tensor  # of each position of each lease, [leases, longest]
    offsets: list[Offsets | None]  # of each lease


def pool_shape(model: Any) -> tuple[int, int, int] | None:
    """[layers, key heads, width] if packing gives this model's exact results, else None."""
    config = model.config.get_text_config()
    rope = (getattr(config, "rope_parameters", None) or {}).get("rope_type")
    if (
        config.is_encoder_decoder
        or not model._supports_attention_backend
        or set(getattr(config, "layer_types", None) or ()) - {"full_attention"}
        or rope in ("dynamic", "longrope")  # their angles depend on the longest request in the batch
    ):
        return None
    usual, probe = config._attn_implementation, attention.Probe()
    model.set_attn_implementation(attention.NAME)
    try:
        with torch.inference_mode():
            model(torch.zeros(1, 1, dtype=torch.long, device=model.device), use_cache=False, packed_step=probe)
    except attention.UnsupportedAttentionError:
        probe.shapes.clear()
    shapes = {shape for _, *stored in probe.shapes for shape in stored}
    if [layer for layer, _, _ in probe.shapes] == list(range(config.num_hidden_layers)) and len(shapes) == 1:
        heads, width = shapes.pop()
        return config.num_hidden_layers, heads, width
    model.set_attn_implementation(usual)
    return None


class PackedEngine:
    def __init__(self, model: Any, shape: tuple[int, int, int], cache_bytes: int, sizes: Sizes | None = None) -> None:
        self._model, self._device = model, model.device
        self.sizes = sizes or (GPU_SIZES if self._device.type == "cuda" else CPU_SIZES)
        layers, heads, width = shape
        slots = max(1, cache_bytes // (layers * 2 * heads * width * model.dtype.itemsize))
        self._pool = torch.zeros(layers, 2, heads, slots, width, dtype=model.dtype, device=self._device)
        self.computed_tokens = 0
        fuse_layers(model)
        self.residual = Residual(model)
        self._lower: LowerLayers | None = None
        self.forget()

    def forget(self) -> None:
        self._cache = PrefixCache(self._pool.shape[3], self._lower.count if self._lower else 0)

    def shrink(self) -> bool:
        old = self.sizes
        halves = {name: max(1, getattr(old, name) // 2) for name in ("step_tokens", "rows", "keys_at_once")}
        self.sizes = replace(old, **halves)
        return old.step_tokens > 1

    @torch.inference_mode()
    def read(self, reads: Sequence[Read]) -> list[NDArray[np.float32]]:
        order, parts = self.read_order(reads), []
        waiting = deque((reads[index].tokens, 0, reads[index].offsets) for index in order)
        with self._work(reads):
            while waiting:
                start = len(reads) - len(waiting)
                leases = self._admit(waiting, self.sizes.step_tokens, alone=True)
                batch = [reads[index] for index in order[start : start + len(leases)]]
                parts.append(option_logits(self._prefill(leases), batch))
                for lease in leases:
                    self._cache.release(lease.slots)
        return split_logits(parts, reads, order)

    def read_order(self, reads: Sequence[Read]) -> list[int]:
        return sorted(range(len(reads)), key=lambda index: sort_key(reads[index].tokens, reads[index].offsets))

    @torch.inference_mode()
    def generate(self, generations: Sequence[Generation]) -> None:
        prompts = {g: np.concatenate([g.prompt, np.array(g.tokens, np.int32)]) for g in generations if not g.done}
        queue = deque(sorted(prompts, key=lambda g: sort_key(prompts[g], g.offsets)))
        waiting = deque((prompts[g], g.max_tokens - len(g.tokens) - 1, g.offsets) for g in queue)
        active: dict[Generation, Lease] = {}
        with self._work(generations):
            while waiting or active:
                while leases := self._admit(waiting, self.sizes.rows - len(active), alone=not active):
                    admitted = {queue.popleft(): lease for lease in leases}
                    active |= admitted
                    self._advance({g: [g.prompt[-1]] for g in admitted}, self._prefill(leases), active)
                # Refilling only once a quarter of the rows has left keeps prefill steps large.
                self._decode(active, until=len(active) * 3 // 4 if waiting else 0)

    @contextmanager
    def _work(self, jobs: Sequence[Read | Generation]) -> Iterator[None]:
        if not self._lower and any(job.offsets for job in jobs):  # only those who steer pay for its memory
            self._lower = LowerLayers(self.residual, self._pool)
            self.forget()
        try:
            with sdpa_kernel(_KERNELS):
                yield
        except BaseException:
            self.forget()  # some leased slots were never computed
            raise

    def _admit(self, waiting: deque[tuple[Tokens, int, Offsets | None]], most: int, *, alone: bool) -> list[Lease]:
        """Lease the next sequences, up to about one step's worth of new tokens."""
        leases: list[Lease] = []
        new_tokens = 0
        while waiting and len(leases) < most and new_tokens < self.sizes.step_tokens:
            tokens, spare, offsets = waiting[0]
            if lease := self._cache.lease(tokens, spare, offsets):
                waiting.popleft()
                leases.append(lease)
                new_tokens += len(tokens) - lease.known
            elif leases or not alone:
                break
            else:
                raise UserError(
                    f"A request of {len(tokens) + spare:,} tokens does not fit the model's cache of "
                    f"{self._cache.size:,}. Raise the model's cache_gb, or shorten the input."
                )
        return leases

    def _prefill(self, leases: list[Lease]) -> torch.Tensor:
        """Compute each lease's new tokens. Returns the logits after each, [leases, vocabulary]."""
        logits: list[torch.Tensor] = []
        for has_twins, alike in groupby(leases, lambda lease: lease.twin is not None):
            run, lower = list(alike), self._lower
            if has_twins and lower and lower.usable:
                for lease in run:
                    lower.borrow(lease)
                logits += self._compute(run, lower.skipping)
            else:
                logits += self._compute(run, lower.keeping if lower else None)
        return torch.cat(logits) if len(logits) > 1 else logits[0]

    def _compute(self, leases: list[Lease], below: _Below | None) -> list[torch.Tensor]:
        table = self._table(leases)
        counts = [len(lease.tokens) - lease.known for lease in leases]
        tokens = np.concatenate([lease.tokens[lease.known :] for lease in leases])
        rows = np.arange(len(leases)).repeat(counts)
        positions = np.concatenate([np.arange(lease.known, len(lease.tokens)) for lease in leases])
        last = np.diff(rows, append=-1) != 0
        steps = max(1, round(len(tokens) / self.sizes.step_tokens))
        parts = np.array_split(np.stack([tokens, rows, positions, last]), steps, axis=1)
        return [self._forward(table, part, self.sizes.prefill_block, below) for part in parts]

    def _decode(self, active: dict[Generation, Lease], until: int) -> None:
        """Write at least one token a step for every active row, until only `until` rows are left."""
        if not active:
            return
        table, row_of = self._table(list(active.values())), {g: row for row, g in enumerate(active)}
        while len(active) > until:
            # A small batch leaves the processor idle, so guesses at the next tokens ride along almost free.
            most = min(_LONGEST_GUESS, self.sizes.guessed_tokens // len(active))
            runs = {g: [g.tokens[-1], *g.guess(most)] for g in active}
            steps = [
                (token, row_of[g], position, 1)
                for g, run in runs.items()
                for position, token in enumerate(run, len(g.prompt) + len(g.tokens) - 1)
            ]
            block = round(self.sizes.decode_block * len(steps) / len(runs))
            self._advance(runs, self._forward(table, np.array(steps).T, block), active)

    def _advance(
        self, runs: dict[Generation, list[int]], logits: torch.Tensor, active: dict[Generation, Lease]
    ) -> None:
        """`logits` follow each token of each run. Guesses count for as long as the model picks them too."""
        picks = iter(pick_tokens(logits, [generation for generation, run in runs.items() for _ in run]))
        for generation, run in runs.items():
            for token, guess in zip(list(islice(picks, len(run))), [*run[1:], None], strict=True):
                generation.add(token)
                if generation.done or token != guess:
                    break
            if generation.done:
                self._cache.release(active.pop(generation).slots)

    def _table(self, leases: list[Lease]) -> _Table:
        table = np.zeros((len(leases), max(len(lease.slots) for lease in leases)), dtype=np.int32)
        for row, lease in zip(table, leases, strict=True):
            row[: len(lease.slots)] = lease.slots
        return _Table(torch.from_numpy(table).to(self._device), [lease.offsets for lease in leases])

    def _forward(self, table: _Table, work: NDArray[np.int64], block: int, below: _Below | None = None) -> torch.Tensor:
        """work: [4, tokens] of each token's id, its row of the table, its position, and whether it is wanted.

        Returns the logits after the wanted ones.
        """
        self.computed_tokens += work.shape[1]
        ids, row, position = torch.from_numpy(work[:3]).contiguous().to(self._device)
        keep, reach = torch.from_numpy(work[3].nonzero()[0]).to(self._device), int(work[2].max()) + 1
        future = torch.arange(reach, device=self._device) > position[:, None]
        visible = table.slots[row, :reach].masked_fill_(future, -1)
        written = table.slots[row, position].long()
        step = attention.Step(self._pool, written, visible, block, self.sizes.keys_at_once)
        with (
            below(written) if below else nullcontext(),
            self.residual.ending_with(keep) if len(keep) < len(ids) else nullcontext(),
            self.residual.passing(table.offsets, row, (0, keep)),
        ):
            output = self._model(
                ids[None], position_ids=position[None], use_cache=False, logits_to_keep=keep, packed_step=step
            )
        logits: torch.Tensor = output.logits[0]
        return logits
