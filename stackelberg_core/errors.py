"""The errors that users see."""

from collections.abc import Iterable
from difflib import get_close_matches


class UserError(Exception):
    """A mistake that the user can mend. The message names the place and the mend."""


class ModelError(UserError):
    """A model cannot be used at all (wrong name, bad key, outage), so the run stops."""


class ContextError(UserError):
    """A request is longer than the model can read."""


class CallError(Exception):
    """One call got no answer. It is neither cached nor scored, and other calls go on."""


class MetricError(Exception):
    """The user's metric raised an exception on one answer."""


class BudgetError(Exception):
    """The budget cannot pay for another call."""


def needs_extra(what: str, extra: str) -> str:
    return f"{what} needs the {extra!r} extra. In Stackelberg's clone, run: pip install '.[{extra}]'"


def did_you_mean(name: str, known: Iterable[str]) -> str:
    """A sentence that offers the closest known name, or else lists them."""
    names = list(known)
    if close := get_close_matches(name.lower(), names, n=1):
        return f"Did you mean {close[0]!r}?"
    return f"Known: {', '.join(names[:30])}{', …' if len(names) > 30 else ''}."
