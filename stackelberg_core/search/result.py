"""What a finished run gives back."""

from collections.abc import Sequence
from typing import Any, Literal, Self

from stackelberg_core.payoff.interval import paired_interval, score_range
from stackelberg_core.program.candidate import SystemCandidate
from stackelberg_core.search.state import Round
from stackelberg_core.store.records import Record, Stored

Verdict = Literal["improved", "inconclusive", "unchanged"]


class ScoredProgram(SystemCandidate):
    score: float
    """On the held-out rows. Against an adversary, under its best move."""


class Gain(Record):
    mean: float = 0.0
    low: float = 0.0
    high: float = 0.0

    @classmethod
    def between(
        cls, before: Sequence[float], after: Sequence[float], groups: Sequence[str], level: float = 0.05
    ) -> Self:
        """From two programs' scores on the same rows."""
        differences = [new - old for old, new in zip(before, after, strict=True)]
        low, high = paired_interval(differences, groups, score_range([*before, *after])[1], level)
        return cls(mean=sum(differences) / len(differences), low=low, high=high)


class Spent(Record):
    calls: int
    tokens: int
    usd: float | None  # None when a price is unknown
    seconds: float


class Measure(Record):
    """On the held-out rows: the score under a move or on ordinary input, a module's own payoff, or the cost."""

    kind: Literal["move", "mean", "own", "cost"]
    name: str
    rows: int
    before: float
    after: float


class KeptChange(Record):
    """Its effect is estimated on the search's rows, with all other kept changes in place."""

    part: int = 0  # of a mixture
    module: str
    description: str
    effect: Gain | None


class Tradeoff(Record):
    candidate_id: str
    estimate: float
    tokens: float


class Result(Stored):
    run_id: str
    verdict: Verdict
    stop_reason: str
    baseline: ScoredProgram
    best: ScoredProgram
    gain: Gain  # of `best` over the baseline
    challenger_gain: Gain | None  # also where the challenger lost
    confidence: float
    challenged: int | None  # the champion's version, if that is the baseline
    objectives: tuple[Measure, ...]
    cost_limit: float | None
    challenger_over_limit: bool
    held_out_rows: int
    held_out_id: str
    look: int
    changes: tuple[KeptChange, ...]
    rewrites: int
    usable_rewrites: int
    pareto_front: tuple[Tradeoff, ...]
    rounds: tuple[Round, ...]
    spent: Spent
    program: str

    def summary(self) -> dict[str, Any]:
        """Everything but the pools of demos and the models' settings, as JSON values."""
        modules = {"__all__": {"instruction", "template", "demos", "nearest", "calibration", "model"}}
        shown: dict[str, Any] = {"score": True, "modules": modules}
        shown["mixture"] = {"seed": True, "others": {"__all__": {"share": True, "modules": modules}}}
        fields: dict[str, Any] = dict.fromkeys(type(self).model_fields, True) | {"baseline": shown, "best": shown}
        return self.model_dump(mode="json", include=fields)
