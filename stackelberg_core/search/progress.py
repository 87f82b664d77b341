"""Tells a listener, the log and Prometheus how a run is going."""

import logging
import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from stackelberg_core.models.budget import Usage
from stackelberg_core.store.gauges import write_metrics

_METRICS_SECONDS = 5.0
_log = logging.getLogger("stackelberg")


@dataclass(frozen=True)
class Progress:
    stage: str = "starting"
    budget_used: float = 0.0
    spent: Usage = field(default_factory=Usage)
    best_score: float | None = None
    diversity: float | None = None
    cache_hits: int = 0
    errors: int = 0


class Reporter:
    def __init__(self, run_id: str, name: str, folder: Path, listener: Callable[[Progress], None]) -> None:
        self._run_id, self._name, self._folder, self._listener = run_id, name, folder, listener
        self.now, self._written_at = Progress(), 0.0

    def update(self, **changes: Any) -> None:
        self.now = replace(self.now, **changes)
        self._listener(self.now)
        if "stage" in changes:
            _log.info(self.now.stage, extra={"run_id": self._run_id, **self._figures()})
        if time.monotonic() - self._written_at > _METRICS_SECONDS:
            self.write(running=True, failed=False)

    def write(self, *, running: bool, failed: bool) -> None:
        self._written_at = time.monotonic()
        state = {"running": running, "failed": failed, "updated_timestamp_seconds": time.time()}
        write_metrics(self._folder, self._name, self._figures() | state)

    def _figures(self) -> dict[str, float | None]:
        now = self.now
        return {
            "score": now.best_score,
            "diversity": now.diversity,
            "budget_used_ratio": now.budget_used,
            "calls": now.spent.calls,
            "tokens": now.spent.tokens,
            "cost_usd": round(now.spent.usd, 9),
            "cache_hits": now.cache_hits,
            "errors": now.errors,
        }
