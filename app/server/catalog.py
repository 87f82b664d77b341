"""What is being served, kept up to date with the registry."""

import asyncio
import logging
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager

from fastapi import HTTPException

from stackelberg_app.server.options import Options
from stackelberg_app.server.served import Served, open_served
from stackelberg_core.errors import UserError, did_you_mean
from stackelberg_core.store.fetching import local_copy
from stackelberg_core.store.home import Home
from stackelberg_core.store.registry import CHAMPION, Registry

_log = logging.getLogger("stackelberg")


class Catalog:
    """With no `sources`, it holds every champion, those that come later included."""

    def __init__(self, sources: Sequence[str], home: Home, options: Options) -> None:
        self._sources, self._home, self._options, self._registry = sources, home, options, Registry(home)
        self._by_source: dict[str, Served] = {}
        self._retiring: set[asyncio.Task[None]] = set()
        self._complaints: dict[str, str] = {}

    @property
    def served(self) -> dict[str, Served]:
        return {served.name: served for served in self._by_source.values()}

    def find(self, name: str | None) -> Served:
        served = self.served
        if name is None and len(served) == 1:
            return next(iter(served.values()))
        if name not in served:
            problem = "Say which model to ask." if name is None else "No such model is served."
            raise HTTPException(404, f"{problem} {did_you_mean(name or '', served)}")
        return served[name]

    @asynccontextmanager
    async def opened(self) -> AsyncIterator[None]:
        try:
            for source in await self._wanted():
                await self._refresh(source)
            if len(self.served) < len(self._by_source):
                raise UserError("Two of these have the same name, and a request could not tell them apart.")
            watching = asyncio.create_task(self._watch())
            try:
                yield
            finally:
                watching.cancel()
                await asyncio.wait([watching])
        finally:
            await asyncio.gather(*self._retiring, *(served.close() for served in self._by_source.values()))

    async def _wanted(self) -> Sequence[str]:
        return self._sources or [
            f"models:/{name}@{CHAMPION}" for name in await asyncio.to_thread(self._registry.champions)
        ]

    async def _watch(self) -> None:
        while True:
            await asyncio.sleep(self._options.poll_seconds)
            async with self._surviving("the registry"):
                for source in await self._wanted():
                    async with self._surviving(source):
                        await self._refresh(source)
            for source, served in self._by_source.items():
                async with self._surviving(served.name):
                    self._replace(source, await served.renewed())

    @asynccontextmanager
    async def _surviving(self, what: str) -> AsyncIterator[None]:
        """Whatever goes wrong with something new, the old goes on answering."""
        try:
            yield
        except Exception as error:
            if self._complaints.get(what) != str(error):
                _log.warning("Cannot refresh %s, so nothing changes: %s", what, error)
            self._complaints[what] = str(error)
        else:
            self._complaints.pop(what, None)

    async def _refresh(self, source: str) -> None:
        name, version = (
            await asyncio.to_thread(self._registry.resolve, source) if source.startswith("models:") else ("", None)
        )
        if source not in self._by_source or self._by_source[source].version != version:
            path = await asyncio.to_thread(
                local_copy, f"models:/{name}/{version}" if version else source, str(self._home.root)
            )
            self._replace(source, served := await open_served(path, version, self._home, self._options.cache))
            _log.info("Serving", extra={"model": served.name, "version": version})

    def _replace(self, source: str, new: Served) -> None:
        old, self._by_source[source] = self._by_source.get(source), new
        if old and old is not new:
            self._retiring.add(closing := asyncio.create_task(old.close()))
            closing.add_done_callback(self._retiring.discard)
