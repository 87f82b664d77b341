"""The bodies of requests and responses. No field of a request is ever taken as code, a path or a URL."""

from typing import Annotated

from pydantic import BaseModel, Field

from stackelberg_core.selfplay.agent import Answer, Position, Question
from stackelberg_core.settings import Name, Settings

Text = Annotated[str, Field(max_length=4_000_000)]  # checking the length also refuses half a character


class Addressed(Settings):
    model: Name | None = None
    """Needed only if several are served."""


class PolicyValueRequest(Addressed, Position):
    pass


class InferenceRequest(Addressed, Question):
    """A program takes `input`. An agent takes the other fields."""

    input: Text | Annotated[dict[Text, Text | int | float | bool | None], Field(max_length=256)] | None = None
    """Text for a program that reads one column, or else text by column."""


class Inference(Answer):
    """A program gives `output`, `steps` and `calls`. An agent gives the other fields."""

    model: str
    version: int | None
    output: str | None = None
    steps: dict[str, str] | None = None
    calls: int | None = None


class OptimizeRequest(Settings):
    spec: Name
    """The name of a spec that the server was started with."""
    from_champion: bool = False


class Refusal(BaseModel):
    detail: str
