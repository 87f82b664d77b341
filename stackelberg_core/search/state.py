"""What the search knows between stages, apart from the rollouts in its Parquet parts. It is also the checkpoint."""

from typing import Annotated, Literal

from pydantic import Field

from stackelberg_core.program.module import Alternative
from stackelberg_core.store.records import Record, Stored

Genome = tuple[int, ...]
"""A candidate, as the sorted indices of the changes that it makes to the spec's program."""
Mixed = tuple[tuple[Genome, float], ...]
"""Candidates with their shares, the largest first."""


class Edit(Record):
    """A change to an instruction. Any set of edits can be applied together."""

    kind: Literal["edit"] = "edit"
    module: str
    round: int
    author: str
    sentences: tuple[str, ...]  # added
    place: int  # how many of the original's sentences come before them
    removes: tuple[int, ...] = ()  # the original's sentences
    hides: tuple[int, ...] = ()  # other edits
    answers: tuple[int, ...] = ()  # leaders' edits that shaped the inputs it was written for


class Example(Record):
    row: int
    rollout: int | None = None  # where the other modules' outputs come from
    labelled: bool = True  # else the module's own output in that rollout is the answer


class Option(Record):
    """A choice of demos or of settings. A candidate takes at most one of each kind for a module."""

    kind: Literal["demos", "settings"]
    module: str
    round: int
    author: str  # the family that it belongs to
    examples: tuple[Example, ...] = ()
    nearest: int = 0
    perturbed: bool = False  # whether the examples include rows that the adversary has changed
    settings: Alternative | None = None


Change = Annotated[Edit | Option, Field(discriminator="kind")]


class Proposal(Record):
    """One call of a mutator."""

    round: int
    author: str
    module: str
    shown: Genome  # the edits in the instruction that it saw
    rows: tuple[int, ...]
    edits: tuple[int, ...]  # those it added, new or known
    responds_to: int | None = None  # the leader's edit that it was asked to adapt to


class Round(Record):
    number: int
    best: Genome
    mixture: Mixed = ()  # where one beats `best`
    estimate: float
    stability: float
    regret: float
    coupling: float
    diversity: float
    budget_used: float

    @property
    def commitment(self) -> Mixed:
        return self.mixture or ((self.best, 1.0),)


class SearchState(Stored):
    round: int = 0
    planned_rounds: int = 0
    changes: tuple[Change, ...] = ()
    proposals: tuple[Proposal, ...] = ()
    parts: tuple[str, ...] = ()
    history: tuple[Round, ...] = ()
    diversity: float = 0.0
    rollout_seconds: float = 0.0
    rollout_work: float = 0.0
    mutation_seconds: float = 0.0
    stop_reason: str | None = None

    @property
    def best(self) -> Genome:
        return self.history[-1].best if self.history else ()

    @property
    def commitment(self) -> Mixed:
        return self.history[-1].commitment

    def but(self, **changes: object) -> "SearchState":
        return self.model_copy(update=changes)
