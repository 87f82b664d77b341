"""Runs models on the workers of a Dask cluster.

The cache, the journal, the rate limits and the budget stay in the coordinating process, so they hold across workers.
Work is sent with `Client.run` and not as Dask tasks: the scheduler would quietly run a dead worker's task again, and
a paid call would be billed twice without the budget knowing.
"""

import asyncio
import math
from collections import Counter, deque
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

from stackelberg_core.errors import CallError, ModelError, UserError
from stackelberg_core.models.batching import Batcher
from stackelberg_core.models.config import ModelConfig
from stackelberg_core.models.protocol import Model, Reply, Request, TransientError
from stackelberg_core.models.route import ThisProcess

Result = TypeVar("Result")

_LARGEST_PIECE, _PIECES_A_WORKER = 256, 2
_WORKER_WAIT = 60  # seconds
_opened: dict[ModelConfig, "asyncio.Future[Model]"] = {}  # on a worker


async def _answer(config: ModelConfig, requests: list[Request], dask_worker: Any) -> list[Reply | Exception]:
    """Runs on a worker, which opens each model once. Keys come from the worker's own environment."""

    async def answer(request: Request) -> Reply | Exception:
        try:
            return await (await _opened[config]).complete(request)
        except (TransientError, CallError, UserError) as error:
            if isinstance(error, ModelError):
                _opened.pop(config, None)  # a later run may find it mended
            return error

    if config not in _opened:
        _opened[config] = asyncio.ensure_future(ThisProcess().open(_on_own_gpu(config, dask_worker.name)))
    return await asyncio.gather(*map(answer, requests))


def _on_own_gpu(config: ModelConfig, name: object) -> ModelConfig:
    """A local cluster numbers its workers, which then take the GPUs in turn."""
    if config.is_local and config.device == "auto" and isinstance(name, int):
        import torch

        if count := torch.cuda.device_count():
            return config.model_copy(update={"device": f"cuda:{name % count}"})
    return config


class Cluster:
    """`client` is a blocking `distributed.Client`."""

    def __init__(self, client: Any) -> None:
        self._client = client
        client.wait_for_workers(1, _WORKER_WAIT)
        self._busy = Counter(dict.fromkeys(client.nthreads(), 0))
        self.size = len(self._busy)

    async def open(self, config: ModelConfig) -> Model:
        return _SpreadModel(self, config)

    async def answer(self, config: ModelConfig, requests: list[Request]) -> list[Reply | Exception]:
        """On the worker that has least to do."""
        if len(self._busy) < self.size:
            await self._find_workers()
        worker = min(self._busy, key=self._busy.__getitem__)
        self._busy[worker] += 1
        try:
            answers = await self._on_client(lambda: self._client.run(_answer, config, requests, workers=[worker]))
        except (OSError, KeyError) as error:
            self._busy.pop(worker, None)
            return [TransientError(f"the worker {worker} was lost: {error}", billed=not config.is_local)] * len(
                requests
            )
        except ImportError as error:
            raise ModelError(f"The worker {worker} needs this version of Stackelberg: {error}") from None
        finally:
            if worker in self._busy:
                self._busy[worker] -= 1
        return list(answers[worker])

    async def _find_workers(self) -> None:
        try:
            await self._on_client(lambda: self._client.wait_for_workers(1, _WORKER_WAIT))
            self._busy.update(dict.fromkeys(await self._on_client(self._client.nthreads), 0))
        except OSError as error:
            raise ModelError(f"The Dask cluster has no workers: {error}\nRun again once it has.") from None

    async def _on_client(self, call: Callable[[], Awaitable[Result]]) -> Result:
        """Inside its own loop, a blocking client's methods are coroutines."""

        async def inside() -> Result:
            return await call()

        return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(inside(), self._client.loop.asyncio_loop))


class _SpreadModel:
    """A hosted call goes out alone. Local requests are sorted and cut into runs, so that each run shares prefixes."""

    def __init__(self, cluster: Cluster, config: ModelConfig) -> None:
        self._cluster, self._config = cluster, config
        size = _LARGEST_PIECE * _PIECES_A_WORKER * cluster.size
        self._batcher: Batcher[Request, Reply] = Batcher(self._spread, size, patience=32, order=Request.order)

    async def complete(self, request: Request) -> Reply:
        if self._config.is_local:
            return await self._batcher.submit(request)
        (answer,) = await self._cluster.answer(self._config, [request])
        if isinstance(answer, Exception):
            raise answer
        return answer

    async def close(self) -> None:
        await self._batcher.close()

    async def _spread(self, requests: list[Request]) -> list[Reply | Exception]:
        size = math.ceil(len(requests) / (_PIECES_A_WORKER * self._cluster.size))
        starts, answers = deque(range(0, len(requests), size)), {}

        async def keep_one_busy() -> None:
            while starts:
                start = starts.popleft()
                answers[start] = await self._cluster.answer(self._config, requests[start : start + size])

        await asyncio.gather(*(keep_one_busy() for _ in range(self._cluster.size)))
        return [answer for start in sorted(answers) for answer in answers[start]]
