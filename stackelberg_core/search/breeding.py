"""The mutate stage: decides who rewrites which module, runs them all at once, and keeps the edits."""

import math
import time
from collections import Counter
from dataclasses import dataclass

import numpy as np

from stackelberg_core.errors import BudgetError, CallError, ContextError
from stackelberg_core.hashing import seed_of
from stackelberg_core.models.protocol import Message, Request
from stackelberg_core.program.executor import gather
from stackelberg_core.search.beliefs import Beliefs
from stackelberg_core.search.diffing import Differ, Rewrite
from stackelberg_core.search.evidence import unit_scale
from stackelberg_core.search.feedback import Failure, Feedback, as_case, blame, common_patterns, diagnose, pick_failures
from stackelberg_core.search.mutators import BaseMutator
from stackelberg_core.search.options import demo_options
from stackelberg_core.search.run import Run
from stackelberg_core.search.space import rough_tokens
from stackelberg_core.search.state import Genome, Proposal, SearchState

_CASES, _CASES_FOR_A_LOCAL_MODEL = 8, 4
_ROLLOUTS_A_PROPOSAL = 8  # fewer could not test what it brings
_MOST_PROPOSALS = 32  # in a round
_FIRST_LOCAL_PROPOSALS = 4
_HOSTED_REPLY_TOKENS = 6000  # room for a reasoning model's thoughts
_HOPED_GAIN = 0.02  # a proposal's worth before any is tested, as a share of the score
_HOPE_WITHOUT_FAILURES = 0.05  # for a mutator that is shown none, relative to one that is


@dataclass(frozen=True)
class _Job:
    number: int
    mutator: BaseMutator
    module: str
    parent: Genome
    rival: Genome
    failures: list[Failure]


async def mutate(run: Run, state: SearchState) -> SearchState:
    if state.round == 0:
        return state
    run.evidence.restore(state.parts)
    run.announce(f"round {state.round}: writing changes")
    beliefs, rng = run.beliefs(state), run.random("mutate", state.round)
    space, is_last = beliefs.space, state.round >= state.planned_rounds
    options = [] if is_last else demo_options(space, state.best, run.spec.search.demos, state.round, rng)
    # Demos change which rows fail, so the first ones are tried before anything is rewritten.
    waits_for_demos = options and not any(option.kind == "demos" for option in space.options.values())
    failures = _failures(beliefs, state.best)
    jobs = [] if waits_for_demos else _plan_jobs(run, state, beliefs, failures, rng)
    started = time.perf_counter()
    rewrites = await gather(lambda job: _rewrite(run, beliefs, failures, job), jobs)
    differ = Differ(space, state.round, [rewrite.text for rewrite in rewrites if rewrite])
    proposals = [
        Proposal(
            round=state.round,
            author=job.mutator.name,
            module=job.module,
            shown=_edits_of(beliefs, job.parent, job.module),
            rows=tuple(failure.observation.row for failure in job.failures),
            edits=differ.add(rewrite) if rewrite else (),
        )
        for job, rewrite in zip(jobs, rewrites, strict=True)
    ]
    return state.but(
        changes=(*differ.changes, *options),
        proposals=(*state.proposals, *proposals),
        mutation_seconds=state.mutation_seconds + (time.perf_counter() - started) * bool(run.spec.budget.minutes),
        parts=run.evidence.save("mutate", state.round, ()) if jobs else state.parts,
    )


def proposal_gains(state: SearchState, beliefs: Beliefs) -> list[float]:
    """What each proposal's new edits are expected to add, as a share of the score."""
    worth = dict(zip(beliefs.space.edits, np.maximum(beliefs.edit_effects.mean(0), 0), strict=True))
    return [float(sum(worth.pop(index, 0.0) for index in proposal.edits)) for proposal in state.proposals]


def _failures(beliefs: Beliefs, best: Genome) -> list[Failure]:
    """The latest failure on each row, under the best options where there are any."""
    space, options = beliefs.space, beliefs.space.options_in(best)
    low, span = unit_scale(space.observations)
    passing = beliefs.forecast([best])[0][0]
    latest = {}
    for seen in space.observations:
        failed = seen.signal is not None and (seen.score is None or seen.score < low + 0.99 * span)
        if failed and seen.trace.answer is not None and space.options_in(seen.genome) == options:
            latest[seen.row] = seen
    return [
        Failure(seen, *diagnose(space.baseline, space.rows[row], seen), 1 - passing[beliefs.units[row, options]])
        for row, seen in latest.items()
    ]


