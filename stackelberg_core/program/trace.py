"""What a program's modules said on one row."""

from dataclasses import dataclass, field

from stackelberg_core.datasets.rows import Row
from stackelberg_core.errors import BudgetError, ContextError, ModelError
from stackelberg_core.program.module import Module
from stackelberg_core.program.template import fill

OUT_OF_BUDGET = "the budget ran out"


@dataclass(frozen=True, slots=True)
class Step:
    output: str
    tokens: int = 0
    truncated: bool = False
    logprobs: tuple[float, ...] = ()  # one per choice, before calibration
    written: int = 0  # of `tokens`
    message: str | None = None  # kept only where the user's code made it
    confidence: float | None = None  # of a student that answered in the model's place


@dataclass(slots=True)
class Trace:
    """If a call failed, `error` says why and there is no answer.

    A module's latest call is under its name. Earlier ones, in a loop of the user's code, are `name#1` and so on.
    """

    steps: dict[str, Step] = field(default_factory=dict)
    answer: str | None = None
    error: str | None = None
    too_long: bool = False
    at_fault: bool = False  # the program, and not an outage or the budget

    @property
    def calls(self) -> int:
        """Of language models."""
        return sum(step.confidence is None for step in self.steps.values())

    def require_answer(self) -> str:
        if self.answer is None:
            raise ModelError(f"The program gave no answer: {self.error}")
        return self.answer

    def message(self, name: str, module: Module, row: Row) -> str:
        """The last user message that the module gets on this row."""
        if name in self.steps and (kept := self.steps[name].message) is not None:
            return kept
        return fill(module.template, {**row, **{name: step.output for name, step in self.steps.items()}})

    def add(self, name: str, step: Step) -> None:
        if name in self.steps:
            self.steps[f"{name}#{len(self.calls_of(name))}"] = self.steps[name]
        self.steps[name] = step

    def calls_of(self, name: str) -> list[Step]:
        return [step for key, step in self.steps.items() if module_of(key) == name]

    def fail(self, name: str, error: Exception) -> None:
        self.error = OUT_OF_BUDGET if isinstance(error, BudgetError) else f"{name}: {error}"
        self.too_long = isinstance(error, ContextError)
        self.at_fault = self.too_long or isinstance(error, RefusalError)


class RefusalError(Exception):
    def __init__(self) -> None:
        super().__init__("the model refused to answer")


def module_of(step_name: str) -> str:
    return step_name.partition("#")[0]
