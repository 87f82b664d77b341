"""Where all state lives: a folder, or a prefix on S3."""

import os
import uuid
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from platformdirs import user_state_path
from upath import UPath

from stackelberg_core.environment import environment
from stackelberg_core.errors import UserError
from stackelberg_core.hashing import digest


def location(given: str | Path | UPath) -> UPath:
    if "://" not in str(given):
        return UPath(Path(str(given)).expanduser().resolve())
    if not str(given).startswith("s3://"):
        raise UserError(f"{given} is neither a local path nor an s3:// address.")
    return UPath(str(given), use_listings_cache=False)  # or other writers' files would stay unseen


@dataclass(frozen=True)
class Home:
    """Tables and runs are under `root`. What needs a real disk is under `local`, which for a folder is the same."""

    root: UPath
    local: Path

    @classmethod
    def at(cls, path: str | Path | None = None) -> Self:
        """`path`, or else `STACKELBERG_HOME`, or else `./.stackelberg`."""
        root = location(path or environment().home)
        if not root.protocol:
            return cls(root, Path(root.path))
        name = digest(str(root).rstrip("/"), os.environ.get("AWS_ENDPOINT_URL"))[:12]
        return cls(root, user_state_path("stackelberg") / f"{root.drive}-{name}")

    def create(self) -> None:
        try:
            if not self.local.exists():
                # It holds copies of users' rows, which should not reach their repository by accident.
                write_atomically(self.local / ".gitignore", b"*\n")
            if not (self.tables / ".id").exists():
                write_atomically(self.tables / ".id", uuid.uuid4().hex.encode())
        except Exception as error:  # S3's client has errors of its own
            reason = getattr(error, "strerror", None) or error
            raise UserError(f"Cannot write to {self.root}: {reason}. Mend that, or change STACKELBERG_HOME.") from None

    @property
    def tables(self) -> UPath:
        return self.root / "tables"

    @property
    def tables_id(self) -> str:
        """Changes when the tables are deleted, and so voids whatever points into them."""
        return (self.tables / ".id").read_text()

    @property
    def cache(self) -> Path:
        return self.local / "cache"

    @property
    def mlflow(self) -> Path:
        return self.local / "mlflow"

    @property
    def prefect(self) -> Path:
        return self.local / "prefect"

    @property
    def metrics(self) -> Path:
        return self.local / "metrics"

    def run_folder(self, run_id: str) -> UPath:
        return self.root / "runs" / run_id


def files_in(folder: UPath, suffix: str | tuple[str, ...] = "") -> list[UPath]:
    """By name. No pattern is matched, since a home's path may hold any character."""
    with suppress(FileNotFoundError, NotADirectoryError):
        names = (path.rstrip("/").rpartition("/")[2] for path in folder.fs.ls(folder.path, detail=False))
        return [folder / name for name in sorted(names) if name.endswith(suffix) and not name.startswith(".")]
    return []


def read_all(files: Sequence[UPath]) -> list[bytes]:
    """On S3, all at once."""
    if not files:
        return []
    contents = files[0].fs.cat_ranges([file.path for file in files], None, None) if files[0].protocol else None
    for failure in (content for content in contents or () if isinstance(content, Exception)):
        raise failure
    return contents or [file.read_bytes() for file in files]


def write_files(folder: Path | UPath, files: Mapping[str, bytes]) -> None:
    for name, content in files.items():
        write_atomically(folder / name, content)


def write_atomically(path: Path | UPath, content: bytes) -> None:
    """A reader sees the old file or the new one, never a part, even after a crash."""
    if isinstance(path, UPath) and path.protocol:
        path.fs.pipe_file(path.path, content)
        return
    path = Path(str(path))
    path.parent.mkdir(parents=True, exist_ok=True)
    aside = path.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        with aside.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        aside.replace(path)
    finally:
        aside.unlink(missing_ok=True)
