"""Chooses the rows that each candidate of a population is run on."""

from bisect import bisect_right
from collections import Counter, defaultdict
from functools import cache
from itertools import cycle

from stackelberg_core.datasets.rows import SOURCE
from stackelberg_core.models.budget import Usage
from stackelberg_core.payoff.weak_spots import MOST_ROLLOUTS
from stackelberg_core.search.beliefs import Beliefs
from stackelberg_core.search.costs import Costs
from stackelberg_core.search.evidence import by_candidate
from stackelberg_core.search.plan import Plan
from stackelberg_core.search.space import Space
from stackelberg_core.search.state import Genome

Wave = dict[Genome, list[int]]
_Step = tuple[str, Genome]  # a module, with the changes that shape its output

_NEW_ROW_SHARE = 0.25
_FEWEST_ROWS_AN_OPTION = 16
_SETUP_SHARE = 0.25  # of a local model's work may go to reading new prefixes


class WaveCosts:
    """A module that has been run on a row under the same leaders costs nothing there again."""

    def __init__(self, space: Space, costs: Costs) -> None:
        self._space, graph = space, space.baseline.graph
        self._upstream = {name: {name, *graph.leaders_of(name)} for name in graph.players}
        self._steps = cache(self._steps_of)
        self._step_cost = cache(lambda name, genome: costs.step(space.program(genome), name))
        self._setup_cost = cache(lambda genome: costs.setup(space.program(genome)))
        self._done: dict[_Step, set[int]] = defaultdict(set)
        for genome, seen in by_candidate(space.observations).items():
            for step in self._steps(genome):
                self._done[step].update(o.row for o in seen)

    def usage(self, wave: Wave) -> Usage:
        wanted: dict[_Step, set[int]] = defaultdict(set)
        for genome, rows in wave.items():
            for step in self._steps(genome):
                wanted[step].update(rows)
        counts = [(step, len(wanted[step] - self._done[step])) for step in sorted(wanted)]
        return sum([*(self._step_cost(*step) * count for step, count in counts), *map(self._setup_cost, wave)], Usage())

    def _steps_of(self, genome: Genome) -> list[_Step]:
        changes = self._space.changes
        return [(name, tuple(i for i in genome if changes[i].module in up)) for name, up in self._upstream.items()]


class _Group:
    """Candidates that share their options, and the rollouts that they could be given."""

    def __init__(self, beliefs: Beliefs, members: list[Genome], new_share: float) -> None:
        space, options = beliefs.space, beliefs.space.options_in(members[0])
        in_prompt = {demo.source for i in options if not space.options[i].nearest for demo in space.demos(i)}
        done = {(seen.genome, seen.row) for seen in space.observations if space.options_in(seen.genome) == options}
        times = Counter(row for _, row in done)
        # New rows go in order, so that options meet on the same ones.
        new_rows = [row for row in beliefs.row_order if row not in times and space.rows[row][SOURCE] not in in_prompt]
        rare = [space.reach[space.options[i].module] for i in options if space.options[i].module in space.reach]
        if rare:  # an option on a branch shows only on the rows that take it
            new_rows.sort(key=lambda row: -sum(1 / share for reached, share in rare if row in reached))
        self._new = list(zip(cycle([genome for genome in members if genome in beliefs.optima] or members), new_rows))
        self._new_share, ranked = new_share, []
        # A known row goes to the candidate that would teach most there.
        teaching = beliefs.forecast(members)[1] if space.edits else None
        for row, count in times.items():
            unit = beliefs.units.get((row, options))
            if teaching is not None and unit is not None and count < 2 * MOST_ROLLOUTS:
                trials = [(teaching[at, unit], at) for at, genome in enumerate(members) if (genome, row) not in done]
                if trials:
                    value, at = max(trials)
                    ranked.append(
                        (-value * beliefs.attention[row] * (0.3 if count >= MOST_ROLLOUTS else 1), row, members[at])
                    )
        self._repeats = [(genome, row) for _, row, genome in sorted(ranked)]

    def take(self, count: int) -> list[tuple[Genome, int]]:
        repeats = self._repeats[: count - min(len(self._new), round(count * self._new_share))]
        return repeats + self._new[: count - len(repeats)]


def design_wave(beliefs: Beliefs, population: list[Genome], plan: Plan, allowance: float) -> Wave:
    """Rollouts worth `allowance`, shared among as many of the population's choices of options as it can test."""
    space, costs = beliefs.space, WaveCosts(beliefs.space, plan.costs)
    by_options: dict[Genome, list[Genome]] = defaultdict(list)
    for genome in population:
        by_options[space.options_in(genome)].append(genome)
    # A flat root keeps runners-up in the race, which picking a winner needs. Among the untried, a lead is only noise.
    weights = [len(members) ** 0.25 if space.is_tried(options) else 1.0 for options, members in by_options.items()]
    groups: list[tuple[_Group, float]] = []

    def wave_of(scale: int, among: list[tuple[_Group, float]]) -> Wave:
        wave: Wave = defaultdict(list)
        for genome, row in (pair for group, weight in among for pair in group.take(int(scale * weight))):
            wave[genome].append(row)
        return wave

    def price(scale: int, among: list[tuple[_Group, float]]) -> float:
        return round(plan.budget.share(costs.usage(wave_of(scale, among))), 9)

    for members, weight in zip(by_options.values(), weights, strict=True):
        program = space.program(members[0])
        rollouts = allowance / plan.rollout(program) * weight / sum(weights)
        spare, setup = _SETUP_SHARE * rollouts * plan.costs.rollout(program).seconds, plan.costs.setup(program).seconds
        distinct = list(dict.fromkeys(members))[: 1 + max(0, int(spare / setup)) if setup else None]
        new_share = 1.0 if groups else max(_NEW_ROW_SHARE, 1 - weight / sum(weights))
        more = [*groups, (_Group(beliefs, distinct, new_share), weight)]
        if not groups or price(_FEWEST_ROWS_AN_OPTION, [(group, 1.0) for group, _ in more]) <= allowance:
            groups = more
    fitting = bisect_right(range(len(space.rows) + 1), allowance, key=lambda scale: price(scale, groups))
    return wave_of(max(0, fitting - 1), groups)
