"""What a module's student learns from."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import polars as pl

from stackelberg_core.datasets.rows import KEY, SOURCE, Row
from stackelberg_core.metrics.builtin import plain
from stackelberg_core.program.candidate import SystemCandidate
from stackelberg_core.program.trace import Step, Trace
from stackelberg_core.store.home import Home
from stackelberg_core.store.tables import load_table

_SUCCESS = 0.8


class Seen(NamedTuple):
    row: Row
    trace: Trace
    score: float | None


class Example(NamedTuple):
    message: str
    label: int
    source: str


def ever_held_out(home: Home, name: str) -> set[str]:
    return set(_of_runs(home, name, "rows").filter("held_out")["row_id"])


def stored_rollouts(home: Home, name: str, rows: Sequence[Row]) -> list[Seen]:
    """Those of searches on `rows`, if the label is still what it was."""
    by_id, labels = {row[KEY]: row for row in rows}, _of_runs(home, name, "rows").select("run_id", "row_id", "expected")
    stored = _of_runs(home, name, "rollouts").filter(
        pl.col("row_id").is_in(by_id), pl.col("error").is_null(), split="search"
    )
    stored = stored.join(labels, on=["run_id", "row_id"]).sort("run_id", "round", "row_index", "steps")
    return [
        Seen(
            by_id[row_id],
            Trace({n: Step(s["output"], message=s["message"]) for n, s in json.loads(steps).items()}),
            score,
        )
        for row_id, steps, score, expected in stored.select("row_id", "steps", "score", "expected").iter_rows()
        if expected in by_id[row_id].values()
    ]


def label_column(program: SystemCandidate, name: str, row: Row) -> str | None:
    if (
        name == program.graph.output
        and not program.executor
        and _choice(program, name, row[program.target]) is not None
    ):
        return program.target
    return name if _choice(program, name, row.get(name, "")) is not None else None


def needs_traces(program: SystemCandidate, name: str, row: Row) -> bool:
    return bool(program.executor or program.graph.reads[name] or not label_column(program, name, row))


def examples_for(program: SystemCandidate, name: str, rows: Sequence[Row], seen: Iterable[Seen]) -> list[Example]:
    """A row's label, or else what the module said most often when the program got the row right."""
    module, votes = program.modules[name], defaultdict[tuple[str, str], Counter[int]](Counter)
    bare = [Seen(row, Trace(), None) for row in rows if not needs_traces(program, name, row)]
    needed = {name, *(() if program.executor else program.graph.reads[name])}
    for row, trace, score in [*bare, *(each for each in seen if needed <= each.trace.steps.keys())]:
        column = label_column(program, name, row)
        said = row[column] if column else trace.steps[name].output if (score or 0) >= _SUCCESS else ""
        if (label := _choice(program, name, said)) is not None:
            votes[trace.message(name, module, row), row[SOURCE]][label] += 1
    return [Example(message, own.most_common(1)[0][0], source) for (message, source), own in sorted(votes.items())]


def _choice(program: SystemCandidate, name: str, text: str) -> int | None:
    choices = program.modules[name].choices
    if text in choices:
        return choices.index(text)
    spelt: Mapping[str, int] = {plain(choice): index for index, choice in enumerate(choices)} if text else {}
    return spelt.get(plain(text))


def _of_runs(home: Home, name: str, table: str) -> pl.DataFrame:
    runs = load_table(home, "runs", f"{name}-").filter(name=name)["run_id"]
    return load_table(home, table, f"{name}-").filter(pl.col("run_id").is_in(runs.implode()))
