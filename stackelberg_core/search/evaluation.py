"""The evaluate stage: a round's rollouts, in a few wide waves that each learn from the last."""

import math
import time
from collections.abc import Sequence

from stackelberg_core.datasets.rows import Row
from stackelberg_core.errors import ContextError, ModelError, UserError
from stackelberg_core.program.candidate import SystemCandidate
from stackelberg_core.program.executor import gather
from stackelberg_core.search.evaluator import Rollout
from stackelberg_core.search.evidence import Observation
from stackelberg_core.search.options import needs_traces
from stackelberg_core.search.population import diversity, draw_population
from stackelberg_core.search.run import Run
from stackelberg_core.search.space import Space
from stackelberg_core.search.state import Genome, SearchState
from stackelberg_core.search.waves import Wave, WaveCosts, design_wave

_WAVE_ROLLOUTS, _MOST_WAVES = 20, 6
_WAVE_ROLLOUTS_WITH_OPTIONS = 80  # several must fit side by side
_LEAST_GROWTH = 1 / 16  # a wave that adds less to the evidence would not change the next
_FIRST_ROWS = 16  # enough to learn what a rollout costs
_BASELINE_SHARE, _BASELINE_SHARE_FOR_TRACES = 0.12, 0.22
_BASELINE_ROWS, _BASELINE_ROWS_FOR_TRACES = 128, 400


async def evaluate(run: Run, state: SearchState) -> SearchState:
    run.evidence.restore(state.parts)
    run.parts.evaluator.purpose = "task"
    state = await (_evaluate_population(run, state) if state.round else _evaluate_baseline(run, state))
    return state.but(parts=run.evidence.save("evaluate", state.round, run.rows.search_ids))


async def _evaluate_baseline(run: Run, state: SearchState) -> SearchState:
    run.announce("scoring the program as it is")
    space, plan = run.space(state), run.plan(state)
    for_traces = run.spec.search.demos and needs_traces(space)
    share, most = (
        (_BASELINE_SHARE_FOR_TRACES, _BASELINE_ROWS_FOR_TRACES) if for_traces else (_BASELINE_SHARE, _BASELINE_ROWS)
    )
    done = 0
    if run.spec.budget.minutes:
        await run.gateway.load(run.baseline.modules[run.baseline.graph.output].model)  # so that it is not timed as work
        done = min(_FIRST_ROWS, len(space.rows))
        state = await _run_wave(run, state, space, {(): list(range(done))})
        plan = run.plan(state)
    affordable = int(share / plan.rollout(run.baseline))
    floor = min(_FIRST_ROWS, int(2.5 * affordable))
    state = await _run_wave(
        run, state, space, {(): list(range(done, min(max(affordable, floor), most, len(space.rows))))}
    )
    seen = run.evidence.observations
    if too_long := next((o for o in seen if o.trace.too_long), None):
        raise ContextError(too_long.trace.error)
    if all(o.score is None for o in seen):
        reason = seen[0].trace.error if seen else "the budget pays for none"
        raise (UserError if seen and seen[0].signal else ModelError)(f"No row could be scored: {reason}.")
    return state


async def _evaluate_population(run: Run, state: SearchState) -> SearchState:
    run.announce(f"round {state.round}: testing changes")
    plan, best, started = run.plan(state), run.space(state).program(state.best), run.budget_used()
    rounds_left = state.planned_rounds - state.round + 1
    wrote = sum(proposal.round == state.round for proposal in state.proposals) * plan.reflection()
    end = started + max(0.0, (plan.for_search(best) - started + wrote) / rounds_left - wrote)
    size = _WAVE_ROLLOUTS_WITH_OPTIONS if run.space(state).options else _WAVE_ROLLOUTS
    worth_a_fit = max(size, _LEAST_GROWTH * len(run.evidence.observations))
    waves = min(_MOST_WAVES, max(1, int((end - started) / plan.rollout(best) / worth_a_fit)))
    if state.round == 1 and size == _WAVE_ROLLOUTS_WITH_OPTIONS:
        waves = min(waves, 2)  # one to try each option, and one to combine the winners
    for left in range(waves, 0, -1):
        beliefs, plan = run.beliefs(state), run.plan(state)
        # A dearer favourite needs more for its verdict.
        allowance = (min(end, plan.for_search(beliefs.space.program(beliefs.optima[0]))) - run.budget_used()) / left
        population = draw_population(beliefs, run.spec.search, run.random("wave", state.round, left))
        wave = design_wave(beliefs, population, plan, allowance)
        state = await _run_wave(run, state.but(diversity=diversity(population)), beliefs.space, wave)
    return state


async def _run_wave(run: Run, state: SearchState, space: Space, wave: Wave) -> SearchState:
    started, calls_before, costs = time.perf_counter(), len(run.evidence.calls), run.plan(state).costs
    expected = WaveCosts(space, costs).usage(wave) if run.spec.budget.minutes else None
    results = await gather(lambda g: observe(run, space.program(g), g, space.rows, wave[g]), wave)
    run.evidence.observations += (observation for observations in results for observation in observations)
    if not expected or not expected.calls or not (calls := run.evidence.calls[calls_before:]):
        return state
    work = expected.seconds / costs.rate * min(1.0, sum(not call.cached for call in calls) / expected.calls)
    # Older waves count for less, since the candidates keep changing.
    return state.but(
        rollout_seconds=state.rollout_seconds / 2 + time.perf_counter() - started,
        rollout_work=state.rollout_work / 2 + work,
    )


async def observe(
    run: Run, program: SystemCandidate, genome: Genome, rows: Sequence[Row], indices: Sequence[int]
) -> list[Observation]:
    rollouts = await run.parts.evaluator.evaluate(program, [rows[index] for index in indices])
    if len(rollouts) != len(indices):
        raise UserError(
            f"The evaluator returned {len(rollouts)} rollouts for {len(indices)} rows. Return one for each."
        )
    observations = []
    given = [(rows[index], rollout) for index, rollout in zip(indices, rollouts, strict=True)]
    own = await run.own_scorers.score_all([(rollout.trace, row) for row, rollout in given], run.gateway)
    for index, (row, rollout), scores in zip(indices, given, own, strict=True):
        signal = _signal(program, row, rollout)
        observations.append(Observation(index, genome, rollout.trace, rollout.score, signal, rollout.feedback, scores))
    return observations


def _signal(program: SystemCandidate, row: Row, rollout: Rollout) -> float | None:
    """The score, smoothed by the right label's probability where the model gives one."""
    if rollout.score is None:
        return -math.inf if rollout.at_fault else None
    choices, step = program.modules[program.graph.output].choices, rollout.trace.steps.get(program.graph.output)
    if (
        program.metric == "exact_match"
        and not program.executor
        and step
        and step.logprobs
        and row[program.target] in choices
    ):
        return (rollout.score + math.exp(step.logprobs[choices.index(row[program.target])])) / 2
    return rollout.score
