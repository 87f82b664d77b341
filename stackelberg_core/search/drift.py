"""Checks whether the champion still does as well as when it was last measured."""

import uuid
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from statistics import fmean
from typing import Literal

import polars as pl

from stackelberg_core.datasets.rows import KEY, SOURCE, Row
from stackelberg_core.errors import ModelError, UserError
from stackelberg_core.payoff.interval import paired_interval, score_range, unpaired_interval
from stackelberg_core.search.champion import Champion, find_champion
from stackelberg_core.search.evaluator import Evaluator, counted_scores
from stackelberg_core.search.intake import fetch_files, table_of
from stackelberg_core.search.spec import Spec
from stackelberg_core.store.arrivals import newest_first, note_arrivals
from stackelberg_core.store.audited import audited_gateway
from stackelberg_core.store.home import Home
from stackelberg_core.store.records import Record
from stackelberg_core.store.tables import RunTables, load_table

_LEVEL = 0.01  # two-sided, and only the lower side raises the flag


class Check(Record):
    """`model` asks the verdict's own rows again. `data` asks rows that have arrived since."""

    kind: Literal["model", "data"]
    rows: int
    before: float
    now: float
    low: float  # bounds on now - before
    high: float
    drift: bool


class Health(Record):
    champion: int
    new_rows: int
    checks: tuple[Check, ...]

    @property
    def drifted(self) -> set[str]:
        return {check.kind for check in self.checks if check.drift}


async def check_champion(spec: Spec, home: Home) -> Health:
    """Asks the champion again, past the cache, and compares with when it was last measured."""
    if not (champion := find_champion(home, spec.name)):
        raise UserError(f"{spec.name} has no champion to check. Run `stackelberg optimize` until one is improved.")
    measured_at, earlier = _last_measured(home, spec.name, champion)
    table = table_of(spec, fetch_files(spec)).unique(KEY, keep="first", maintain_order=True)
    new = newest_first(table, note_arrivals(home, spec.name, table[KEY])).filter(pl.col("seen_at") > measured_at)
    newest = new.drop("seen_at").head(spec.monitor.rows).to_dicts()
    # A row whose label has been corrected is no evidence about the model.
    same = table.join(earlier, left_on=[KEY, spec.target], right_on=["row_id", "expected"], how="semi").sort(KEY)
    again = same.head(spec.monitor.rows).to_dicts()
    program = champion.as_rival(spec)
    program = program.model_copy(update={"name": spec.name, "models": program.models | spec.language_models()})
    async with audited_gateway(home, program, "check", cache=False, budget=spec.budget) as gateway:
        rollouts = await Evaluator().attach(program, gateway, "check").evaluate(program, [*again, *newest])
    scored = [(row, s) for row, s in zip([*again, *newest], counted_scores(rollouts), strict=True) if s is not None]
    if not scored:
        reason = rollouts[0].trace.error if rollouts else "the data holds neither its rows nor new ones"
        raise ModelError(f"The champion could not be checked: {reason}.")
    checks = _compare(scored, dict(earlier.select("row_id", "score").rows()), {row[KEY] for row in again})
    shared = {"name": spec.name, "version": champion.version, "checked_at": datetime.now(UTC)}
    tables = RunTables(home, f"{spec.name}-check-{uuid.uuid4().hex[:12]}")
    tables.write("checks", "all", [check.model_dump() | shared for check in checks])
    return Health(champion=champion.version, new_rows=new.height, checks=checks)


def _last_measured(home: Home, name: str, champion: Champion) -> tuple[datetime, pl.DataFrame]:
    """When, and each held-out row's score then. A run that failed to unseat it counts, so one drop is flagged once."""
    runs = load_table(home, "runs", f"{name}-").filter(name=name).sort("finished_at")
    runs = runs.filter((pl.col("run_id") == champion.run_id) | (pl.col("challenged") == champion.version))
    if runs.is_empty():
        raise UserError(f"The run that made {name}'s champion is not in {home.root}. Use the home that holds it.")
    run = runs.row(-1, named=True)
    won_it = run["run_id"] == champion.run_id and run["verdict"] != "unchanged"
    scores = load_table(home, "rollouts", run["run_id"]).filter(split="held_out", challenger=won_it)
    labels = load_table(home, "rows", run["run_id"]).select("row_id", "expected")
    # A row where the program was at fault counts as the worst score, as it does today.
    counted = scores.drop_nulls("signal").with_columns(pl.col("score").fill_null(pl.min("score").clip(None, 0)))
    return run["finished_at"], counted.filter(~pl.col("row_id").str.contains(":")).join(labels, "row_id")


def _compare(scored: Sequence[tuple[Row, float]], earlier: Mapping[str, float], known: set[str]) -> tuple[Check, ...]:
    (worst, reach), checks = score_range([*earlier.values(), *(score for _, score in scored)]), []
    for kind in ("model", "data"):
        if own := [(row, score) for row, score in scored if (row[KEY] in known) == (kind == "model")]:
            now, groups = [score for _, score in own], [row[SOURCE] for row, _ in own]
            if kind == "model":
                before = [earlier[row[KEY]] for row, _ in own]
                low, high = paired_interval([a - b for a, b in zip(now, before, strict=True)], groups, reach, _LEVEL)
            else:
                before = list(earlier.values())
                low, high = unpaired_interval((now, groups), (before, list(earlier)), worst, reach, _LEVEL)
            figures = {"before": fmean(before), "now": fmean(now), "low": low, "high": high}
            checks.append(Check(kind=kind, rows=len(own), drift=high < 0, **figures))
    return tuple(checks)
