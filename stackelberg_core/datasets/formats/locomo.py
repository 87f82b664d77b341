"""LoCoMo: one JSON file of long conversations, each with its questions."""

import re
from typing import Any

from pydantic import Field, TypeAdapter

from stackelberg_core.datasets.formats.format import (
    CONTEXT,
    DOCUMENT,
    QUESTION_NUMBER,
    TASK,
    BenchmarkTask,
    Cases,
    Cell,
    Format,
    Record,
    Text,
    answer_columns,
    document_id,
)
from stackelberg_core.hashing import seed_of
from stackelberg_core.metrics.formats import locomo as rules

_INSTRUCTION = (
    "Two people talk over many days, and a question follows. Reply in a few words, theirs where you can. "
    "For a time, work out the date from that of the session. If options are offered, reply with one of them."
)
_RULES = {  # in the order of the categories' numbers
    "multi_hop": rules.list_f1,
    "temporal": rules.stem_f1,
    "open_domain": rules.verdict_f1,
    "single_hop": rules.stem_f1,
    "adversarial": rules.declines,
}
_UNSAID = "That is not mentioned"


class _Remark(Record):
    speaker: Text
    text: Text
    blip_caption: Text | None = None

    def __str__(self) -> str:
        return f"{self.speaker}: {self.text}" + f" [picture: {self.blip_caption}]" * bool(self.blip_caption)


class _Question(Record):
    question: Text
    category: int = Field(ge=1, le=len(_RULES))
    answer: Cell = ""
    adversarial_answer: Cell = ""


class _Sample(Record):
    conversation: Record
    qa: list[_Question]


_SESSIONS = TypeAdapter(dict[str, list[_Remark]])


def _transcript(conversation: Record) -> str:
    parts = conversation.model_extra or {}
    names = sorted((key for key in parts if re.fullmatch(r"session_\d+", key)), key=lambda key: (len(key), key))
    if not names:
        raise ValueError("the conversation has no session_1.")
    return "\n\n".join(
        "\n".join([f"Session of {parts.get(f'{name}_date_time') or 'an unknown date'}", *map(str, remarks)])
        for name, remarks in _SESSIONS.validate_python({name: parts[name] for name in names}).items()
    )


def _read(given: Any, _: str) -> Cases:
    sample = _Sample.model_validate(given)
    context = _transcript(sample.conversation)
    shared = sample.other_columns | {DOCUMENT: document_id(context), CONTEXT: context}
    for number, asked in enumerate(sample.qa, 1):
        task, question, right, options = list(_RULES)[asked.category - 1], asked.question, asked.answer, []
        key = (asked.adversarial_answer or right) if task == "adversarial" else right
        if not key.strip():
            raise ValueError(f"question {number} has no answer.")
        if task == "adversarial":  # the question rests on something never said, and its key is the tempting reply
            right, options = _UNSAID, [_UNSAID, key] if seed_of(question) % 2 else [key, _UNSAID]
            question += "\n(a) {}\n(b) {}".format(*options)
        yield shared | {TASK: task, QUESTION_NUMBER: str(number), "input": question} | answer_columns([right], options)


LOCOMO = Format({task: BenchmarkTask(_INSTRUCTION, 32, rule) for task, rule in _RULES.items()}, _read, mixes_tasks=True)
