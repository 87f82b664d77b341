"""The verify stage: the one look at the held-out rows."""

import time
from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from stackelberg_core.errors import ContextError, ModelError
from stackelberg_core.hashing import digest
from stackelberg_core.payoff.calibration import calibrate
from stackelberg_core.payoff.interval import level_for_look
from stackelberg_core.program.behaviour import behaviour
from stackelberg_core.program.candidate import Mixture, Part, SystemCandidate
from stackelberg_core.program.executor import gather
from stackelberg_core.program.trace import OUT_OF_BUDGET
from stackelberg_core.search.adversary import original_id
from stackelberg_core.search.comparison import Scores, mean_cost, own_objectives
from stackelberg_core.search.equilibrium import estimate_by_move
from stackelberg_core.search.evaluation import observe
from stackelberg_core.search.evidence import Observation, unit_scale
from stackelberg_core.search.plan import RESERVE
from stackelberg_core.search.result import Gain, Measure, Verdict
from stackelberg_core.search.run import Run
from stackelberg_core.search.space import Space
from stackelberg_core.search.state import Genome, SearchState
from stackelberg_core.store.ledger import record_look

CALIBRATION = -1  # stands in a genome for the one change that is fitted rather than searched for
_PAIRS_AT_ONCE = 2048
_FIRST_PAIRS_AGAINST_THE_CLOCK = 4
_ROUNDING = 1 + 1e-9

Entrant = tuple[SystemCandidate, tuple[Genome, ...]]


@dataclass(frozen=True)
class Comparison:
    challenger: SystemCandidate
    genomes: tuple[Genome, ...]  # of its parts
    rows: int
    before: float
    after: float
    gain: Gain | None  # None when the search found nothing to challenge with
    measures: list[Measure]
    within_limit: tuple[bool, bool]  # the incumbent, and the challenger
    look: int
    confidence: float

    @property
    def verdict(self) -> Verdict:
        """A program over the cost limit is out of the race, whatever its score."""
        if self.gain is None or not self.within_limit[1] or (self.gain.mean <= 1e-12 and self.within_limit[0]):
            return "unchanged"
        return "improved" if self.gain.low > 0 else "inconclusive"


async def compare(run: Run, state: SearchState) -> Comparison:
    challenger, genomes = _challenger(run, state)
    plan = run.plan(state)
    # An edited spec is itself a challenge to the champion.
    is_new = any(genomes) or behaviour(run.baseline) != behaviour(run.incumbent.parts[0][1])
    is_timed = bool(run.spec.budget.minutes)
    left = 1 - RESERVE * (not is_timed) - run.budget_used(replaying="verdict")
    affordable = int(left / plan.budget.share(plan.pair(challenger)) + 1e-9)
    fewest = max(plan.moves, _FIRST_PAIRS_AGAINST_THE_CLOCK * is_timed)
    row_ids = run.rows.held_out_ids[: max(fewest, min(plan.verdict_rows(challenger), affordable))]
    entrants: list[Entrant] = [(run.incumbent, ((),) * len(run.incumbent.parts)), *[(challenger, genomes)] * is_new]
    # The planned rows name the look, so that a verdict resumed on fewer of them is not a second one.
    planned = run.rows.held_out_ids[: plan.verdict_rows(challenger)]
    comparison = digest([behaviour(program) for program, _ in entrants], planned, run.epoch)
    originals = list(dict.fromkeys(map(original_id, row_ids)))
    look = record_look(run.home, run.id, comparison, originals) if is_new else 0
    pairs = await _run_pairs(run, state, entrants, len(row_ids))
    scores = Scores(run.rows, pairs, *unit_scale(run.evidence.observations + [o for pair in pairs for o in pair]))
    level, gain = level_for_look(max(look, 1)), None
    if is_new:
        estimates = (estimate_by_move(run.beliefs(state), mixed) for mixed in ((((), 1.0),), state.commitment))
        against_incumbent, against_challenger = (min(own, key=own.__getitem__) for own in estimates)
        gain = scores.gain(against_incumbent, against_challenger, level)
    measures = [*scores.moves, scores.mean()] if run.spec.robust else []
    measures += own_objectives(run.baseline, pairs)
    within_limit = True, True
    if limit := run.spec.cost_limit:
        before, after = (
            mean_cost(program, run.rows.held_out, side, limit)
            for program, side in zip((run.incumbent, challenger), zip(*pairs, strict=True), strict=True)
        )
        measures.append(Measure(kind="cost", name=limit.unit, rows=len(pairs), before=before, after=after))
        within_limit = before <= limit.amount * _ROUNDING, after <= limit.amount * _ROUNDING
    figures = len(pairs), scores.before, scores.after, gain
    return Comparison(challenger, genomes, *figures, measures, within_limit, look, 1 - level)


