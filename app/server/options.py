"""What the operator allows."""

from collections.abc import Sequence
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Options:
    token: str | None = field(default=None, repr=False)
    cors: Sequence[str] = ()
    max_body_kb: int = 1024
    max_simulations: int = 2000
    max_queue: int = 512
    rate: float = 5000
    slow_seconds: float = 5
    poll_seconds: float = 5
    cache: bool = False
