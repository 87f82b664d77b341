"""Chooses the candidates of one wave, and the rows that each is run on."""

from collections import Counter, defaultdict
from itertools import combinations, cycle
from statistics import fmean

import numpy as np

from stackelberg_core.payoff.weak_spots import MOST_ROLLOUTS
from stackelberg_core.search.beliefs import Beliefs
from stackelberg_core.search.plan import Plan
from stackelberg_core.search.spec import SearchSettings
from stackelberg_core.search.state import Genome

Wave = dict[Genome, list[int]]

_FRESH_SHARE = 0.4
_SURELY_GOOD, _SURELY_BAD = 0.9, 0.08  # an edit's chance of paying
_NEW_ROW_SHARE = 0.25
_FEWEST_ROWS_AN_OPTION = 16
_SETUP_SHARE = 0.25  # of a local model's work may go to reading new prefixes


def draw_population(beliefs: Beliefs, settings: SearchSettings, rng: np.random.Generator) -> list[Genome]:
    """The best so far, fresh starts with whatever is untried, the other elites, then offspring by Thompson sampling."""
    space, size, optima = beliefs.space, settings.population_size, beliefs.optima
    distinct = list(dict.fromkeys(optima))
    ranked = [distinct[index] for index in np.argsort(-beliefs.values(distinct, net=True).mean(0), kind="stable")]
    elites = ranked[: round(size * settings.elite_ratio)]
    tried = {index for genome in {seen.genome for seen in space.observations} for index in genome}
    untried: dict[tuple[str, str], list[int]] = defaultdict(list)
    for index, option in space.options.items():
        if index not in tried:
            untried[option.module, option.kind].append(index)
    fresh = []
    for turn in range(max(map(len, untried.values()), default=0)):
        taken = {slot: ids[turn] for slot, ids in untried.items() if turn < len(ids)}
        rest = [i for i in ranked[0] if (space.changes[i].module, space.changes[i].kind) not in taken]
        fresh.append(tuple(sorted([*rest, *taken.values()])))
    chance = (beliefs.edit_effects > 0).mean(0)
    count = round(size * _FRESH_SHARE) if space.edits else 0
    for boldness in np.linspace(1, 0.25, count):
        # From nearly every doubtful edit at once, which clears many in one rollout, to a few, which tells them apart.
        taken = rng.random(len(chance)) < np.where((chance > _SURELY_GOOD) | (chance < _SURELY_BAD), chance, boldness)
        edits = np.array(list(space.edits))[taken].tolist()
        fresh.append(beliefs.within_limits(tuple(sorted([*space.options_in(ranked[0]), *edits]))))
    offspring = [optima[index] for index in 1 + rng.permutation(len(optima) - 1)[:size]]
    new_options = max(map(len, untried.values()), default=0)
    return [*elites[:1], *fresh[:new_options], *offspring[:2], *elites[1:], *fresh[new_options:], *offspring[2:]][:size]


def diversity(population: list[Genome]) -> float:
    """The mean Jaccard distance between the candidates' sets of changes."""
    sets = [set(genome) for genome in population]
    return fmean([len(a ^ b) / (len(a | b) or 1) for a, b in combinations(sets, 2)] or [0])


def design_wave(beliefs: Beliefs, population: list[Genome], plan: Plan, allowance: float) -> Wave:
    """Rollouts worth `allowance`, shared among the population's choices of options."""
    space = beliefs.space
    groups: dict[Genome, list[Genome]] = defaultdict(list)
    for genome in population:
        groups[space.options_in(genome)].append(genome)
    price = {options: plan.rollout(space.program(members[0])) for options, members in groups.items()}
    setup = {options: plan.budget.share(plan.costs.setup(space.program(m[0]))) for options, m in groups.items()}
    while len(groups) > 1 and sum(setup[o] + price[o] * _FEWEST_ROWS_AN_OPTION for o in groups) > allowance:
        groups.popitem()
    # The square root keeps runners-up in the race, which picking a winner needs.
    weight = {options: len(members) ** 0.5 for options, members in groups.items()}
    scale = (allowance - sum(setup[o] for o in groups)) / sum(weight[o] * price[o] for o in groups)
    new_share = max(_NEW_ROW_SHARE, 1 - weight[next(iter(groups))] / sum(weight.values()))
    wave: Wave = defaultdict(list)
    for options, members in groups.items():
        count, program = max(0, int(scale * weight[options] + 1e-6)), space.program(members[0])
        affordable = 1 + int(
            _SETUP_SHARE * count * plan.costs.work(program) / max(plan.costs.setup_work(program), 1e-9)
        )
        share = new_share if options == next(iter(groups)) else 1.0
        for genome, row in _assign_rows(beliefs, list(dict.fromkeys(members))[:affordable], count, share):
            wave[genome].append(row)
    return wave


def _assign_rows(beliefs: Beliefs, members: list[Genome], count: int, new_share: float) -> list[tuple[Genome, int]]:
    """New rows go in order, so that options meet on the same ones. Known rows go where they teach most."""
    space, options = beliefs.space, beliefs.space.options_in(members[0])
    in_prompt = {e.row for i in options if not space.options[i].nearest for e in space.options[i].examples}
    done = {(seen.genome, seen.row) for seen in space.observations if space.options_in(seen.genome) == options}
    times = Counter(row for _, row in done)
    new_rows = [row for row in range(len(space.rows)) if row not in times and row not in in_prompt]
    repeats = []
    if space.edits:
        teaching = beliefs.forecast(members)[1]
        for row in times:
            if times[row] < 2 * MOST_ROLLOUTS and (unit := beliefs.units.get((row, options))) is not None:
                trials = [(teaching[at, unit], at) for at, genome in enumerate(members) if (genome, row) not in done]
                if trials:
                    value, at = max(trials)
                    repeats.append((-value * (0.3 if times[row] >= MOST_ROLLOUTS else 1), row, members[at]))
    repeats = sorted(repeats)[: count - min(len(new_rows), round(count * new_share))]
    fresh = zip(
        cycle([genome for genome in members if genome in beliefs.optima] or members), new_rows[: count - len(repeats)]
    )
    return [*((genome, row) for _, row, genome in repeats), *fresh]
