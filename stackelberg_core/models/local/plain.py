"""The path for architectures that cannot be packed: transformers' own `generate`, on padded batches."""

from collections.abc import Callable, Iterator, Sequence
from itertools import groupby
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch.nn.utils.rnn import pad_sequence
from transformers import GenerationConfig, LogitsProcessorList, StoppingCriteriaList

from stackelberg_core.models.local.jobs import Generation, Read, option_logits, pick_tokens, split_logits
from stackelberg_core.models.local.residual import Residual


class PlainEngine:
    def __init__(self, model: Any) -> None:
        self._model, self.residual = model, Residual(model)
        self._batch_tokens = 65536 if model.device.type == "cuda" else 4096
        self._start = model.generation_config.decoder_start_token_id
        # A checkpoint's own penalties and sampling settings would make the two paths differ.
        model.generation_config = GenerationConfig(pad_token_id=0, decoder_start_token_id=self._start)

    def forget(self) -> None:
        """Nothing outlives a batch here."""

    def shrink(self) -> bool:
        self._batch_tokens //= 2
        return self._batch_tokens > 0

    def read(self, reads: Sequence[Read]) -> list[NDArray[np.float32]]:
        parts: list[torch.Tensor] = []
        for batch in self._read_batches(reads):
            chosen = [reads[index] for index in batch]

            def keep(_: torch.Tensor, logits: torch.Tensor, chosen: list[Read] = chosen) -> torch.Tensor:
                parts.append(option_logits(logits, chosen))
                return logits

            self._run(chosen, [read.fork.path.tolist() for read in chosen], 1, keep)
        return split_logits(parts, reads, self.read_order(reads))

    def read_order(self, reads: Sequence[Read]) -> list[int]:
        return [index for batch in self._read_batches(reads) for index in batch]

    def generate(self, generations: Sequence[Generation]) -> None:
        waiting = [generation for generation in generations if not generation.done]
        for batch in self._batches([(len(g.tokens), len(g.prompt) + g.max_tokens) for g in waiting]):
            self._generate([waiting[index] for index in batch])

    def _generate(self, rows: list[Generation]) -> None:
        def force(_: torch.Tensor, logits: torch.Tensor) -> torch.Tensor:
            picks = pick_tokens(logits, rows)
            for row, token in zip(rows, picks, strict=True):
                if not row.done:
                    row.add(token)
            return torch.zeros_like(logits).scatter_(1, torch.tensor(picks, device=logits.device)[:, None], 1.0)

        def finished(ids: torch.Tensor, _: torch.Tensor, **__: object) -> torch.Tensor:
            return torch.tensor([row.done for row in rows], device=ids.device)

        most = max(row.max_tokens - len(row.tokens) for row in rows)
        stop = StoppingCriteriaList([finished])
        self._run(rows, [row.tokens for row in rows], most, force, stopping_criteria=stop)

    def _read_batches(self, reads: Sequence[Read]) -> Iterator[list[int]]:
        return self._batches([(len(read.fork.path), len(read.prompt)) for read in reads])

    def _batches(self, shapes: list[tuple[int, int]]) -> Iterator[list[int]]:
        """Batches of indices with equal reply lengths so far and similar sizes, from (reply length, size) pairs."""
        order = sorted(range(len(shapes)), key=shapes.__getitem__)
        for _, alike in groupby(order, key=lambda index: shapes[index][0]):
            batch: list[int] = []
            for index in alike:
                if batch and (len(batch) + 1) * shapes[index][1] > self._batch_tokens:
                    yield batch
                    batch = []
                batch.append(index)
            yield batch

    def _run(
        self,
        jobs: Sequence[Read | Generation],
        replies: list[list[int]],
        new_tokens: int,
        on_logits: Callable[[torch.Tensor, torch.Tensor], torch.Tensor],
        **options: Any,
    ) -> None:
        device, separate = self._model.device, self._model.config.is_encoder_decoder
        if separate:
            options["decoder_input_ids"] = torch.tensor([[self._start, *reply] for reply in replies], device=device)
        rows = [torch.tensor(j.prompt.tolist() + ([] if separate else r)) for j, r in zip(jobs, replies, strict=True)]
        ids = pad_sequence(rows, batch_first=True, padding_value=-1, padding_side="right" if separate else "left")
        row = torch.arange(len(jobs), device=device)[:, None]
        # Padding is on the left, or else in the encoder, so the last state is never a padding token's.
        with self.residual.passing([job.offsets for job in jobs], row, (slice(None), -1)):
            self._model.generate(
                input_ids=ids.clamp(min=0).to(device),
                attention_mask=(ids >= 0).long().to(device),
                max_new_tokens=new_tokens,
                logits_processor=LogitsProcessorList([on_logits]),
                **options,
            )
