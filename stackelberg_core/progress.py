"""How long work says how far it has come."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NamedTuple


class Progress(NamedTuple):
    stage: str
    done: float  # from 0 to 1
    figures: Mapping[str, float]


# A flow's parameters must be plain data, so a listener cannot be one of them.
_listener: ContextVar[Callable[[Progress], object]] = ContextVar("listener", default=lambda _: None)


@contextmanager
def reporting_to(listener: Callable[[Progress], object]) -> Iterator[None]:
    """`listener` hears of all work that is started inside."""
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)


def announce(stage: str, done: float, /, **figures: float) -> None:
    _listener.get()(Progress(stage, done, figures))