def _challenger(run: Run, state: SearchState) -> Entrant:
    space = run.space(state)

    def prepared(genome: Genome) -> tuple[SystemCandidate, Genome]:
        return (space.program(genome), genome) if run.spec.search.portable else _calibrated(space, genome)

    (program, *others), genomes = zip(*map(prepared, (genome for genome, _ in state.commitment)), strict=True)
    parts = [Part(share=s, modules=other.modules) for other, (_, s) in zip(others, state.commitment[1:], strict=True)]
    mixture = Mixture(seed=run.spec.seed, others=tuple(parts)) if parts else None
    return program.model_copy(update={"mixture": mixture}), genomes


def _calibrated(space: Space, best: Genome) -> tuple[SystemCandidate, Genome]:
    """The best candidate, with its labels calibrated if its rollouts show that this helps."""
    program = space.program(best)
    output = program.graph.output
    module = program.modules[output]
    choices = module.choices
    alike = [
        o for o in space.observations if space.options_in(o.genome) == space.options_in(best) and o.score is not None
    ]
    # Of a row's rollouts, the one whose edits are closest to the best candidate's.
    closest = {o.row: o for o in sorted(alike, key=lambda o: -len(set(o.genome) ^ set(best)))}
    scored = {row: step.logprobs for row, o in closest.items() if (step := o.trace.steps.get(output)) and step.logprobs}
    if (
        program.executor
        or program.metric != "exact_match"
        or output not in space.tunable
        or (module.calibration and not best)
        or module.metric
    ):
        return program, best
    labels = np.array([choices.index(space.rows[row][program.target]) for row in scored])
    if (bias := calibrate(np.array(list(scored.values())), labels)) is None:
        return program, best
    calibration = dict(zip(choices, bias.round(3).tolist(), strict=True))
    return program.with_module(output, calibration=calibration), (CALIBRATION, *best)


def _batches(run: Run, count: int) -> Iterator[range]:
    """A deadline spoils the whole batch that it cuts, so each is planned to take half of the time that is left."""
    account, done = run.gateway.account, 0
    size = max(_FIRST_PAIRS_AGAINST_THE_CLOCK, len(run.rows.shares)) if run.spec.budget.minutes else _PAIRS_AT_ONCE
    while size > 0 and done < count:
        started = time.monotonic()
        yield (batch := range(done, done := min(done + size, count)))
        if (left := account.seconds_left()) is not None:
            fitting = int(left / max(time.monotonic() - started, 1e-3) * len(batch))
            size = min((fitting + 1) // 2, 3 * len(batch), _PAIRS_AT_ONCE)  # a batch may have been quick by luck


async def _run_pairs(
    run: Run, state: SearchState, entrants: list[Entrant], count: int
) -> list[tuple[Observation, Observation]]:
    """The incumbent's and the challenger's rollout on each row where neither was cut off by an outage or the budget."""

    async def enter(indices: range, entrant: Entrant) -> list[Observation]:
        (program, genomes), rows = entrant, run.rows.held_out
        seen = await observe(run, program, (), rows, indices)
        side = entrant is not entrants[0]
        return [replace(o, genome=genomes[program.part_for(rows[o.row])], challenger=side) for o in seen]

    run.parts.evaluator.purpose = "verdict"
    seen: list[Observation] = []
    pairs: list[tuple[Observation, Observation]] = []
    for batch in _batches(run, count):
        # Without some verdict, the whole search would be lost.
        with nullcontext() if batch.start else run.gateway.account.overtime():
            sides = await gather(partial(enter, batch), entrants)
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
