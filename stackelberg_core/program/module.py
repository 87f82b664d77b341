"""One language-model call of a program."""

from collections import Counter
from collections.abc import Sequence
from typing import Annotated, Any, Self

from pydantic import Field, field_validator, model_validator

from stackelberg_core.hashing import seed_of
from stackelberg_core.metrics.names import MetricName
from stackelberg_core.models.protocol import Message, Request
from stackelberg_core.program.steering import Steer, Steering
from stackelberg_core.program.student import Student
from stackelberg_core.settings import Settings

Text = Annotated[str, Field(min_length=1)]


class Demo(Settings):
    """A worked example, shown as an earlier turn."""

    input: str
    output: str
    source: str = ""
    """Set by the search: the row or group that it came from, which is never shown its own example."""


class Alternative(Settings):
    """Settings that the search may try in place of the module's own."""

    model: str | None = None
    max_tokens: int | None = Field(None, ge=1)
    temperature: float | None = Field(None, ge=0, le=2)
    steer: Steer | None = None

    @property
    def changes(self) -> dict[str, Any]:
        return {name: value for name, value in self if value is not None}


class Constraints(Settings):
    """What a rewritten instruction must respect."""

    frozen: bool = False
    """Leave the whole module as it is."""
    max_characters: int | None = Field(None, ge=1)
    """The default is 3,000 more than the instruction has."""
    keep: tuple[Text, ...] = ()
    """Passages of the instruction that stay word for word."""
    require: tuple[Text, ...] = ()
    """Text that must appear, in any letter case."""
    forbid: tuple[Text, ...] = ()
    """Text that must not appear, in any letter case."""
    min_similarity: float | None = Field(None, gt=0, le=1)
    """The least cosine similarity between the embeddings of a rewrite and the original."""


FOR_THE_SEARCH = {"alternatives", "constraints", "metric", "steering", "token_penalty"}  # these shape no answer


class Module(Settings):
    instruction: str = ""
    """The system message."""
    template: Text = "{input}"
    """The last user message. Placeholders name columns or other modules."""
    choices: tuple[Text, ...] = Field((), max_length=2000)
    """The only answers allowed."""
    max_tokens: int = Field(256, ge=1)
    temperature: float = Field(0.0, ge=0, le=2)
    stop: tuple[Text, ...] = ()
    model: str = "task"
    """A name under `models`."""
    demos: tuple[Demo, ...] = ()
    """Shown with every input."""
    pool: tuple[Demo, ...] = ()
    """Demos to pick from for each input."""
    nearest: int = Field(0, ge=0)
    """How many demos of the pool to show: those nearest to the input."""
    calibration: dict[str, float] = Field({})
    """Added to each choice's log-probability, on models that give them."""
    student: Student | None = None
    """Set by `stackelberg distill`: a network that answers first."""
    steer: Steer | None = None
    """Steers the model towards one concept."""
    steering: Steering | None = None
    """Concepts and intensities that the search may try as `steer`."""
    metric: MetricName | None = None
    """Scores this module's own output. The module then serves that, and no longer the program's metric."""
    token_penalty: float = Field(0, ge=0)
    """What 1,000 tokens of its own call cost this module, in score."""
    alternatives: tuple[Alternative, ...] = ()
    constraints: Constraints = Constraints()

    @field_validator("template", mode="before")
    @classmethod
    def _catch_unquoted_placeholder(cls, given: Any) -> Any:
        if isinstance(given, dict):
            raise ValueError('put the template in quotes, as in "{input}"; without them YAML reads a mapping.')
        return given

    @model_validator(mode="after")
    def _check(self) -> Self:
        if repeated := [choice for choice, count in Counter(self.choices).items() if count > 1]:
            raise ValueError(f"choices lists {repeated[0]!r} twice; remove one.")
        if self.student and self.student.choices != len(self.choices):
            raise ValueError("its student was trained for other choices. Distill the program again.")
        if problem := self.breach(self.instruction):
            raise ValueError(f"the instruction breaks its own constraints: it {problem}.")
        return self

    @property
    def settings_to_try(self) -> list[Alternative]:
        return [
            *self.alternatives,
            *(Alternative(steer=steer) for steer in (self.steering.grid if self.steering else ())),
        ]

    def breach(self, instruction: str) -> str | None:
        """Which of the written constraints on text `instruction` breaks."""
        rules, folded = self.constraints, instruction.casefold()
        problems = [f"lacks {text!r}" for text in rules.keep if text not in instruction]
        problems += [f"lacks {text!r}" for text in rules.require if text.casefold() not in folded]
        problems += [f"holds {text!r}" for text in rules.forbid if text.casefold() in folded]
        if rules.max_characters and len(instruction) > rules.max_characters:
            problems.append(f"is longer than {rules.max_characters} characters")
        return problems[0] if problems else None

    def request(self, message: str, demos: Sequence[Demo]) -> Request:
        messages = [Message("system", self.instruction)] if self.instruction else []
        for demo in demos:
            messages += Message("user", demo.input), Message("assistant", demo.output)
        messages.append(Message("user", message))
        seed = seed_of(message) if self.temperature else 0
        pushes = self.steer.pushes if self.steer else ()
        return Request(
            tuple(messages), self.max_tokens, self.choices, self.temperature, self.stop, seed, steering=pushes
        )
