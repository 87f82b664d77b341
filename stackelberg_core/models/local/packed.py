"""The tuned path: every uncached token of many requests goes through the model in one row, with no padding."""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import groupby, islice
from typing import Any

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
from stackelberg_core.models.local.passes import Piece, Table, run_pass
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
                parts.append(option_logits(self._prefill(leases, {}), batch))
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
                    logits = self._prefill(leases, active)
                    active |= admitted
                    self._advance({g: [g.prompt[-1]] for g in admitted}, logits, active)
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

    def _prefill(self, leases: list[Lease], active: dict[Generation, Lease]) -> torch.Tensor:
        """Compute each lease's new tokens. Returns the logits after each, [leases, vocabulary].

        Active rows write a token in each pass too, which spares them a reading of all the weights.
        """
        logits: list[torch.Tensor] = []
        for has_twins, alike in groupby(leases, lambda lease: lease.twin is not None):
            run, lender = list(alike), self._lower if has_twins and self._lower and self._lower.usable else None
            if lender:
                for lease in run:
                    lender.borrow(lease)
            below = lender.skipping if lender else self._lower.keeping if self._lower else None
            for piece in self._prompt_pieces(run):
                runs = {g: g.tokens[-1:] for g in active}
                riders = [self._reply_piece(runs, Table(list(active.values()), self._device), runs)] if runs else []
                if lender and riders:
                    run_pass(self._model, self.residual, riders, lender.alone, logits=False)
                found = run_pass(self._model, self.residual, [piece, *riders], below)
                logits.append(found[: len(found) - len(runs)])
                self._advance(runs, found[len(found) - len(runs) :], active)
        return torch.cat(logits) if len(logits) > 1 else logits[0]

    def _decode(self, active: dict[Generation, Lease], until: int) -> None:
        """Write at least one token a step for every active row, until only `until` rows are left."""
        if not active:
            return
        table, rows = Table(list(active.values()), self._device), list(active)
        while len(active) > until:
            # A small batch leaves the processor idle, so guesses at the next tokens ride along almost free.
            most = min(_LONGEST_GUESS, self.sizes.guessed_tokens // len(active))
            runs = {g: [g.tokens[-1], *g.guess(most)] for g in active}
            logits = run_pass(self._model, self.residual, [self._reply_piece(runs, table, rows)], None)
            self._advance(runs, logits, active)

    def _prompt_pieces(self, leases: list[Lease]) -> Iterator[Piece]:
        table = Table(leases, self._device)
        counts = [len(lease.tokens) - lease.known for lease in leases]
        tokens = np.concatenate([lease.tokens[lease.known :] for lease in leases])
        rows = np.arange(len(leases)).repeat(counts)
        positions = np.concatenate([np.arange(lease.known, len(lease.tokens)) for lease in leases])
        last = np.diff(rows, append=-1) != 0
        steps = max(1, round(len(tokens) / self.sizes.step_tokens))
        for work in np.array_split(np.stack([tokens, rows, positions, last]), steps, axis=1):
            yield self._piece(table, work, self.sizes.prefill_block)

    def _reply_piece(self, runs: dict[Generation, list[int]], table: Table, rows: Iterable[Generation]) -> Piece:
        """`rows` are those of the table."""
        steps = [
            (token, row, position, 1)
            for row, g in enumerate(rows)
            for position, token in enumerate(runs.get(g, ()), len(g.prompt) + len(g.tokens) - 1)
        ]
        return self._piece(table, np.array(steps).T, round(self.sizes.decode_block * len(steps) / len(runs)))

    def _piece(self, table: Table, work: NDArray[np.int64], block: int) -> Piece:
        self.computed_tokens += work.shape[1]
        return Piece(self._pool, table, work, block, self.sizes.keys_at_once)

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
