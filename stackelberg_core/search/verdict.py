"""The verify stage: the one look at the held-out rows."""

from dataclasses import dataclass
from functools import partial
from statistics import fmean

import numpy as np

from stackelberg_core.datasets.splits import SOURCE
from stackelberg_core.errors import ContextError, ModelError
from stackelberg_core.hashing import digest
from stackelberg_core.payoff.calibration import calibrate
from stackelberg_core.payoff.interval import level_for_look, paired_interval
from stackelberg_core.program.candidate import SystemCandidate
from stackelberg_core.program.executor import OUT_OF_BUDGET, gather
from stackelberg_core.search.evaluation import observe
from stackelberg_core.search.evidence import Observation, unit_scale
from stackelberg_core.search.plan import RESERVE
from stackelberg_core.search.result import Gain, Verdict
from stackelberg_core.search.run import Run
from stackelberg_core.search.space import Space
from stackelberg_core.search.state import Genome, SearchState
from stackelberg_core.store.ledger import record_look

CALIBRATION = -1  # stands in a genome for the one change that is fitted rather than searched for
_PAIRS_AT_ONCE = 2048
_PAIRS_AT_ONCE_AGAINST_THE_CLOCK = 48  # so that a deadline cuts few pairs in half


@dataclass(frozen=True)
class Comparison:
    challenger: SystemCandidate
    genome: Genome
    rows: list[int]
    before: float
    after: float
    gain: Gain | None  # None when the search found nothing to challenge with
    look: int
    confidence: float

    @property
    def verdict(self) -> Verdict:
        if self.gain is None or self.gain.mean <= 1e-12:
            return "unchanged"
        return "improved" if self.gain.low > 0 else "inconclusive"


async def compare(run: Run, state: SearchState) -> Comparison:
    challenger, genome = _calibrated(run.space(state), state.best)
    plan = run.plan(state)
    affordable = int(
        (1 - RESERVE * (not run.spec.budget.minutes) - run.budget_used()) / plan.budget.share(plan.pair(challenger))
        + 1e-9
    )
    row_ids = run.rows.held_out_ids[: max(1, min(plan.verdict_rows(challenger), affordable))]
    entrants = {(): run.baseline} | {genome: challenger}
    described = [program.model_dump(mode="json", include={"modules"}) for program in entrants.values()]
    models = [model.fingerprint() for model in run.baseline.models.values()]
    look = record_look(run.home, run.id, digest(described, models, row_ids), row_ids) if genome else 0
    pairs = await _run_pairs(run, state, entrants, len(row_ids))
    worst, reach = unit_scale(run.evidence.observations + [side for pair in pairs for side in pair])
    before, after = ([worst if o.score is None else o.score for o in side] for side in zip(*pairs, strict=True))
    rows, level, gain = [old.row for old, _ in pairs], level_for_look(max(look, 1)), None
    if genome:
        differences = np.subtract(after, before).tolist()
        low, high = paired_interval(differences, [run.rows.held_out[row][SOURCE] for row in rows], reach, level)
        gain = Gain(mean=fmean(differences), low=low, high=high)
    return Comparison(challenger, genome, rows, fmean(before), fmean(after), gain, look, 1 - level)


def _calibrated(space: Space, best: Genome) -> tuple[SystemCandidate, Genome]:
    """The best candidate, with its labels calibrated if its rollouts show that this helps."""
    program = space.program(best)
    output = program.graph.output
    choices = program.modules[output].choices
    alike = [
        o for o in space.observations if space.options_in(o.genome) == space.options_in(best) and o.score is not None
    ]
    # Of a row's rollouts, the one whose edits are closest to the best candidate's.
    closest = {o.row: o for o in sorted(alike, key=lambda o: -len(set(o.genome) ^ set(best)))}
    scored = {row: step.logprobs for row, o in closest.items() if (step := o.trace.steps.get(output)) and step.logprobs}
    if program.metric != "exact_match" or output not in space.tunable or program.modules[output].calibration:
        return program, best
    labels = np.array([choices.index(space.rows[row][program.target]) for row in scored])
    if (bias := calibrate(np.array(list(scored.values())), labels)) is None:
        return program, best
    calibration = dict(zip(choices, bias.round(3).tolist(), strict=True))
    return program.with_module(output, calibration=calibration), (CALIBRATION, *best)


async def _run_pairs(
    run: Run, state: SearchState, entrants: dict[Genome, SystemCandidate], count: int
) -> list[tuple[Observation, Observation]]:
    """The incumbent's and the challenger's rollout on each row where neither was cut off by an outage or the budget."""

    async def enter(indices: range, genome: Genome) -> list[Observation]:
        return await observe(run, entrants[genome], genome, run.rows.held_out, indices)

    run.parts.evaluator.purpose = "verdict"
    size = _PAIRS_AT_ONCE_AGAINST_THE_CLOCK if run.spec.budget.minutes else _PAIRS_AT_ONCE
    seen: list[Observation] = []
    pairs: list[tuple[Observation, Observation]] = []
    for start in range(0, count, size):
        sides = await gather(partial(enter, range(start, min(start + size, count))), entrants)
        seen += (observation for side in sides for observation in side)
        pairs += zip(sides[0], sides[-1], strict=True)
        if any(observation.trace.error == OUT_OF_BUDGET for observation in seen):
            break
    if too_long := next((old for old, _ in pairs if old.trace.too_long), None):
        raise ContextError(too_long.trace.error)
    whole = [(old, new) for old, new in pairs if old.signal is not None and new.signal is not None]
    if not whole:
        raise ModelError(f"No held-out row could be scored: {next(o.trace.error for o in seen if o.signal is None)}.")
    run.evidence.save_held_out(state.round, seen, run.rows.held_out_ids)
    return whole
