"""The sentences that the terminal and the report share."""

from collections.abc import Iterator
from operator import attrgetter

from stackelberg_core.program.module import Module
from stackelberg_core.search.drift import Health
from stackelberg_core.search.result import Gain, KeptChange, Measure, Result, Spent


def interval(gain: Gain) -> str:
    return f"{gain.mean:+.3f} ({gain.low:+.3f} to {gain.high:+.3f})"


def verdict_sentence(result: Result) -> str:
    if not result.challenged:
        return _verdict_sentence(result)
    against = f"Compared with the champion, version {result.challenged}."
    return f"{against} {_verdict_sentence(result).replace('Your program', 'It')}"


def _verdict_sentence(result: Result) -> str:
    rows = f"{result.held_out_rows:,} held-out rows"
    better = "better in the worst case" if _of_kind(result, "move") else "better"
    if result.verdict == "improved":
        return f"The new program is {better}: on {rows}, the whole interval of its gain is above zero."
    if result.challenger_over_limit and result.cost_limit:
        found = "the challenger" if result.challenger_gain else "it, like all that the search found,"
        return f"Your program stays as it is: on {rows}, {found} costs more than the limit."
    if result.verdict == "inconclusive" and result.gain.mean <= 0:
        return f"The new program keeps to the cost limit, which yours does not. It is not {better} on {rows}."
    if result.verdict == "inconclusive":
        return f"The new program is ahead on {rows}, but that could be luck. More rows or budget would settle it."
    if gain := result.challenger_gain:
        return f"Your program stays as it is: the challenger was not ahead on {rows}, at {interval(gain)}."
    return "Your program stays as it is: the search found no change worth testing on the held-out rows."


def gain_sentence(result: Result) -> str:
    text = f"{interval(result.gain)}, {100 * result.confidence:.4g}% interval"
    return text + (f", tightened because this is look {result.look} at these rows" if result.look > 1 else "")


def score_facts(result: Result) -> dict[str, str]:
    """The verdict's figures, and those of the spec's other objectives."""
    moves = _of_kind(result, "move")
    facts = {"Before": f"{result.baseline.score:.3f}", "After": f"{result.best.score:.3f}"}
    for side in ("before", "after") if moves else ():
        facts[side.title()] += f" in the worst case ({min(moves, key=attrgetter(side)).name})"
    facts |= {"Gain": gain_sentence(result)} if result.changes else {}
    for measure in result.objectives:
        change = f"{measure.before:.3f} to {measure.after:.3f} on {measure.rows:,} rows"
        if measure.kind == "cost":
            change = f"{measure.before:,.4g} to {measure.after:,.4g} {measure.name} (limit {result.cost_limit:,.4g})"
        titles = {"mean": "Ordinary input", "own": f"Payoff of {measure.name}", "cost": "Cost a row"}
        facts[titles.get(measure.kind, f"Move {measure.name}")] = change
    return facts


def changes_by_module(result: Result) -> Iterator[tuple[str, Module, list[KeptChange]]]:
    """A heading for each module of each part of the best program, with the module and its changes."""
    for number, (share, part) in enumerate(result.best.parts):
        for name, module in part.modules.items():
            heading = f"{name}, on {share:.1%} of inputs" if result.best.mixture else name
            yield heading, module, [c for c in result.changes if (c.part, c.module) == (number, name)]


def _of_kind(result: Result, kind: str) -> list[Measure]:
    return [measure for measure in result.objectives if measure.kind == kind]


def rewrites_sentence(result: Result) -> str:
    text = f"{result.usable_rewrites} of {result.rewrites} gave an edit to test"
    return text + "; a stronger models.reflection may find more" * (2 * result.usable_rewrites < result.rewrites)


def cost_sentence(spent: Spent) -> str:
    money = (
        "price unknown" if spent.usd is None else f"${spent.usd:,.4f}" if 0 < spent.usd < 1 else f"${spent.usd:,.2f}"
    )
    return f"{spent.calls:,} calls, {spent.tokens:,} tokens, {money}, {spent.seconds:,.0f} s"


def health_lines(health: Health) -> dict[str, str]:
    lines = {"Champion": f"version {health.champion}"}
    for check in health.checks:
        figures = f"{check.before:.3f} then, {check.now:.3f} now on {check.rows:,} rows"
        change = f"99% interval {check.low:+.3f} to {check.high:+.3f}"
        title = "Same rows" if check.kind == "model" else "New rows"
        lines[title] = f"{'drift' if check.drift else 'no drift'}: {figures} ({change})"
    return lines
