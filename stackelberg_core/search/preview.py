"""Checks a spec and its data, and estimates the run, without calling a model."""

from collections.abc import Mapping
from dataclasses import dataclass

from stackelberg_core.datasets.rows import HELD_OUT, LINE, SOURCE, rows_of
from stackelberg_core.datasets.splits import Part
from stackelberg_core.models.budget import Usage
from stackelberg_core.models.prices import cost_usd
from stackelberg_core.payoff.interval import smallest_gain
from stackelberg_core.search.adversary import move_of
from stackelberg_core.search.costs import Costs
from stackelberg_core.search.evaluator import scorer_of
from stackelberg_core.search.intake import DataFile, Rows, check_parts, read_parts, split_parts
from stackelberg_core.search.interests import OwnScorers
from stackelberg_core.search.plan import Plan, effective_budget
from stackelberg_core.search.spec import Spec
from stackelberg_core.search.state import SearchState


@dataclass(frozen=True)
class Preview:
    parts: Mapping[str, Part]
    search_rows: int
    held_out_rows: int
    verdict_rows: int
    smallest_gain: float
    rollout: Usage  # of the spec's own program, on one row
    rollouts: int  # how many of those the budget pays for, time aside
    priced: bool
    moves: tuple[str, ...]

    @property
    def rows(self) -> int:
        return sum(part.table.height for part in self.parts.values())

    def data(self) -> list[dict[str, str]]:
        return [row for part in self.parts.values() for row in rows_of(part.table.drop(LINE))]


async def preview(spec: Spec, files: Mapping[str, DataFile]) -> Preview:
    parts = check_parts(spec, read_parts(spec, files))
    table = split_parts(spec, parts)
    rows, program = Rows.of(table, spec), spec.program
    budget = effective_budget(spec, len(rows.search) + len(rows.held_out)).model_copy(update={"minutes": None})
    plan = Plan(budget, Costs(program, rows.search, (), SearchState()), program, len(rows.held_out), len(rows.shares))
    plan.check_affordable(spec)
    await scorer_of(program).check(rows.search[0])
    await OwnScorers(program).check(rows.search[0])
    checked, held_out = rows.held_out[: plan.verdict_rows(program)], int(table[HELD_OUT].sum())
    return Preview(
        parts=parts,
        search_rows=table.height - held_out,
        held_out_rows=held_out,
        verdict_rows=len(checked),
        smallest_gain=smallest_gain(min(len({r[SOURCE] for r in checked if move_of(r) == m}) for m in rows.shares)),
        rollout=plan.costs.rollout(program),
        rollouts=round(1 / plan.rollout(program)),
        priced=all(cost_usd(model, 1, 1) is not None for model in spec.models.values()),
        moves=tuple(rows.shares) if spec.robust else (),
    )
