"""Says what each change was worth, and which candidates trade score against tokens best."""

from statistics import fmean

import numpy as np

from stackelberg_core.search.beliefs import Beliefs
from stackelberg_core.search.equilibrium import estimate
from stackelberg_core.search.evidence import by_candidate, candidate_id
from stackelberg_core.search.result import Gain, Tradeoff
from stackelberg_core.search.run import Run
from stackelberg_core.search.state import Genome, SearchState


def effect_of(beliefs: Beliefs, best: Genome, index: int) -> Gain:
    """The best candidate with the change against the same without it, with a 95% credible interval."""
    space = beliefs.space
    within = space.with_option(best, index) if index in space.options else tuple(sorted({*best, index}))
    without = tuple(other for other in within if other != index)
    before, after = beliefs.in_metric_units(beliefs.values([without, within])).T
    low, high = np.quantile(after - before, [0.025, 0.975])
    return Gain(mean=(after - before).mean(), low=low, high=high)


def record_changes(run: Run, state: SearchState, beliefs: Beliefs, kept: Genome) -> dict[int, Gain]:
    def host(index: int) -> Genome:
        return next((genome for genome, _ in state.commitment if index in genome), state.best)

    effects = {index: effect_of(beliefs, host(index), index) for index in range(len(state.changes))}
    rows = [
        change.model_dump(include={"module", "kind", "author", "round"})
        | {"change_id": index, "description": beliefs.space.describe(index), "kept": index in kept}
        | {"proposals": sum(index in proposal.edits for proposal in state.proposals)}
        | {"effect": effects[index].mean, "effect_low": effects[index].low, "effect_high": effects[index].high}
        for index, change in enumerate(state.changes)
    ]
    run.tables.write("changes", "all", rows)
    return effects


def record_candidates(run: Run, state: SearchState, beliefs: Beliefs) -> list[Tradeoff]:
    """Returns the Pareto front of estimated score against predicted tokens a row, cheapest first."""
    costs, seen = run.plan(state).costs, by_candidate(beliefs.space.observations)
    genomes = list(dict.fromkeys([*seen, state.best, *(genome for genome, _ in state.commitment)]))
    rows = []
    for genome, value in zip(genomes, estimate(beliefs, genomes), strict=True):
        scores = [o.score for o in seen.get(genome, []) if o.score is not None]
        rows.append(
            {"candidate_id": candidate_id(genome), "changes": list(genome), "rollouts": len(scores)}
            | {"round": max((state.changes[index].round for index in genome), default=0), "estimate": value}
            | {
                "mean_score": fmean(scores) if scores else None,
                "tokens": round(costs.rollout(beliefs.space.program(genome)).tokens, 2),
            }
        )
    run.tables.write("candidates", "all", rows)
    front: list[Tradeoff] = []
    for point in sorted(map(Tradeoff.model_validate, rows), key=lambda point: (point.tokens, -point.estimate)):
        if not front or point.estimate > front[-1].estimate:
            front.append(point)
    return front
