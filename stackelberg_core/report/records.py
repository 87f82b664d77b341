"""A finished run, as its report needs it."""

import json
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import polars as pl

from stackelberg_core.errors import UserError, did_you_mean
from stackelberg_core.search.result import Result
from stackelberg_core.store.home import Home
from stackelberg_core.store.tables import load_table


def find_result(home: Home, name: str | None) -> Result:
    """A run by its id or the start of it, or a program's latest. With no name, the latest of all."""
    runs = load_table(home, "runs").sort("finished_at")
    if runs.is_empty():
        raise UserError(f"No run has finished in {home.root}. Start one with `stackelberg optimize`.")
    found = runs.filter(name=name) if name else runs
    if name and found.is_empty() and (found := runs.filter(pl.col("run_id").str.starts_with(name))).height != 1:
        problem = "names several runs" if found.height else "names no run"
        raise UserError(f"{name!r} {problem}. {did_you_mean(name, (found if found.height else runs)['run_id'])}")
    run_id = found["run_id"][-1]
    if not (result := Result.load(home.run_folder(run_id) / "result.json")):
        raise UserError(f"The folder of {run_id} is gone from {home.root}, or damaged. Run it again.")
    return result


@dataclass(frozen=True)
class Records:
    home: Home
    result: Result

    def table(self, name: str) -> pl.DataFrame:
        return load_table(self.home, name, f"{self.result.run_id}-").filter(run_id=self.result.run_id)

    @cached_property
    def game(self) -> dict[str, Any]:
        return dict(json.loads(self.table("equilibria").sort("round")["game"][-1]))

    def held_out(self, *, challenger: bool) -> pl.DataFrame:
        """One side's answer and score on each row of the verdict."""
        side = self.table("rollouts").filter(pl.col("signal").is_not_null(), split="held_out", challenger=challenger)
        rows = self.table("rows").filter("held_out").with_row_index("row_index").cast({"row_index": pl.Int64})
        answers = side.select("row_index", pl.coalesce("answer", "error"), pl.col("score").fill_null(0))
        return answers.join(rows, "row_index").select("row_id", "inputs", "expected", "answer", "score")

    def shipped(self) -> pl.DataFrame:
        return self.held_out(challenger=self.result.verdict != "unchanged")
