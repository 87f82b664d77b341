"""Sorts failures by pattern, guesses the module at fault, and picks what reflection is shown."""

from collections import Counter
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from stackelberg_core.datasets.rows import Row
from stackelberg_core.metrics.builtin import contains, plain
from stackelberg_core.program.candidate import SystemCandidate
from stackelberg_core.search.evidence import Observation, unit_scale
from stackelberg_core.search.space import Space

_UNEXPLAINED = "wrong answer"


@dataclass(frozen=True)
class Case:
    """One failed row, as one module saw it."""

    input: str
    output: str
    answer: str
    expected: str
    feedback: str
    pattern: str
    row: Row


@dataclass(frozen=True)
class Feedback:
    """What a mutator is given."""

    module: str
    cases: tuple[Case, ...]
    patterns: Mapping[str, int]  # over all failures, commonest first
    rival: str  # another promising instruction for the module
    ask: Callable[[str], Awaitable[str | None]]  # calls the reflection model; None if its reply was cut off


@dataclass(frozen=True)
class Failure:
    observation: Observation
    pattern: str
    suspects: tuple[str, ...]
    weight: float  # how much it deserves attention, from 0 to 1


def failures_among(space: Space, observations: Iterable[Observation], weight: Callable[[int], float]) -> list[Failure]:
    """The latest answer on each row that fell short of full marks."""
    low, span = unit_scale(space.observations)
    # Where the user's code raised, a module's output is often the cause.
    answered = (
        o for o in observations if o.signal is not None and (o.trace.answer is not None or space.baseline.executor)
    )
    latest = {seen.row: seen for seen in answered if seen.score is None or seen.score < low + 0.99 * span}
    return [
        Failure(seen, *diagnose(space.baseline, space.rows[row], seen), weight(row)) for row, seen in latest.items()
    ]


def diagnose(program: SystemCandidate, row: Row, observation: Observation) -> tuple[str, tuple[str, ...]]:
    """The failure's pattern, and the modules that may have caused it."""
    graph, steps, expected = program.graph, observation.trace.steps, row[program.target]
    everyone = tuple(name for name in graph.players if name in steps)
    last = everyone[-1:]
    if observation.trace.error:
        return "the answer could not be scored" if observation.trace.answer else "the program failed", last
    for name in everyone:
        if steps[name].truncated:
            return "the output ran past its length limit", (name,)
        if not steps[name].output:
            return "empty output", (name,)
        if (choices := program.modules[name].choices) and steps[name].output not in choices:
            return "the output is none of the allowed choices", (name,)
        if name != graph.output and row.get(name) and plain(row[name]) != plain(steps[name].output):
            return f"{name} said {steps[name].output!r:.40} in place of {row[name]!r:.40}", (name,)
    answer = observation.trace.answer or ""
    if last and expected in program.modules[last[0]].choices:
        return f"answered {answer!r} in place of {expected!r}", everyone
    if contains(answer, expected).value:
        return "the right answer in the wrong format", last
    if any(contains(steps[name].output, expected).value for name in everyone if name in graph.reads[last[0]]):
        return "the right answer was in the input, and was lost", last
    return _UNEXPLAINED, everyone


def blame(failures: Sequence[Failure]) -> Counter[str]:
    shares: Counter[str] = Counter()
    for failure in failures:
        shares.update({name: failure.weight / len(failure.suspects) for name in failure.suspects})
    return shares


def common_patterns(failures: Sequence[Failure], module: str) -> dict[str, int]:
    counts = Counter(f.pattern for f in failures if module in f.suspects and f.pattern != _UNEXPLAINED)
    return {pattern: count for pattern, count in counts.most_common(4) if count > 1}


def pick_failures(
    failures: Sequence[Failure], module: str, shown: Mapping[int, int], count: int, rng: np.random.Generator
) -> list[Failure]:
    """Failures that last, that this module may have caused and has seldom been shown; alike ones are drawn together."""
    if not (failures := [failure for failure in failures if module in failure.observation.trace.steps]):
        return []
    weights = np.array(
        [f.weight**2 * 0.1 ** shown.get(f.observation.row, 0) * (1 if module in f.suspects else 0.02) for f in failures]
    ).clip(min=1e-12)
    theme = failures[rng.choice(len(failures), p=weights / weights.sum())].pattern
    weights *= [4 if failure.pattern == theme else 1 for failure in failures]
    picked = rng.choice(len(failures), min(count, len(failures)), replace=False, p=weights / weights.sum())
    return [failures[index] for index in picked]


def as_case(program: SystemCandidate, module: str, row: Row, failure: Failure) -> Case:
    trace, is_judged_alone = failure.observation.trace, bool(program.modules[module].metric)
    is_every_reply = program.holds_dialogues and module == program.graph.output
    return Case(
        input=trace.message(module, program.modules[module], row),
        output=(is_every_reply and trace.answer) or trace.steps[module].output,
        answer=trace.steps[module].output if is_judged_alone else trace.answer or "",
        expected=row.get(module, "") if is_judged_alone and module != program.graph.output else row[program.target],
        feedback=failure.observation.feedback or trace.error or "",
        pattern=failure.pattern,
        row=row,
    )
