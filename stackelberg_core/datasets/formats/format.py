"""What a benchmark's format must say."""

import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, StringConstraints, model_validator

from stackelberg_core.datasets.rows import as_text, fold
from stackelberg_core.hashing import digest
from stackelberg_core.metrics.formats.overlap import Rule
from stackelberg_core.metrics.names import BENCHMARK

TASK, CONTEXT, ANSWER, ANSWERS, OPTIONS, DOCUMENT = "task", "context", "answer", "answers", "options", "document"
QUESTION_NUMBER = "question_number"  # where one record of the file gives many rows
# The context leads, so that all questions on it share a prefix.
ASK, CONTEXT_ALONE = "{context}\n\n{input}", "{context}"

Text = Annotated[str, StringConstraints(strip_whitespace=True)]
Passage = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]
Cell = Annotated[str, BeforeValidator(as_text)]
Cells = Annotated[list[Cell], BeforeValidator(lambda v: v if isinstance(v, list) else [v]), Field(min_length=1)]
Cases = Iterator[dict[str, str]]


@dataclass(frozen=True)
class BenchmarkTask:
    instruction: str
    max_tokens: int
    rule: Rule | None = None  # none where a judge scores
    template: str = ASK
    form: str = ""  # a pattern that the rule needs of every reference
    keeps_indentation: bool = False

    def check(self, references: Sequence[str]) -> None:
        if self.form and (unfit := [text for text in references if not re.fullmatch(self.form, text)]):
            raise ValueError(f"the answer {unfit[0][:60]!r} is not of this task's kind.")


@dataclass(frozen=True)
class Format:
    tasks: Mapping[str, BenchmarkTask]
    read: Callable[[Any, str], Cases]  # one record of the file, and the spec's task; raises ValueError
    mixes_tasks: bool = False  # one file holds them all, and one module serves them all
    metric: str = BENCHMARK
    generate: Callable[[int, int, Callable[[str], int]], Iterable[dict[str, Any]]] | None = None


class Record(BaseModel):
    """An object in a published file. Its keys match whatever their case or padding."""

    model_config = ConfigDict(extra="allow", coerce_numbers_to_str=True)

    @model_validator(mode="before")
    @classmethod
    def _fold_keys(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            raise ValueError(f"expected an object with the keys {', '.join(cls.model_fields)}.")
        if len(folded := {fold(key): value for key, value in given.items()}) < len(given):
            raise ValueError("two keys differ only in case or spacing.")
        return folded

    @property
    def other_columns(self) -> dict[str, str]:
        return {key: as_text(v) for key, v in (self.model_extra or {}).items() if not isinstance(v, list | dict)}


def document_id(text: str) -> str:
    return digest(text)[:16]


def answer_columns(references: Sequence[str], options: Sequence[str] = (), shown: str = "") -> dict[str, str]:
    """`answer` is one right reply, for demos, reflection and other metrics."""
    lists = {ANSWERS: references, OPTIONS: options}
    return {ANSWER: shown or references[0]} | {name: json.dumps(v, ensure_ascii=False) for name, v in lists.items()}
