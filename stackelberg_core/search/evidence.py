"""The rollouts and calls of a run, in memory and as Parquet parts."""

import json
import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

from stackelberg_core.hashing import digest
from stackelberg_core.metrics.builtin import Score
from stackelberg_core.models.budget import Usage
from stackelberg_core.models.gateway import Call
from stackelberg_core.payoff.interval import score_range
from stackelberg_core.program.trace import Step, Trace
from stackelberg_core.search.state import Genome
from stackelberg_core.store.tables import RunTables


@dataclass(frozen=True, slots=True)
class Observation:
    row: int
    genome: Genome
    trace: Trace
    score: float | None
    signal: float | None  # what the search learns from; -inf where the program was at fault
    feedback: str
    own: Mapping[str, Score] = field(default_factory=dict)  # for modules with a metric of their own
    challenger: bool | None = None  # which side of the verdict

    @property
    def tokens(self) -> int:
        return sum(step.tokens for step in self.trace.steps.values())


def candidate_id(genome: Genome) -> str:
    return digest(genome)[:8] if genome else "baseline"


class Evidence:
    """`used` is the cost of the distinct answers used, cached or not, so a resumed run plans as the first one did."""

    def __init__(self, tables: RunTables) -> None:
        self._tables = tables
        self._reset()

    def restore(self, parts: Sequence[str]) -> None:
        """Hold just what `parts` hold, which makes a stage safe to repeat."""
        unsaved = self._saved != (len(self.observations), len(self.calls))
        if unsaved or self._parts != list(parts[: len(self._parts)]):
            self._reset()
        for part in parts[len(self._parts) :]:
            self.observations += map(_observation, self._tables.read("rollouts", part))
            for row in self._tables.read("calls", part):
                self.add_call(Call(**{name: row[name] for name in Call.__slots__}))
            self._mark_saved(part)

    def add_call(self, call: Call) -> None:
        if call.key not in self._keys:
            self._keys.add(call.key)
            self.calls.append(call)
            self.used += call.usage

    def save(self, stage: str, number: int, row_ids: Sequence[str]) -> tuple[str, ...]:
        """Writes what is new as one part, and returns the names of all parts."""
        self._mark_saved(self._write(stage, number, self.observations[self._saved[0] :], row_ids, "search"))
        return tuple(self._parts)

    def save_held_out(self, number: int, observations: Sequence[Observation], row_ids: Sequence[str]) -> None:
        """These rollouts are stored, but never become evidence. A second try replaces the first."""
        self._write("verify", number, observations, row_ids, "held_out")

    def _write(
        self, stage: str, number: int, observations: Sequence[Observation], row_ids: Sequence[str], split: str
    ) -> str:
        calls, shared = self.calls[self._saved[1] :], {"round": number, "split": split}
        content = digest([(o.row, o.genome) for o in observations], sorted(call.key for call in calls))
        part = f"{number:03}-{stage}-{content[:8]}" if split == "search" else stage
        self._tables.write("rollouts", part, [_row(o) | shared | {"row_id": row_ids[o.row]} for o in observations])
        # A stage that is run again finds its answers cached; the first record says what they really took.
        if not self._tables.path("calls", part).exists():
            self._tables.write(
                "calls", part, [{name: getattr(c, name) for name in Call.__slots__} | shared for c in calls]
            )
        return part

    def _mark_saved(self, part: str) -> None:
        self._parts.append(part)
        self._saved = len(self.observations), len(self.calls)

    def _reset(self) -> None:
        self.observations: list[Observation] = []
        self.calls: list[Call] = []
        self.used, self._saved = Usage(), (0, 0)
        self._keys: set[str] = set()
        self._parts: list[str] = []


def _row(observation: Observation) -> dict[str, Any]:
    trace = observation.trace
    return {
        "candidate_id": candidate_id(observation.genome),
        "row_index": observation.row,
        "changes": list(observation.genome),
        "answer": trace.answer,
        "error": trace.error,
        "steps": json.dumps({name: asdict(step) for name, step in trace.steps.items()}, ensure_ascii=False),
        "tokens": observation.tokens,
        "score": observation.score,
        "signal": observation.signal,
        "feedback": observation.feedback,
        "challenger": observation.challenger,
        "own_scores": json.dumps({name: score._asdict() for name, score in observation.own.items()}),
    }


def _observation(row: dict[str, Any]) -> Observation:
    steps = {name: Step(**s | {"logprobs": tuple(s["logprobs"])}) for name, s in json.loads(row["steps"]).items()}
    trace = Trace(steps, row["answer"], row["error"])
    own = {name: Score(**score) for name, score in json.loads(row["own_scores"]).items()}
    scores = row["score"], row["signal"], row["feedback"], own
    return Observation(row["row_index"], tuple(row["changes"]), trace, *scores)


def by_candidate(observations: Sequence[Observation]) -> dict[Genome, list[Observation]]:
    grouped = defaultdict(list)
    for observation in observations:
        grouped[observation.genome].append(observation)
    return grouped


def unit_scale(observations: Sequence[Observation]) -> tuple[float, float]:
    return score_range(o.signal for o in observations if o.signal is not None and math.isfinite(o.signal))
