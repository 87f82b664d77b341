"""The solve stage: builds the payoff table, finds its equilibrium, and decides whether to go on."""

import json
from collections import defaultdict
from statistics import fmean

import numpy as np

from stackelberg_core.payoff.surface import Floats
from stackelberg_core.search.assignments import proposal_gains
from stackelberg_core.search.beliefs import Beliefs
from stackelberg_core.search.evidence import candidate_id
from stackelberg_core.search.run import Run
from stackelberg_core.search.state import Genome, Mixed, Round, SearchState
from stackelberg_core.search.table import solved_table


def solve(run: Run, state: SearchState) -> SearchState:
    run.evidence.restore(state.parts)
    beliefs = run.beliefs(state)
    table, cell = solved_table(beliefs, run.parts.equilibrium_finder)
    best = table.genome(cell)
    mixture = beliefs.mixture(table.reachable(), best) if run.spec.is_contested else ()
    by_move = estimate_by_move(beliefs, mixture or ((best, 1.0),))
    values = beliefs.values([best, *beliefs.optima[1:]], net=True)
    record = Round(
        number=state.round,
        best=best,
        mixture=mixture,
        estimate=min(by_move.values()),
        stability=table.stability(cell),
        regret=float(np.maximum(values[:, 1:].diagonal() - values[:, 0], 0).mean()),
        coupling=table.coupling(),
        diversity=state.diversity,
        budget_used=run.budget_used(),
    )
    game = {"players": table.players, "strategies": table.strategies, "payoffs": table.game.payoffs.round(4).tolist()}
    game |= {"equilibrium": cell, "deviation_gains": table.deviation_gains(cell)}
    game |= {"own_payoffs": {name: payoffs.round(4).tolist() for name, payoffs in table.game.own.items()}}
    game |= {"commitment": [{"candidate_id": candidate_id(g), "share": share} for g, share in record.commitment]}
    game |= {"moves": by_move, "worst_move": min(by_move, key=by_move.__getitem__)}
    row = record.model_dump() | {"round": state.round, "value": record.estimate, "candidate_id": candidate_id(best)}
    run.tables.write("equilibria", f"{state.round:03}", [row | {"game": json.dumps(game)}])
    run.announce(f"round {state.round} solved", score=record.estimate, diversity=record.diversity)
    state = state.but(history=(*state.history, record))
    if state.round == 0 or (state.round == 1 and beliefs.space.options):  # demos change what a rollout costs
        state = state.but(planned_rounds=run.plan(state).rounds(beliefs.space.program(best)))
    return state.but(round=state.round + 1, stop_reason=_stop_reason(run, state, beliefs))


def estimate(beliefs: Beliefs, genomes: list[Genome]) -> list[float]:
    """Expected scores on the search's rows, against the adversary if there is one."""
    return list(map(float, _expected_scores(beliefs, genomes).min(1)))


def estimate_by_move(beliefs: Beliefs, commitment: Mixed) -> dict[str, float]:
    genomes, shares = zip(*commitment, strict=True)
    return dict(zip(beliefs.moves, (shares @ _expected_scores(beliefs, list(genomes))).tolist(), strict=True))


def _expected_scores(beliefs: Beliefs, genomes: list[Genome]) -> Floats:
    """[candidates, moves], with the smoothing of the signal taken out again."""
    space, gaps = beliefs.space, defaultdict(list)
    for seen in space.observations:
        if seen.score is not None and seen.signal is not None:
            gaps[space.options_in(seen.genome)].append(seen.score - seen.signal)
    shift = [[fmean(gaps[space.options_in(genome)] or [0])] for genome in genomes]
    return beliefs.in_metric_units(beliefs.by_move(genomes).mean(0) + shift)


def _stop_reason(run: Run, state: SearchState, beliefs: Beliefs) -> str | None:
    space, threshold = beliefs.space, run.spec.search.convergence_threshold
    plan, best = run.plan(state), space.program(state.best)
    if not space.tunable:
        return "every module is frozen"
    if state.round >= state.planned_rounds or plan.for_search(best) - run.budget_used() < 4 * plan.rollout(best):
        return "the budget for the search is spent"
    if state.round == 0:
        return None
    if not any(change.round >= state.round - 1 for change in state.changes) and state.history[-1].regret <= threshold:
        return "nothing new was proposed" if state.proposals else "no row fails, or nothing may change"
    lately = [
        g for p, g in zip(state.proposals, proposal_gains(state, beliefs), strict=True) if p.round >= state.round - 1
    ]
    settled = len(state.history) > 2 and len({record.best for record in state.history[-2:]}) == 1
    if settled and state.history[-1].regret < threshold and sum(lately) < threshold:
        return "the search converged"
    return None
