"""Picks the demos that a module is shown for one input."""

import asyncio
from collections.abc import Sequence
from itertools import islice

import numpy as np
from numpy.typing import NDArray

from stackelberg_core.models.batching import Batcher
from stackelberg_core.models.embeddings import embedder
from stackelberg_core.program.module import Demo, Module


class DemoPicker:
    def __init__(self, embedding_model: str) -> None:
        self._embedder = embedder(embedding_model)
        self.queries: Batcher[str, NDArray[np.float32]] = Batcher(self._embed, size=1024, patience=4, order=len)
        # Keyed by identity, because hashing thousands of demos a call would cost more than the call.
        self._pools: dict[int, tuple[Sequence[Demo], asyncio.Future[NDArray[np.float32]]]] = {}

    async def pick(self, module: Module, message: str, source: str) -> Sequence[Demo]:
        """The nearest come last. A demo that the search made from this very row or its group is left out."""

        def allowed(demo: Demo) -> bool:
            return not demo.source or (demo.source != source and demo.input != message)

        fixed = list(filter(allowed, module.demos))
        if not module.nearest or not module.pool:
            return fixed
        similarity = await self.vectors_of(module.pool) @ await self.queries.submit(message)
        ranked = (module.pool[index] for index in np.argsort(-similarity.round(5), kind="stable"))
        return fixed + list(islice(filter(allowed, ranked), module.nearest))[::-1]

    async def vectors_of(self, pool: Sequence[Demo]) -> NDArray[np.float32]:
        if id(pool) not in self._pools:
            self._pools[id(pool)] = pool, asyncio.ensure_future(self._embedder.aembed([demo.input for demo in pool]))
        return await asyncio.shield(self._pools[id(pool)][1])

    async def _embed(self, texts: list[str]) -> list[NDArray[np.float32]]:
        return list(await self._embedder.aembed(texts))
