"""The formats by name, and how a spec asks for one."""

import json
from collections.abc import Collection
from typing import Any, Self

from pydantic import Field, model_validator

from stackelberg_core.datasets.formats.format import ANSWER, ANSWERS, OPTIONS, TASK, BenchmarkTask, Format
from stackelberg_core.datasets.formats.generators import KV_RETRIEVAL, PASSKEY
from stackelberg_core.datasets.formats.infinitebench import INFINITEBENCH
from stackelberg_core.datasets.formats.locomo import LOCOMO
from stackelberg_core.datasets.formats.longbench import LONGBENCH
from stackelberg_core.datasets.formats.mtbench101 import MTBENCH101
from stackelberg_core.datasets.rows import Row, fold
from stackelberg_core.errors import did_you_mean
from stackelberg_core.metrics.formats.overlap import Expected
from stackelberg_core.metrics.names import TURN_JUDGE
from stackelberg_core.models.truncation import Truncation
from stackelberg_core.settings import Settings

FORMATS = {
    "infinitebench": INFINITEBENCH,
    "longbench": LONGBENCH,
    "locomo": LOCOMO,
    "mtbench101": MTBENCH101,
    "passkey": PASSKEY,
    "kv_retrieval": KV_RETRIEVAL,
}
MOST_GENERATED_TOKENS = 2**28  # about as much text as the largest data file


class Benchmark(Settings):
    name: str
    """infinitebench, longbench, locomo, mtbench101, or a generator: passkey, kv_retrieval. `name/task` sets both."""
    task: str | None = None
    """Needed for infinitebench and longbench. For locomo and mtbench101, it keeps one task's rows."""
    length: int = Field(2000, ge=1)
    """About how many tokens a generated context has."""
    rows: int = Field(200, ge=1, le=100_000)
    """How many rows to generate."""
    seed: int = Field(0, ge=0)
    """Seeds the generated rows."""
    context_tokens: int | None = Field(None, ge=1)
    """Cut each context to at most this many of the task model's tokens."""
    truncate: Truncation = "middle"
    """Which part of a longer context to drop."""
    mark_answer: bool = False
    """Put <mark> and </mark> around the answer wherever the context holds it."""

    @model_validator(mode="before")
    @classmethod
    def _resolve_names(cls, given: Any) -> Any:
        given = {"name": given} if isinstance(given, str) else given
        if not isinstance(given, dict) or not isinstance(given.get("name"), str):
            return given
        name, _, task = given["name"].partition("/")
        if task and given.get("task"):
            raise ValueError("the task is given twice, in name and in task. Remove one.")
        name, task = _spelt(name, FORMATS, "benchmark"), task or given.get("task")
        tasks = FORMATS[name].tasks
        if not task and not FORMATS[name].mixes_tasks:
            task, *others = tasks
            if others:
                raise ValueError(f"name a task, as in {name}/{task}. {did_you_mean('', tasks)}")
        return given | {"name": name, "task": task and _spelt(str(task), tasks, "task")}

    @model_validator(mode="after")
    def _check_options_apply(self) -> Self:
        changed = self.model_dump(exclude_defaults=True)
        foreign = [] if self.format.generate else ["length", "rows", "seed"]
        foreign += ["context_tokens", "truncate", "mark_answer"] * self.is_dialogue
        for option in sorted(changed.keys() & foreign):
            raise ValueError(f"{option} does not apply to {self.name}; remove it.")
        if "truncate" in changed and not self.context_tokens:
            raise ValueError("truncate needs a limit to cut to. Add context_tokens.")
        if self.length * self.rows > MOST_GENERATED_TOKENS:
            raise ValueError(f"length × rows is over the limit of {MOST_GENERATED_TOKENS:,} tokens. Lower one.")
        return self

    @property
    def format(self) -> Format:
        return FORMATS[self.name]

    @property
    def is_dialogue(self) -> bool:
        return self.format.metric == TURN_JUDGE

    @property
    def setup(self) -> BenchmarkTask:
        """The task's own. Tasks that share a file differ only in their rules."""
        return self.format.tasks[self.task or next(iter(self.format.tasks))]

    def score(self, answer: str, row: Row, target: str = ANSWER) -> float:
        rule = self.format.tasks[row[TASK]].rule
        assert rule
        references = json.loads(row[ANSWERS]) if fold(target) == ANSWER else [row[target]]
        return rule(answer, Expected(references, json.loads(row[OPTIONS])))


def _spelt(name: str, known: Collection[str], kind: str) -> str:
    if (found := next((own for own in known if fold(own) == fold(name)), None)) is None:
        raise ValueError(f"unknown {kind} {name!r}. {did_you_mean(name, known)}")
    return found
