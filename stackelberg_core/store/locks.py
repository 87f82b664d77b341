"""One holder at a time for a run's folder, on a disk or on S3. A holder that dies lets go."""

import asyncio
import json
import logging
import socket
import threading
import time
import uuid
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress

from filelock import AsyncFileLock, FileLock
from upath import UPath

from stackelberg_core.hashing import digest
from stackelberg_core.store.home import Home, files_in, write_atomically

FORMAT = 1
LEASE_SECONDS = 60.0
_log = logging.getLogger("stackelberg")


@asynccontextmanager
async def locked(home: Home, folder: UPath) -> AsyncIterator[None]:
    """Waits for the lock. On S3, a holder that finds its lease taken over is cancelled."""
    (home.local / "locks").mkdir(exist_ok=True)
    async with AsyncFileLock(home.local / "locks" / folder.name):
        if not folder.protocol:
            yield
            return
        lease, task, loop = (
            _Lease(folder / "leases", _machine(home)),
            asyncio.current_task(),
            asyncio.get_running_loop(),
        )
        assert task
        while not await asyncio.to_thread(lease.take):  # noqa: ASYNC110  (S3 cannot announce a change)
            await asyncio.sleep(LEASE_SECONDS / 30)
        # A thread, because a long computation in the event loop must not look like death.
        keeper = threading.Thread(
            target=lease.keep, args=(lambda: loop.call_soon_threadsafe(task.cancel),), daemon=True
        )
        keeper.start()
        try:
            yield
        finally:
            lease.released.set()
            await asyncio.to_thread(keeper.join)


def _machine(home: Home) -> str:
    """The same for all processes that share this home's local lock files."""
    with FileLock(home.local / "locks" / ".machine.lock"):
        if not (file := home.local / "locks" / ".machine").exists():
            write_atomically(file, uuid.uuid4().hex.encode())
        return digest(file.read_text(), socket.gethostname())


class _Lease:
    """The highest-numbered object holds the lease, and a conditional write decides who creates it.

    The holder keeps rewriting it. Others time its silence on their own clocks, so clocks need not agree.
    """

    def __init__(self, folder: UPath, machine: str) -> None:
        self._folder, self._machine, self._number = folder, machine, 0
        self._seen, self._seen_at = b"", 0.0
        self.released = threading.Event()

    def take(self) -> bool:
        for latest in files_in(self._folder)[-1:]:
            if (content := latest.read_bytes()) != self._seen:
                self._seen, self._seen_at = content, time.monotonic()
            # A holder on this machine is dead, or it would still have the local lock.
            if json.loads(content)["machine"] not in (None, self._machine) and self._silence() < LEASE_SECONDS:
                return False
            self._number = int(latest.name) + 1
        try:
            self._write(self._machine, "create")
        except OSError as error:
            # The loser of a race gets 412, or 409 while the winner is writing. s3fs has a class only for some 412s.
            if getattr(error.__cause__, "response", {}).get("ResponseMetadata", {}).get("HTTPStatusCode") in (409, 412):
                return False
            raise
        self._seen_at = time.monotonic()
        return True

    def keep(self, on_loss: Callable[[], object]) -> None:
        while not self.released.wait(LEASE_SECONDS / 6):
            overtaken = False
            with suppress(Exception):  # S3's client has errors of its own
                self._write(self._machine)
                overtaken, self._seen_at = self._path(self._number + 1).exists(), time.monotonic()
            if overtaken or self._silence() > LEASE_SECONDS * 2 / 3:
                _log.error("The lock on %s was lost, so this attempt stops. Run again to resume.", self._folder.parent)
                on_loss()
                return
        with suppress(Exception):  # it would run out anyway
            self._write(None)

    def _silence(self) -> float:
        return time.monotonic() - self._seen_at

    def _path(self, number: int) -> UPath:
        return self._folder / f"{number:06}"

    def _write(self, machine: str | None, mode: str = "overwrite") -> None:
        content = json.dumps({"format": FORMAT, "machine": machine, "beat": uuid.uuid4().hex})
        self._folder.fs.pipe_file(self._path(self._number).path, content.encode(), mode=mode)
