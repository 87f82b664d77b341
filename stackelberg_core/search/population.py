"""Chooses the candidates of one wave."""

from itertools import combinations, zip_longest
from statistics import fmean

import numpy as np

from stackelberg_core.search.beliefs import Beliefs
from stackelberg_core.search.space import Space
from stackelberg_core.search.spec import SearchSettings
from stackelberg_core.search.state import Genome

_FRESH_SHARE = 0.4
_SURELY_GOOD, _SURELY_BAD = 0.9, 0.08  # an edit's chance of paying


def draw_population(beliefs: Beliefs, settings: SearchSettings, rng: np.random.Generator) -> list[Genome]:
    """The best so far, fresh starts with whatever is untried, the other elites, then offspring by Thompson sampling."""
    space, size, optima = beliefs.space, settings.population_size, beliefs.optima
    distinct = list(dict.fromkeys(optima))
    ranked = [distinct[index] for index in np.argsort(-beliefs.values(distinct, net=True).mean(0), kind="stable")]
    elites = ranked[: round(size * settings.elite_ratio)]
    fresh = [space.with_option(ranked[0], index) for index in _untried_options(space)]
    new_options = len(fresh)
    chance = (beliefs.edit_effects > 0).mean(0)
    count = round(size * _FRESH_SHARE) if space.edits else 0
    for boldness in np.linspace(1, 0.25, count):
        # From nearly every doubtful edit at once, which clears many in one rollout, to a few, which tells them apart.
        taken = rng.random(len(chance)) < np.where((chance > _SURELY_GOOD) | (chance < _SURELY_BAD), chance, boldness)
        edits = np.array(list(space.edits))[taken].tolist()
        fresh.append(beliefs.within_limits(tuple(sorted([*space.options_in(ranked[0]), *edits]))))
    offspring = [optima[index] for index in 1 + rng.permutation(len(optima) - 1)[:size]]
    return [*elites[:1], *fresh[:new_options], *offspring[:2], *elites[1:], *fresh[new_options:], *offspring[2:]][:size]


def _untried_options(space: Space) -> list[int]:
    """The modules take turns, followers first: they reuse their leaders' outputs, and so cost little."""
    untried = sorted(space.untried_options)
    by_module = ([i for i in untried if space.options[i].module == name] for name in reversed(space.tunable))
    return [index for turn in zip_longest(*by_module) for index in turn if index is not None]


def diversity(population: list[Genome]) -> float:
    """The mean Jaccard distance between the candidates' sets of changes."""
    sets = [set(genome) for genome in population]
    return fmean([len(a ^ b) / (len(a | b) or 1) for a, b in combinations(sets, 2)] or [0])
