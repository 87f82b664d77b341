"""What every model takes and returns."""

from dataclasses import dataclass
from typing import NamedTuple, Protocol

_JSON_WRAPPER_TOKENS = 16


class Message(NamedTuple):
    role: str
    content: str


@dataclass(frozen=True, slots=True)
class Request:
    messages: tuple[Message, ...]
    max_tokens: int = 256
    choices: tuple[str, ...] = ()
    temperature: float = 0.0
    stop: tuple[str, ...] = ()
    seed: int = 0

    @property
    def longest_reply(self) -> int:
        """In tokens. A hosted model wraps a choice in JSON, and that must never be cut."""
        return max([self.max_tokens, *(_JSON_WRAPPER_TOKENS + len(choice.encode()) for choice in self.choices)])


@dataclass(frozen=True, slots=True)
class Reply:
    text: str
    input_tokens: int = 0
    output_tokens: int = 0
    truncated: bool = False
    logprobs: tuple[float, ...] = ()  # one per choice, where the model can tell


class Model(Protocol):
    async def complete(self, request: Request) -> Reply:
        """Answer once, with no retry. Raises `TransientError`, `CallError` or `ModelError`."""

    async def close(self) -> None: ...


class TransientError(Exception):
    """A failure that another try may mend."""

    def __init__(self, message: str, *, wait: float = 0.0, billed: bool = False, partial: Reply | None = None) -> None:
        super().__init__(message)
        self.wait, self.billed, self.partial = wait, billed, partial
