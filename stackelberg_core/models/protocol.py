"""What every model takes and returns."""

from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol, runtime_checkable

from stackelberg_core.models.directions import Direction, Push, Source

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
    steering: tuple[Push, ...] = ()

    @property
    def steering_keys(self) -> list[str]:
        return [push.key for push in self.steering]

    def order(self) -> tuple[object, ...]:
        """Sorted by this, requests that can share a prefix are neighbours."""
        return self.steering_keys, self.messages

    def until_stop(self, text: str) -> str:
        return text[: min((text.index(stop) for stop in self.stop if stop in text), default=None)]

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


def stimulus_chats(source: Source) -> list[tuple[Message, ...]]:
    """The texts with the concept, then those without."""
    return [(Message("user", text),) for text in (*source.texts, *source.contrast)]


class Model(Protocol):
    async def complete(self, request: Request) -> Reply:
        """Answer once, with no retry. Raises `TransientError`, `CallError` or `ModelError`."""

    async def close(self) -> None: ...


@runtime_checkable
class Steerable(Protocol):
    async def direction(self, source: Source) -> Direction: ...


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
