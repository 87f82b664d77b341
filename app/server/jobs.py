"""Runs `stackelberg optimize` for a client. A job's state is in the home, so that any replica can report it."""

import asyncio
import json
import os
import time
import uuid
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import Any, Literal

from fastapi import HTTPException
from pydantic import ConfigDict
from upath import UPath

from stackelberg_app import tethered
from stackelberg_core.errors import UserError, did_you_mean
from stackelberg_core.search.spec import load_spec
from stackelberg_core.store.home import Home
from stackelberg_core.store.records import Stored

_BEAT_SECONDS = 10
_SHOWN = "run_id", "verdict", "gain", "spent", "model", "champion"  # and no prompt, row or path


class Job(Stored):
    model_config = ConfigDict(frozen=False)

    id: str
    spec: str
    from_champion: bool
    state: Literal["queued", "running", "completed", "failed", "interrupted"] = "queued"
    updated_at: float = 0.0
    result: dict[str, Any] | None = None


class Jobs:
    """One runs at a time. Asking for one that is already waiting or running gives that one, which bounds the queue."""

    def __init__(self, specs: Sequence[str], home: Home) -> None:
        self._specs = {load_spec(path).name: path if "://" in path else str(Path(path).resolve()) for path in specs}
        if len(self._specs) < len(specs):
            raise UserError("Two of the specs have the same name, and a request could not tell them apart.")
        self._home, self._turn = home, asyncio.Lock()
        self._open: dict[tuple[str, bool], tuple[Job, asyncio.Task[None]]] = {}

    @asynccontextmanager
    async def opened(self) -> AsyncIterator[None]:
        try:
            yield
        finally:
            tasks = [task for _, task in self._open.values()]
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)

    async def start(self, spec: str, from_champion: bool) -> Job:
        if spec not in self._specs:
            hint = did_you_mean(spec, self._specs) if self._specs else "The server was started with no --spec."
            raise HTTPException(404, f"No spec has that name. {hint}")
        if (key := (spec, from_champion)) not in self._open:
            job = Job(id=uuid.uuid4().hex, spec=spec, from_champion=from_champion)
            self._save(job)
            self._open[key] = job, asyncio.create_task(self._run(job))
        return self._open[key][0]

    def find(self, job_id: str) -> Job:
        if not (job := Job.load(self._file(job_id))):
            raise HTTPException(404, "There is no such run.")
        if job.state in ("queued", "running") and time.time() - job.updated_at > 12 * _BEAT_SECONDS:
            job.state = "interrupted"  # its server was killed
        return job

    async def _run(self, job: Job) -> None:
        working = asyncio.create_task(self._work(job))
        try:
            while not (await asyncio.wait([working], timeout=_BEAT_SECONDS))[0]:
                with suppress(Exception):  # the next beat tries again
                    await asyncio.to_thread(self._save, job)
            job.state = "completed" if not working.exception() and job.result else "failed"
        except asyncio.CancelledError:
            working.cancel()
            await asyncio.wait([working])
            job.state = "interrupted"
            raise
        finally:
            del self._open[job.spec, job.from_champion]
            self._save(job)

    async def _work(self, job: Job) -> None:
        async with self._turn:
            job.state = "running"
            await asyncio.to_thread(self._save, job)
            (log := self._home.local / "jobs" / f"{job.id}.log").parent.mkdir(exist_ok=True)
            arguments = ["optimize", self._specs[job.spec], "--json", *["--from-champion"] * job.from_champion]
            environment = os.environ | {"STACKELBERG_HOME": str(self._home.root)}
            process = tethered.start("stackelberg_app", arguments, log, environment)
            try:
                while process.poll() is None:  # noqa: ASYNC110  (a thread would wait for hours)
                    await asyncio.sleep(0.2)
            finally:
                await asyncio.to_thread(process.communicate)  # closing its input ends it
            for line in log.read_bytes().splitlines():
                with suppress(ValueError, KeyError, TypeError):
                    summary = json.loads(line)
                    scores = {f"{side}_score": summary[side]["score"] for side in ("baseline", "best")}
                    job.result = {name: summary[name] for name in _SHOWN} | scores

    def _file(self, job_id: str) -> UPath:
        return self._home.root / "jobs" / f"{job_id}.json"

    def _save(self, job: Job) -> None:
        job.updated_at = time.time()
        job.save(self._file(job.id))
