"""Sentence embeddings from a small local encoder."""

import asyncio
import time
from collections.abc import Sequence
from functools import cached_property, lru_cache
from hashlib import blake2b
from typing import Any

import numpy as np
from cachetools import LRUCache
from numpy.typing import NDArray

from stackelberg_core.blocking import run_blocking
from stackelberg_core.models.account import Attempt
from stackelberg_core.models.budget import Usage
from stackelberg_core.models.config import ModelConfig
from stackelberg_core.models.in_process import TORCH_THREAD
from stackelberg_core.models.prices import cost_usd

Vectors = NDArray[np.float32]

_HOSTED_BATCH = 32  # Gemini takes 100 texts a request, and OpenAI 300,000 tokens with up to 8,192 a text
_MAX_TOKENS, _MAX_CHARACTERS, _REMEMBERED = 256, 16_384, 20_000
_BATCH_TOKENS, _PASS_TOKENS = 2048, 64


class Embedder:
    """Mean-pooled unit vectors. The model loads on first use."""

    def __init__(self, model_id: str) -> None:
        self._name = model_id.removeprefix("hf:")
        self._places: LRUCache[bytes, int] = LRUCache(_REMEMBERED)

    def embed(self, texts: Sequence[str]) -> Vectors:
        """[texts, width]."""
        return TORCH_THREAD.submit(self._embed, texts).result()

    async def aembed(self, texts: Sequence[str]) -> Vectors:
        return await asyncio.wrap_future(TORCH_THREAD.submit(self._embed, texts))

    def _embed(self, texts: Sequence[str]) -> Vectors:
        keys = {text: blake2b(text.encode(errors="replace"), digest_size=16).digest() for text in texts}
        found = {text: self._known[self._places[key]].copy() for text, key in keys.items() if key in self._places}
        if new := sorted(keys.keys() - found.keys()):
            for text, vector in zip(new, self._encode(new), strict=True):
                place = len(self._places) if len(self._places) < _REMEMBERED else self._places.popitem()[1]
                self._places[keys[text]], self._known[place], found[text] = place, vector, vector
        return np.stack([found[text] for text in texts])

    @cached_property
    def _known(self) -> Vectors:
        """One array, since small ones that outlive the model's large ones would fragment the heap."""
        return np.zeros((_REMEMBERED, self._loaded[0].config.hidden_size), np.float32)

    @cached_property
    def _loaded(self) -> tuple[Any, Any]:
        import torch
        from transformers import AutoModel, AutoTokenizer

        from stackelberg_core.models.local.fusion import prepack
        from stackelberg_core.models.local.loading import load_pretrained, pick_device

        prepack(model := load_pretrained(self._name, AutoModel, dtype=torch.float32).to(pick_device()).eval())
        return model, load_pretrained(self._name, AutoTokenizer)

    def _encode(self, texts: list[str]) -> Vectors:
        import torch

        model, tokenizer = self._loaded
        tokens = tokenizer([text[:_MAX_CHARACTERS] for text in texts], truncation=True, max_length=_MAX_TOKENS)[
            "input_ids"
        ]
        vectors = np.empty((len(texts), model.config.hidden_size), np.float32)
        for batch in _alike([len(own) for own in tokens]):
            ids = torch.nn.utils.rnn.pad_sequence([torch.tensor(tokens[at]) for at in batch], True, -1).to(model.device)
            with torch.inference_mode():
                states = model(ids.where(ids >= 0, tokenizer.pad_token_id), (ids >= 0).long()).last_hidden_state
                vectors[batch] = torch.nn.functional.normalize((states * (ids >= 0)[..., None]).sum(1)).cpu().numpy()
        return vectors


def _alike(lengths: Sequence[int]) -> list[list[int]]:
    """Batches of indices. A new one starts where padding would cost more than another pass."""
    batches: list[list[int]] = []
    padding = 0
    for index in sorted(range(len(lengths)), key=lambda index: -lengths[index]):
        padding += lengths[batches[-1][0]] - lengths[index] if batches else 0
        if not batches or padding > _PASS_TOKENS or len(batches[-1]) * lengths[index] > _BATCH_TOKENS:
            batches.append([])
            padding = 0
        batches[-1].append(index)
    return batches


@lru_cache(maxsize=2)
def embedder(model_id: str) -> Embedder:
    return Embedder(model_id)


def embed_with(config: ModelConfig, texts: Sequence[str], billed: list[Attempt]) -> Vectors:
    """Unit vectors from a local or a hosted model. A hosted one's calls are added to `billed`."""
    if config.is_local:
        return embedder(config.id).embed(texts)
    from stackelberg_core.models.api import HostedModel

    async def ask() -> list[list[float]]:
        model, vectors = HostedModel(config), []
        try:
            for start in range(0, len(texts), _HOSTED_BATCH):
                attempt = Attempt.now("", "embedding", "", config.id)
                batch, tokens = await model.embed(texts[start : start + _HOSTED_BATCH])
                attempt = attempt._replace(status="answered", seconds=time.time() - attempt.started_at)
                billed.append(attempt.costing(Usage(1, tokens, cost_usd(config, tokens, 0) or 0.0)))
                vectors += batch
            return vectors
        finally:
            await model.close()

    vectors = np.array(run_blocking(ask()), dtype=np.float32)
    return np.asarray(vectors / np.linalg.norm(vectors, axis=1, keepdims=True))
