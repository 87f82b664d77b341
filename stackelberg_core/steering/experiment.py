"""What a researcher asks for: a program, its rows, and the states to induce."""

from dataclasses import dataclass
from typing import Literal, Self

from pydantic import ConfigDict, Field, model_validator

from stackelberg_core.models.budget import Budget
from stackelberg_core.program.candidate import SystemCandidate
from stackelberg_core.program.module import Text
from stackelberg_core.program.steering import Steering
from stackelberg_core.search.spec import Spec
from stackelberg_core.settings import Settings

Kind = Literal["neutral", "prompt", "steered"]


class Generation(Settings):
    """In place of each module's own."""

    max_tokens: int | None = Field(None, ge=1)
    temperature: float | None = Field(None, ge=0, le=2)
    stop: tuple[Text, ...] | None = None


class Experiment(Spec):
    model_config = ConfigDict(title="Stackelberg steering experiment")

    steering: Steering
    limit: int | None = Field(None, ge=1)
    """Use only the first so many rows."""
    generation: Generation = Generation()
    budget: Budget | None = None  # type: ignore[assignment]

    @model_validator(mode="after")
    def _check_sweep(self) -> Self:
        if not self.steerable:
            raise ValueError("only hf: and vllm: models can be steered, and no module runs on one.")
        if self.is_contested or any(module.steering for module in self.modules.values()):
            raise ValueError("robust, cost_limit and a module's metric or steering are for optimize. Remove them.")
        return self


@dataclass(frozen=True)
class Condition:
    kind: Kind
    concept: str | None
    intensity: float | None
    program: SystemCandidate


def conditions(experiment: Experiment, steering: Steering) -> list[Condition]:
    """`steering` is the experiment's, with the directions that were read."""
    neutral = experiment.program
    for name in neutral.modules:
        neutral = neutral.with_module(name, **experiment.generation.model_dump(exclude_none=True))
    made = [Condition("neutral", None, 0.0, neutral)]
    for concept in steering.concepts:
        program = neutral
        for name in neutral.steerable:
            program = program.with_module(
                name, instruction=f"{neutral.modules[name].instruction} {concept.in_words}".strip()
            )
        made.append(Condition("prompt", concept.name, None, program))
    for steer in steering.grid:
        program = neutral
        for name in neutral.steerable:
            program = program.with_module(name, steer=steer)
        made.append(Condition("steered", steer.concept.name, steer.intensity, program))
    return made
