"""Sentence embeddings from a small local encoder."""

import asyncio
from collections.abc import Sequence
from functools import lru_cache
from hashlib import blake2b
from typing import Any

import numpy as np
from cachetools import LRUCache
from numpy.typing import NDArray

from stackelberg_core.blocking import run_blocking
from stackelberg_core.models.config import ModelConfig
from stackelberg_core.models.in_process import TORCH_THREAD

Vectors = NDArray[np.float32]

_HOSTED_BATCH = 128
_BATCH, _MAX_TOKENS, _REMEMBERED = 32, 256, 20_000


class Embedder:
    """Mean-pooled unit vectors. The model loads on first use."""

    def __init__(self, model_id: str) -> None:
        self._name = model_id.removeprefix("hf:")
        self._loaded: tuple[Any, Any] | None = None
        self._known: LRUCache[bytes, Vectors] = LRUCache(_REMEMBERED)

    def embed(self, texts: Sequence[str]) -> Vectors:
        """[texts, width]."""
        return TORCH_THREAD.submit(self._embed, texts).result()

    async def aembed(self, texts: Sequence[str]) -> Vectors:
        return await asyncio.wrap_future(TORCH_THREAD.submit(self._embed, texts))

    def _embed(self, texts: Sequence[str]) -> Vectors:
        keys = {text: blake2b(text.encode(errors="replace"), digest_size=16).digest() for text in texts}
        found = {text: self._known[key] for text, key in keys.items() if key in self._known}
        new = sorted(keys.keys() - found.keys(), key=lambda text: (len(text), text))
        for start in range(0, len(new), _BATCH):
            batch = new[start : start + _BATCH]
            for text, vector in zip(batch, self._encode(batch), strict=True):
                found[text] = self._known[keys[text]] = vector.copy()  # a view would keep its whole batch
        return np.stack([found[text] for text in texts])

    def _encode(self, texts: list[str]) -> NDArray[np.float32]:
        import torch
        from transformers import AutoModel, AutoTokenizer

        from stackelberg_core.models.local.loading import load_pretrained, pick_device

        if self._loaded is None:
            model = load_pretrained(self._name, AutoModel, dtype=torch.float32).to(pick_device()).eval()
            self._loaded = model, load_pretrained(self._name, AutoTokenizer)
        model, tokenizer = self._loaded
        batch = tokenizer(texts, padding=True, truncation=True, max_length=_MAX_TOKENS, return_tensors="pt")
        with torch.inference_mode():
            states = model(**batch.to(model.device)).last_hidden_state
            pooled = (states * batch["attention_mask"][..., None]).sum(1)
            return torch.nn.functional.normalize(pooled).cpu().numpy()


@lru_cache(maxsize=2)
def embedder(model_id: str) -> Embedder:
    return Embedder(model_id)


def embed_with(config: ModelConfig, texts: Sequence[str]) -> Vectors:
    """Unit vectors from a local or a hosted model."""
    if config.is_local:
        return embedder(config.id).embed(texts)
    from stackelberg_core.models.api import HostedModel

    async def ask() -> list[list[float]]:
        model, starts = HostedModel(config), range(0, len(texts), _HOSTED_BATCH)
        try:
            return [vector for at in starts for vector in await model.embed(texts[at : at + _HOSTED_BATCH])]
        finally:
            await model.close()

    vectors = np.array(run_blocking(ask()), dtype=np.float32)
    return np.asarray(vectors / np.linalg.norm(vectors, axis=1, keepdims=True))
