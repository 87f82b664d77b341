"""The sentences that the terminal and the report share."""

from stackelberg_core.search.result import Gain, Result, Spent


def interval(gain: Gain) -> str:
    return f"{gain.mean:+.3f} ({gain.low:+.3f} to {gain.high:+.3f})"


def verdict_sentence(result: Result) -> str:
    rows = f"{result.held_out_rows:,} held-out rows"
    if result.verdict == "improved":
        return f"The new program is better: on {rows}, the whole interval of its gain is above zero."
    if result.verdict == "inconclusive":
        return f"The new program is ahead on {rows}, but that could be luck. More rows or budget would settle it."
    if gain := result.challenger_gain:
        return f"Your program stays as it is: the challenger was not ahead on {rows}, at {interval(gain)}."
    return "Your program stays as it is: the search found no change worth testing on the held-out rows."


def gain_sentence(result: Result) -> str:
    text = f"{interval(result.gain)}, {100 * result.confidence:.4g}% interval"
    return text + (f", tightened because this is look {result.look} at these rows" if result.look > 1 else "")


def rewrites_sentence(result: Result) -> str:
    text = f"{result.usable_rewrites} of {result.rewrites} gave an edit to test"
    return text + "; a stronger models.reflection may find more" * (2 * result.usable_rewrites < result.rewrites)


def cost_sentence(spent: Spent) -> str:
    money = (
        "price unknown" if spent.usd is None else f"${spent.usd:,.4f}" if 0 < spent.usd < 1 else f"${spent.usd:,.2f}"
    )
    return f"{spent.calls:,} calls, {spent.tokens:,} tokens, {money}, {spent.seconds:,.0f} s"
