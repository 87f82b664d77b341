"""Decides how many rewrites a round gets, and for each: the mutator, the module and the failures shown."""

import math
from collections import Counter
from dataclasses import dataclass, replace

import numpy as np

from stackelberg_core.search.beliefs import Beliefs
from stackelberg_core.search.feedback import Failure, blame, failures_among, pick_failures
from stackelberg_core.search.mutators import BaseMutator
from stackelberg_core.search.run import Run
from stackelberg_core.search.state import Genome, SearchState

_CASES, _CASES_FOR_A_LOCAL_MODEL = 8, 4
_ROLLOUTS_A_PROPOSAL = 3.2  # of a round's whole allowance; fewer could not test what it brings
_MOST_PROPOSALS = 32  # in a round
_FIRST_LOCAL_PROPOSALS = 4
_HOPED_GAIN = 0.02  # a proposal's worth before any is tested, as a share of the score
_HOPE_WITHOUT_FAILURES = 0.05  # for a mutator that is shown none, relative to one that is
_GAIN_UNIT = _HOPED_GAIN / 16  # the smaller, the sooner gains settle which mutator is called
_RESPONSES, _MOST_RESPONSES = 2, 4  # to one leader's edit, and in one round


@dataclass(frozen=True)
class Assignment:
    mutator: BaseMutator
    module: str
    parent: Genome
    rival: Genome
    failures: list[Failure]
    responds_to: int | None = None


def proposal_gains(state: SearchState, beliefs: Beliefs) -> list[float]:
    """What each proposal's new edits are expected to add, as a share of the score."""
    worth = dict(zip(beliefs.space.edits, np.maximum(beliefs.edit_effects.mean(0), 0), strict=True))
    return [float(sum(worth.pop(index, 0.0) for index in proposal.edits)) for proposal in state.proposals]


def lasting_failures(beliefs: Beliefs, best: Genome) -> list[Failure]:
    """Failures under the best options, weighed by the chance that the best candidate fails there too."""
    own = [
        replace(failure, pattern="the output fell short of its own metric", suspects=(name,))
        for name, its in beliefs.own.items()
        if beliefs.space.baseline.modules[name].metric
        for failure in lasting_failures(its, best)
    ]
    options, passing = beliefs.space.options_in(best), beliefs.forecast([best])[0][0]
    alike = (o for o in beliefs.space.observations if beliefs.space.options_in(o.genome) == options)
    shared = failures_among(
        beliefs.space, alike, lambda row: (1 - passing[beliefs.units[row, options]]) * beliefs.attention[row]
    )
    elsewhere = {failure.suspects[0] for failure in own}
    return own + [replace(f, suspects=tuple(s for s in f.suspects if s not in elsewhere)) for f in shared]


def assign(run: Run, state: SearchState, failures: list[Failure], rng: np.random.Generator) -> list[Assignment]:
    beliefs, mutators = run.beliefs(state), run.parts.mutators
    space, gains = beliefs.space, proposal_gains(state, beliefs)
    if not space.tunable or not failures or not mutators or not run.spec.search.mutation_rate:
        return []

    def hope(prior: float, weight: float, field: str, value: str) -> tuple[float, float]:
        """The shape and scale of a gamma belief about the gain of one more proposal with this author or module."""
        alike = [gain for p, gain in zip(state.proposals, gains, strict=True) if getattr(p, field) == value]
        return (prior * weight + sum(alike)) / _GAIN_UNIT, _GAIN_UNIT / (weight + len(alike))

    by_mutator = [
        hope(_HOPED_GAIN * (1 if mutator.reads_failures else _HOPE_WITHOUT_FAILURES), 2, "author", mutator.name)
        for mutator in mutators
    ]
    size = _CASES_FOR_A_LOCAL_MODEL if run.spec.language_models()["reflection"].is_local else _CASES
    assignments = _responses(run, state, failures, size, rng)
    count = max(0, _proposal_count(run, state, max(map(math.prod, by_mutator))) - len(assignments))
    shares = blame(failures)
    weights = np.array([(shares[m] + 0.5) * math.prod(hope(_HOPED_GAIN, 6, "module", m)) for m in space.tunable])
    if not (weights := weights * [any(m in f.observation.trace.steps for f in failures) for m in space.tunable]).any():
        return assignments
    shown = {m: Counter(row for p in state.proposals if p.module == m for row in p.rows) for m in space.tunable}
    for turn in np.searchsorted(weights.cumsum() / weights.sum(), (np.arange(count) + rng.random()) / max(count, 1)):
        module, mutator = space.tunable[turn], mutators[int(np.argmax([rng.gamma(*belief) for belief in by_mutator]))]
        picked = pick_failures(failures, module, shown[module], size, rng) if mutator.reads_failures else []
        shown[module].update(failure.observation.row for failure in picked)
        # A posterior draw leaves doubtful edits out now and then, which lets them be proposed again.
        parent, rival = (beliefs.optima[index] for index in rng.integers(len(beliefs.optima), size=2))
        assignments.append(Assignment(mutator, module, state.best if mutator.rewords else parent, rival, picked))
    return assignments


def _responses(
    run: Run, state: SearchState, failures: list[Failure], size: int, rng: np.random.Generator
) -> list[Assignment]:
    """An edit that reshapes a leader's output may need its followers to adapt, so they are shown rows it broke."""
    beliefs = run.beliefs(state)
    space, readers = beliefs.space, [mutator for mutator in run.parts.mutators if mutator.reads_failures]
    lasting = {failure.observation.row: failure.weight for failure in failures}
    assignments = []
    for index in beliefs.reshaping if readers else ():
        under_it = (seen for seen in space.observations if index in seen.genome)
        broken = failures_among(space, under_it, lambda row: 1.05 - lasting.get(row, 0.0))
        for follower in space.tunable if broken else ():
            if space.changes[index].module in space.baseline.graph.reads[follower]:
                asked = sum((p.responds_to, p.module) == (index, follower) for p in state.proposals)
                for _ in range(_RESPONSES - asked):
                    if picked := pick_failures(broken, follower, {}, size, rng):
                        assignments.append(Assignment(readers[0], follower, state.best, state.best, picked, index))
    return assignments[: min(_MOST_RESPONSES, _proposal_count(run, state, _HOPED_GAIN))]


def _proposal_count(run: Run, state: SearchState, hoped_gain: float) -> int:
    """Early rounds write more, since their edits have longer to be tested. A model that brings little gets little."""
    plan, best = run.plan(state), run.space(state).program(state.best)
    rounds_left = state.planned_rounds - state.round + 1
    allowance = (plan.for_search(best) - run.budget_used()) / rounds_left
    tilt = 1.4 * (rounds_left / state.planned_rounds) ** 0.5
    share = min(0.9, run.spec.search.mutation_rate * tilt) * min(1.0, hoped_gain / (_HOPED_GAIN / 2))
    count = min(allowance * share / max(plan.reflection(), plan.rollout(best) * _ROLLOUTS_A_PROPOSAL), _MOST_PROPOSALS)
    tried, useful = len(state.proposals), sum(bool(proposal.edits) for proposal in state.proposals)
    if run.spec.language_models()["reflection"].is_local:
        count = min(count, _FIRST_LOCAL_PROPOSALS + 2 * useful - (tried - useful))
    elif tried >= 4:
        count = min(count, 3 * useful + (tried < 12))
    return max(round(count), int(not tried))
