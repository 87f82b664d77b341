"""Which part of a text survives a cut."""

from collections.abc import Sequence
from typing import Any, Literal, TypeVar, cast

Truncation = Literal["left", "middle", "right"]
Items = TypeVar("Items", bound=Sequence[Any])


def head_and_tail(items: Items, keep: int, side: Truncation) -> tuple[Items, Items]:
    """The first and the last items, `keep` in all, that remain when the rest is dropped from `side`."""
    keep = min(keep, len(items))
    head = {"left": 0, "middle": keep // 2, "right": keep}[side]
    return cast(Items, items[:head]), cast(Items, items[len(items) - keep + head :])
