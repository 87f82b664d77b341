"""`hf:` models behind the `Model` protocol."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache
from typing import TYPE_CHECKING

from stackelberg_core.environment import shares_prefect_server
from stackelberg_core.models.batching import Batcher
from stackelberg_core.models.config import ModelConfig
from stackelberg_core.models.directions import Direction, Source
from stackelberg_core.models.protocol import Reply, Request

if TYPE_CHECKING:
    from stackelberg_core.models.local.runner import Runner

# One thread for all torch work: a runner is not thread-safe, and each thread would start its own OpenMP pool.
TORCH_THREAD = ThreadPoolExecutor(1, thread_name_prefix="stackelberg-torch")


def load_runner(config: ModelConfig) -> "Runner":
    """Loads a model once a process, whatever name or price a spec gives it. Call it on `TORCH_THREAD`."""
    return _load(config.model_copy(update={"price": None}), config.fingerprint())


def warm_up(config: ModelConfig) -> None:
    """Does the slow part of starting. A failure is reported when the model is called."""
    # With a shared Prefect server the flow may have to wait for its GPU, and must not fill it before then.
    if config.is_local and not shares_prefect_server():
        TORCH_THREAD.submit(load_runner, config).exception()


@lru_cache(maxsize=3)
def _load(config: ModelConfig, _fingerprint: str) -> "Runner":
    from stackelberg_core.models.local.loading import load_language_model
    from stackelberg_core.models.local.runner import Runner

    model, tokenizer = load_language_model(config.name, config.device, config.dtype)
    return Runner(model, tokenizer, cache_gb=config.cache_gb, thinking=config.thinking, truncate=config.truncate)


class InProcessModel:
    def __init__(self, runner: "Runner") -> None:
        self._runner = runner
        self._batcher: Batcher[Request, Reply] = Batcher(
            self._answer, runner.batch_requests, patience=32, order=Request.order
        )

    @classmethod
    async def load(cls, config: ModelConfig) -> "InProcessModel":
        return cls(await asyncio.wrap_future(TORCH_THREAD.submit(load_runner, config)))

    async def complete(self, request: Request) -> Reply:
        return await self._batcher.submit(request)

    async def direction(self, source: Source) -> Direction:
        return await asyncio.wrap_future(TORCH_THREAD.submit(self._runner.direction, source))

    async def close(self) -> None:
        await self._batcher.close()

    async def _answer(self, requests: list[Request]) -> list[Reply | Exception]:
        return list(await asyncio.wrap_future(TORCH_THREAD.submit(self._runner.answer, requests)))