def _plan_jobs(
    run: Run, state: SearchState, beliefs: Beliefs, failures: list[Failure], rng: np.random.Generator
) -> list[_Job]:
    space, gains = beliefs.space, proposal_gains(state, beliefs)
    if not space.tunable or not failures or not run.parts.mutators:
        return []

    def hope(prior: float, weight: float, **match: str) -> tuple[float, float]:
        """The shape and scale of a gamma belief about the gain of one more such proposal."""
        alike = [
            g for p, g in zip(state.proposals, gains, strict=True) if all(getattr(p, k) == v for k, v in match.items())
        ]
        return (prior * weight + sum(alike)) / _HOPED_GAIN * 16, _HOPED_GAIN / 16 / (weight + len(alike))

    mutators = run.parts.mutators
    priors = [_HOPED_GAIN * (1 if m.reads_failures else _HOPE_WITHOUT_FAILURES) for m in mutators]
    by_mutator = [hope(prior, 2, author=mutator.name) for mutator, prior in zip(mutators, priors, strict=True)]
    count = _proposal_count(run, state, beliefs, max(shape * scale for shape, scale in by_mutator))
    shares = blame(failures)
    weights = np.array([(shares[name] + 0.5) * math.prod(hope(_HOPED_GAIN, 6, module=name)) for name in space.tunable])
    turns = np.searchsorted(weights.cumsum() / weights.sum(), (np.arange(count) + rng.random()) / max(count, 1))
    shown = {
        name: Counter(row for p in state.proposals if p.module == name for row in p.rows) for name in space.tunable
    }
    size = _CASES_FOR_A_LOCAL_MODEL if run.spec.language_models()["reflection"].is_local else _CASES
    jobs = []
    for number, turn in enumerate(turns, len(state.proposals)):
        module, mutator = space.tunable[turn], mutators[int(np.argmax([rng.gamma(*belief) for belief in by_mutator]))]
        picked = pick_failures(failures, module, shown[module], size, rng) if mutator.reads_failures else []
        shown[module].update(failure.observation.row for failure in picked)
        parent, rival = (beliefs.optima[index] for index in rng.integers(len(beliefs.optima), size=2))
        jobs.append(_Job(number, mutator, module, state.best if mutator.rewords else parent, rival, picked))
    return jobs


def _proposal_count(run: Run, state: SearchState, beliefs: Beliefs, hoped_gain: float) -> int:
    """Early rounds write more, since their edits have longer to be tested. A model that brings little gets little."""
    plan, best = run.plan(state), beliefs.space.program(state.best)
    rounds_left = state.planned_rounds - state.round + 1
    allowance = (plan.for_search(best) - run.budget_used()) / rounds_left
    tilt = 1.4 * (rounds_left / state.planned_rounds) ** 0.5
    share = min(0.9, run.spec.search.mutation_rate * tilt) * min(1.0, hoped_gain / (_HOPED_GAIN / 2))
    testable = allowance / (plan.rollout(best) * _ROLLOUTS_A_PROPOSAL) * share / 0.4
    count = min(allowance * share / plan.reflection(), testable, _MOST_PROPOSALS)
    useful = sum(bool(proposal.edits) for proposal in state.proposals)
    if run.spec.language_models()["reflection"].is_local:
        count = min(count, _FIRST_LOCAL_PROPOSALS + 2 * useful - (len(state.proposals) - useful) // 2)
    elif len(state.proposals) >= 4:
        count = min(count, 3 * useful + (len(state.proposals) < 12))
    return max(0, round(count), int(share > 0 and not state.proposals))


def _edits_of(beliefs: Beliefs, genome: Genome, module: str) -> Genome:
    return tuple(index for index in beliefs.space.of_module(genome, module) if index in beliefs.space.edits)


async def _rewrite(run: Run, beliefs: Beliefs, failures: list[Failure], job: _Job) -> Rewrite | None:
    space, parent = beliefs.space, beliefs.space.program(job.parent)
    model = run.spec.language_models()["reflection"]
    instruction_tokens = round(2 * rough_tokens(parent.modules[job.module].instruction))
    most = instruction_tokens + (120 if model.is_local and not model.thinking else _HOSTED_REPLY_TOKENS)

    async def ask(prompt: str) -> str | None:
        seed = seed_of(run.spec.seed, job.number)
        request = Request((Message("user", prompt),), most, temperature=0.7 if model.is_local else 1, seed=seed)
        try:
            reply = await run.gateway.complete("reflection", request, "reflection", job.module)
        except (CallError, ContextError, BudgetError):
            return None
        return None if reply.truncated else reply.text

    cases = tuple(as_case(parent, job.module, space.rows[f.observation.row], f) for f in job.failures)
    rival = space.instruction(job.rival, job.module)
    child = await job.mutator.mutate(
        parent, Feedback(job.module, cases, common_patterns(failures, job.module), rival, ask)
    )
    if child is None:
        return None
    leaders = parent.graph.leaders_of(job.module)
    upstream = {i for f in job.failures for leader in leaders for i in _edits_of(beliefs, f.observation.genome, leader)}
    return Rewrite(
        module=job.module,
        author=job.mutator.name,
        text=child.modules[job.module].instruction.strip(),
        shown=_edits_of(beliefs, job.parent, job.module),
        rewords=job.mutator.rewords,
        seen_inputs=[case.row[column] for case in cases for column in parent.graph.columns],
        answers=tuple(sorted(upstream)),
    )
