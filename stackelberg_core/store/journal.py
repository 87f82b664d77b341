"""A run's journal, in its folder. Only the holder of the run's lock writes to it."""

import asyncio
from contextlib import suppress
from pathlib import Path

from upath import UPath

from stackelberg_core.models.account import Journal
from stackelberg_core.store.home import files_in, read_all, write_atomically


def journal_in(folder: UPath) -> Journal:
    return _ObjectJournal(folder / "journal") if folder.protocol else _FileJournal(Path(folder.path) / "journal.jsonl")


class _FileJournal:
    def __init__(self, path: Path) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        self._path, self._file = path, path.open("ab")

    async def read(self) -> list[bytes]:
        return self._path.read_bytes().splitlines()

    def append(self, line: bytes) -> None:
        self._file.write(b"\n" + line)  # the break comes first, to end a line that was cut
        self._file.flush()

    async def flush(self) -> None:
        """Each line has already left the process."""

    async def close(self) -> None:
        self._file.close()


class _ObjectJournal:
    """An object cannot be appended to. Lines that gather during one upload go out together in the next."""

    def __init__(self, folder: UPath) -> None:
        self._folder, self._uploading = folder, asyncio.Lock()
        self._lines: list[bytes] = []
        self._pieces: list[UPath] = []
        self._stored = 0
        self._background: asyncio.Task[None] | None = None

    async def read(self) -> list[bytes]:
        self._pieces = await asyncio.to_thread(files_in, self._folder)
        pieces = await asyncio.to_thread(read_all, self._pieces)
        self._lines = list(dict.fromkeys(line for piece in pieces for line in piece.splitlines()))
        self._stored = len(self._lines)
        return list(self._lines)

    def append(self, line: bytes) -> None:
        self._lines.append(line)
        if self._background is None or self._background.done():
            self._background = asyncio.create_task(self._keep_up())

    async def flush(self) -> None:
        wanted = len(self._lines)
        async with self._uploading:
            if self._stored < wanted:
                await self._upload(self._stored)

    async def close(self) -> None:
        """Joins the pieces into one."""
        await self.flush()
        async with self._uploading:
            if len(old := list(self._pieces)) > 1:
                await self._upload(0)
                await asyncio.to_thread(self._folder.fs.rm, [piece.path for piece in old])

    async def _keep_up(self) -> None:
        with suppress(Exception):  # the next call's own flush tries again, and reports it
            while self._stored < len(self._lines):
                await self.flush()

    async def _upload(self, start: int) -> None:
        # The name is taken first, so that an upload that was given up on cannot land on a later one.
        self._pieces.append(piece := self._folder / f"{int(self._pieces[-1].name) + 1 if self._pieces else 0:09}")
        end = len(self._lines)
        await asyncio.to_thread(write_atomically, piece, b"\n".join(self._lines[start:end]))
        self._stored = end
