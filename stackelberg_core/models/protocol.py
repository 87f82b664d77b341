"""What every model takes and returns."""

from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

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
    thinking_tokens: int = 0  # allowed beyond `max_tokens`

    @property
    def longest_reply(self) -> int:
        """In tokens. A hosted model wraps a choice in JSON, and that must never be cut."""
        wrapped = (_JSON_WRAPPER_TOKENS + len(choice.encode()) for choice in self.choices)
        return max([self.max_tokens, *wrapped]) + self.thinking_tokens


@dataclass(frozen=True, slots=True)
class Reply:
    text: str
    input_tokens: int = 0
    output_tokens: int = 0
    truncated: bool = False
    logprobs: tuple[float, ...] = ()  # one per choice, where the model can tell
    refused: bool = False

    def fields(self) -> list[Any]:
        return [self.text, self.input_tokens, self.output_tokens, self.truncated, self.logprobs, self.refused]

    @classmethod
    def from_fields(cls, fields: list[Any]) -> "Reply":
        text, read, wrote, truncated, logprobs, refused = fields
        return cls(text, read, wrote, truncated, tuple(logprobs), refused)


class Model(Protocol):
    async def complete(self, request: Request) -> Reply:
        """Answer once, with no retry. Raises `TransientError`, `CallError` or `ModelError`."""

    async def close(self) -> None: ...


class TransientError(Exception):
    """A failure that another try may mend."""

    def __init__(
        self,
        message: str,
        *,
        wait: float = 0.0,
        billed: bool = False,
        partial: Reply | None = None,
        needs_room: bool = False,
    ) -> None:
        super().__init__(message)
        self.wait, self.billed, self.partial, self.needs_room = wait, billed, partial, needs_room
