"""Gathers calls that arrive together into batches."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, Generic, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")


class Batcher(Generic[Item, Result]):
    """Starts a batch once the event loop has turned `patience` times with no new item.

    Counting turns rather than time makes batches repeatable, and with them low-precision arithmetic.
    """

    def __init__(
        self,
        work: Callable[[list[Item]], Awaitable[Sequence[Result | Exception]]],
        size: int,
        patience: int,
        order: Callable[[Item], Any],
    ) -> None:
        self._work, self._size, self._patience, self._order = work, size, patience, order
        self._waiting: list[tuple[Item, asyncio.Future[Result]]] = []
        self._worker: asyncio.Task[None] | None = None

    async def submit(self, item: Item) -> Result:
        future: asyncio.Future[Result] = asyncio.get_running_loop().create_future()
        self._waiting.append((item, future))
        if self._worker is None or self._worker.done():
            self._worker = asyncio.create_task(self._drain())
        return await future

    async def close(self) -> None:
        """Wait for the batch in progress, which cannot be interrupted."""
        if self._worker:
            await asyncio.wait([self._worker])

    async def _drain(self) -> None:
        while self._waiting:
            seen = 0
            while seen < (seen := len(self._waiting)):
                for _ in range(self._patience):
                    await asyncio.sleep(0)
            taken, self._waiting = sorted(self._waiting, key=lambda entry: self._order(entry[0])), []
            for start in range(0, len(taken), self._size):
                if batch := [entry for entry in taken[start : start + self._size] if not entry[1].done()]:
                    await self._run(batch)

    async def _run(self, batch: list[tuple[Item, asyncio.Future[Result]]]) -> None:
        try:
            results = await self._work([item for item, _ in batch])
        except Exception as error:
            results = [error] * len(batch)
        for (_, future), result in zip(batch, results, strict=True):
            if future.done():
                continue
            if isinstance(result, Exception):
                future.set_exception(result)
            else:
                future.set_result(result)
