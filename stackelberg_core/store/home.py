"""The folder that holds all state."""

import os
import uuid
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from stackelberg_core.errors import UserError


@dataclass(frozen=True)
class Home:
    root: Path

    @classmethod
    def at(cls, path: str | Path | None = None) -> Self:
        """`path`, or else `STACKELBERG_HOME`, or else `./.stackelberg`."""
        given = str(path or os.environ.get("STACKELBERG_HOME") or ".stackelberg")
        if "://" in given:
            raise UserError(f"The home must be a local folder, and {given} is not. Change STACKELBERG_HOME.")
        return cls(Path(given).expanduser().resolve())

    def create(self) -> None:
        try:
            if not self.root.exists():
                # It holds copies of users' rows, which should not reach their repository by accident.
                write_atomically(self.root / ".gitignore", b"*\n")
            if not (self.tables / ".id").exists():
                write_atomically(self.tables / ".id", uuid.uuid4().hex.encode())
        except OSError as error:
            raise UserError(
                f"Cannot write to {self.root}: {error.strerror}. Set STACKELBERG_HOME to another folder."
            ) from None

    @property
    def tables(self) -> Path:
        return self.root / "tables"

    @property
    def tables_id(self) -> str:
        """Changes when the tables are deleted, and so voids whatever points into them."""
        return (self.tables / ".id").read_text()

    @property
    def cache(self) -> Path:
        return self.root / "cache"

    @property
    def mlflow(self) -> Path:
        return self.root / "mlflow"

    @property
    def prefect(self) -> Path:
        return self.root / "prefect"

    def run_folder(self, run_id: str) -> Path:
        return self.root / "runs" / run_id


def write_atomically(path: Path, content: bytes) -> None:
    """A reader sees the old file or the new one, never a part, even after a crash."""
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
