"""Results and checkpoints, as JSON files."""

from typing import Self

from pydantic import BaseModel, ConfigDict, ValidationError
from upath import UPath

from stackelberg_core.errors import UserError
from stackelberg_core.store.home import write_atomically

FORMAT = 1


class Record(BaseModel):
    model_config = ConfigDict(frozen=True)


class Stored(Record):
    """A record with a file of its own."""

    format: int = FORMAT

    @classmethod
    def load(cls, file: UPath) -> Self | None:
        """None if the file is missing or damaged, so that its work is done again."""
        try:
            if (found := Stored.model_validate_json(content := file.read_bytes()).format) > FORMAT:
                raise UserError(f"{file} has format {found}, and this version reads {FORMAT}. Upgrade Stackelberg.")
            return cls.model_validate_json(content)
        except (FileNotFoundError, ValidationError):
            return None

    def save(self, file: UPath) -> None:
        write_atomically(file, self.model_dump_json().encode())
