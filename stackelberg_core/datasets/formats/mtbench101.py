"""MT-Bench-101: one JSON Lines file of dialogues."""

from typing import Any

from stackelberg_core.datasets.formats.format import (
    ANSWER,
    DOCUMENT,
    TASK,
    BenchmarkTask,
    Cases,
    Format,
    Passage,
    Record,
    Text,
    document_id,
)
from stackelberg_core.datasets.rows import as_text
from stackelberg_core.errors import did_you_mean
from stackelberg_core.metrics.formats.mtbench101 import SKILLS, TURNS, rated_turns
from stackelberg_core.metrics.names import TURN_JUDGE

_CHAT = BenchmarkTask(
    "Reply helpfully to the user's latest message, in the light of all before it.", 4096, None, "{input}"
)


class _Exchange(Record):
    user: Passage
    bot: Text


class _Dialogue(Record):
    task: Text
    history: list[_Exchange]


def _read(given: Any, _: str) -> Cases:
    dialogue = _Dialogue.model_validate(given)
    if (task := dialogue.task.upper()) not in SKILLS:
        raise ValueError(f"unknown task {dialogue.task!r}. {did_you_mean(task, SKILLS)}")
    row = {TASK: task, TURNS: as_text([[exchange.user, exchange.bot] for exchange in dialogue.history])}
    if not (turns := rated_turns(row)):
        raise ValueError(f"the history has no turn that {task} rates.")
    # Several dialogues open with the same question.
    row |= {DOCUMENT: document_id(dialogue.history[0].user), "input": turns[-1].transcript}
    yield dialogue.other_columns | row | {ANSWER: as_text([turn.reference for turn in turns])}


MTBENCH101 = Format(dict.fromkeys(SKILLS, _CHAT), _read, mixes_tasks=True, metric=TURN_JUDGE)
