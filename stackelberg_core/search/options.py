"""Strategies beyond wording: fixed demos, nearest demos, demos from successful traces, and other settings."""

from collections import defaultdict
from itertools import accumulate, product, zip_longest
from statistics import fmean

import numpy as np

from stackelberg_core.search.adversary import is_perturbed, is_steered
from stackelberg_core.search.evidence import unit_scale
from stackelberg_core.search.space import Space, demo_tokens
from stackelberg_core.search.spec import SearchSettings
from stackelberg_core.search.state import Example, Genome, Option

_PROMPT_TOKENS = 1600  # the most that demos add to a prompt
_LARGEST_POOL = 2000
_FIRST_FIXED, _FIRST_NEAREST = (3, 20), (5,)
_SUCCESS = 0.8
_MOST_OPTIONS = 14  # for one module


def needs_traces(space: Space) -> bool:
    """Whether some demos can only be made from rollouts."""
    return bool(space.baseline.executor) or any(
        space.baseline.graph.reads[name] or not space.label_column(name) for name in space.tunable
    )


def setting_options(space: Space, settings: SearchSettings) -> list[Option]:
    return [
        Option(kind="settings", module=name, round=0, author=f"alternative {number}", settings=other)
        for name in space.tunable
        for number, other in enumerate(space.baseline.modules[name].settings_to_try, 1)
        if not (settings.portable and other.steer)
    ]


def demo_options(
    space: Space, best: Genome, settings: SearchSettings, number: int, rng: np.random.Generator
) -> list[Option]:
    """A first spread of sizes for each source of demos, and later the neighbours of the option that leads."""
    made: list[Option] = []
    perturbed = {index for index, row in enumerate(space.rows) if is_perturbed(row)}
    steered = {index for index, row in enumerate(space.rows) if is_steered(row)}  # their inputs repeat others'
    sources = list(product((True, False), (True, False) if perturbed else (False,)))
    for name in space.tunable:
        module = space.baseline.modules[name]
        known = [option for option in space.options.values() if (option.module, option.kind) == (name, "demos")]
        leader = next((space.options[i] for i in space.options_in(best) if space.options[i] in known), None)
        room = settings.demos - len(module.demos) - module.nearest
        for source in sources if room > 0 and len(known) < _MOST_OPTIONS else ():
            hidden = steered if source[1] else steered | perturbed
            pool = [e for e in _pool(space, name, best, labelled=source[0]) if e.row not in hidden]
            wanted = []
            if source not in map(_source, known):
                wanted = [(size, True) for size in _FIRST_NEAREST if not settings.portable] + [
                    (size, False) for size in _FIRST_FIXED
                ]
            elif leader and _source(leader) == source:
                size = leader.nearest or len(leader.examples)
                wanted = [(other, bool(leader.nearest)) for other in (size, 2 * size, (size + 1) // 2)]
            for size, nearest in wanted if len(pool) > 1 else ():
                author = (
                    ("nearest" if nearest else "fixed") + " bootstrapped" * (not source[0]) + " perturbed" * source[1]
                )
                blank = Option(kind="demos", module=name, round=number, author=author, perturbed=source[1])
                option = _filled(space, blank, pool, min(size, room), nearest, rng)
                if option and not any(_alike(option, other, leader) for other in known):
                    known.append(option)
                    made.append(option)
    return made


def _source(option: Option) -> tuple[bool, bool]:
    return option.examples[0].labelled, option.perturbed


def _alike(new: Option, old: Option, leader: Option | None) -> bool:
    """A size or a pool counts as new if it differs by half. The leading fixed set gets a rival of its own size."""
    sizes = [(len(new.examples), len(old.examples)), (new.nearest or 1, old.nearest or 1)]
    if new.author != old.author or any(max(pair) >= 1.5 * min(pair) for pair in sizes):
        return False
    return bool(new.nearest) or old is not leader or new.examples == old.examples


def _filled(
    space: Space, blank: Option, pool: list[Example], size: int, nearest: bool, rng: np.random.Generator
) -> Option | None:
    demos = {example: space.demo(blank.module, example) for example in pool}
    fitting = [example for example in pool if demo_tokens(demos[example]) <= _PROMPT_TOKENS / 2]
    if len(fitting) < 2:
        return None
    if nearest:
        affordable = int(_PROMPT_TOKENS / 2 / fmean(demo_tokens(demos[example]) for example in fitting))
        size = min(size, affordable, len(fitting) // 2)
        return blank.model_copy(update={"examples": tuple(fitting), "nearest": size})
    # Taking one of each answer in turn keeps a model from learning that one label is the usual one.
    by_answer = defaultdict(list)
    for index in rng.permutation(len(fitting)):
        by_answer[demos[fitting[index]].output].append(fitting[index])
    spread = [example for turn in zip_longest(*by_answer.values()) for example in turn if example][
        : min(size, len(fitting) // 2)
    ]
    totals = accumulate(demo_tokens(demos[example]) for example in spread)
    chosen = [example for example, total in zip(spread, totals, strict=True) if total <= _PROMPT_TOKENS]
    examples = tuple(chosen[index] for index in rng.permutation(len(chosen)))
    return blank.model_copy(update={"examples": examples})


def _pool(space: Space, name: str, best: Genome, *, labelled: bool) -> list[Example]:
    column, graph = space.label_column(name), space.baseline.graph
    if labelled and not column:
        return []
    if not labelled and column and (space.baseline.modules[name].choices or space.baseline.metric == "exact_match"):
        return []  # a successful output would only repeat the label
    if labelled and column and not graph.reads[name] and not graph.is_traced:
        return [Example(row=index) for index, row in enumerate(space.rows[:_LARGEST_POOL]) if row[column]]
    low, span = unit_scale(space.observations)
    leaders = {i for i in space.options_in(best) if space.changes[i].module in graph.leaders_of(name)}
    found: dict[int, tuple[bool, int]] = {}
    for index, seen in enumerate(space.observations):
        if seen.score is None or name not in seen.trace.steps or seen.trace.steps[name].truncated:
            continue
        if space.rows[seen.row][column or ""] if labelled else seen.score >= low + _SUCCESS * span:
            # Inputs like those that the best leaders give now are the most useful.
            found[seen.row] = max(found.get(seen.row, (False, 0)), (leaders <= set(seen.genome), index))
    return [Example(row=row, rollout=index, labelled=labelled) for row, (_, index) in sorted(found.items())][
        :_LARGEST_POOL
    ]
