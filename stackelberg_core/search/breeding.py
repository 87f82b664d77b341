"""The mutate stage: adds options, runs a round's rewrites all at once, and keeps their edits."""

import time

from stackelberg_core.errors import BudgetError, CallError, ContextError
from stackelberg_core.hashing import seed_of
from stackelberg_core.models.protocol import Message, Request
from stackelberg_core.program.executor import gather
from stackelberg_core.search.assignments import Assignment, assign, lasting_failures
from stackelberg_core.search.diffing import Differ, Rewrite
from stackelberg_core.search.feedback import Failure, Feedback, as_case, common_patterns
from stackelberg_core.search.options import demo_options
from stackelberg_core.search.run import Run
from stackelberg_core.search.seeding import library_rewrites
from stackelberg_core.search.space import Space, rough_tokens
from stackelberg_core.search.state import Proposal, SearchState

# A reply's limit is twice the instruction, and this many tokens more.
_SPARE_TOKENS_LOCAL, _SPARE_TOKENS = 120, 900
_THINKING_TOKENS_LOCAL = 4096


async def mutate(run: Run, state: SearchState) -> SearchState:
    if state.round == 0:
        return state
    run.evidence.restore(state.parts)
    run.announce(f"round {state.round}: writing changes")
    beliefs, rng = run.beliefs(state), run.random("mutate", state.round)
    space, is_last = beliefs.space, state.round >= state.planned_rounds
    options = [] if is_last else demo_options(space, state.best, run.spec.search, state.round, rng)
    # Demos change which rows fail, so the first ones are tried before anything is rewritten.
    waits_for_demos = options and not any(option.kind == "demos" for option in space.options.values())
    failures = lasting_failures(beliefs, state.best)
    jobs = [] if waits_for_demos else assign(run, state, failures, rng)
    started = time.perf_counter()
    rewrites = await gather(lambda job: _rewrite(run, space, failures, *job), enumerate(jobs, len(state.proposals)))
    seconds = time.perf_counter() - started if run.spec.budget.minutes else 0.0
    seeds = library_rewrites(run, space) if run.spec.search.library and state.round == 1 else []
    differ = Differ(space, state.round, [rewrite.text for rewrite in (*rewrites, *seeds) if rewrite])
    proposals = [
        Proposal(round=state.round, author=seed.author, module=seed.module, shown=(), rows=(), edits=differ.add(seed))
        for seed in seeds
    ]
    proposals += [
        Proposal(
            round=state.round,
            author=job.mutator.name,
            module=job.module,
            shown=space.edits_in(job.parent, job.module),
            rows=tuple(failure.observation.row for failure in job.failures),
            edits=differ.add(rewrite) if rewrite else (),
            responds_to=job.responds_to,
        )
        for job, rewrite in zip(jobs, rewrites, strict=True)
    ]
    return state.but(
        changes=(*differ.changes, *options),
        proposals=(*state.proposals, *proposals),
        mutation_seconds=state.mutation_seconds + seconds,
        parts=run.evidence.save("mutate", state.round, ()) if jobs else state.parts,
    )


async def _rewrite(run: Run, space: Space, failures: list[Failure], number: int, job: Assignment) -> Rewrite | None:
    parent, model = space.program(job.parent), run.spec.language_models()["reflection"]
    needed = round(2 * rough_tokens(parent.modules[job.module].instruction))
    needed += _SPARE_TOKENS_LOCAL if model.is_local else _SPARE_TOKENS
    temperature, seed = 0.7 if model.is_local else 1, seed_of(run.spec.seed, number)

    async def ask(prompt: str) -> str | None:
        most = needed + model.thinking * _THINKING_TOKENS_LOCAL
        request = Request((Message("user", prompt),), most, temperature=temperature, seed=seed)
        try:
            reply = await run.gateway.complete("reflection", request, "reflection", job.module)
        except (CallError, BudgetError, ContextError):
            return None
        return None if reply.truncated else reply.text

    cases = tuple(as_case(parent, job.module, space.rows[f.observation.row], f) for f in job.failures)
    patterns, rival = common_patterns(failures, job.module), space.instruction(job.rival, job.module)
    if (child := await job.mutator.mutate(parent, Feedback(job.module, cases, patterns, rival, ask))) is None:
        return None
    leaders = parent.graph.leaders_of(job.module)
    upstream = {i for f in job.failures for leader in leaders for i in space.edits_in(f.observation.genome, leader)}
    return Rewrite(
        module=job.module,
        author=job.mutator.name,
        text=child.modules[job.module].instruction.strip(),
        shown=space.edits_in(job.parent, job.module),
        rewords=job.mutator.rewords,
        seen_inputs=[case.row[column] for case in cases for column in parent.graph.columns],
        answers=tuple(sorted(upstream)),
    )
