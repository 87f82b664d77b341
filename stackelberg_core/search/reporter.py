"""Tells the listener, the log and Prometheus how a run is going."""

import logging
import time
from pathlib import Path

from stackelberg_core.progress import announce
from stackelberg_core.store.gauges import COUNTERS, write_metrics

_METRICS_SECONDS = 5.0
_log = logging.getLogger("stackelberg")


class Reporter:
    def __init__(self, run_id: str, name: str, folder: Path) -> None:
        self._run_id, self._name, self._folder = run_id, name, folder
        self.stage, self._written_at = "", 0.0
        self._figures: dict[str, float] = dict.fromkeys([*COUNTERS, "budget_used_ratio"], 0)

    def update(self, stage: str = "", **figures: float) -> None:
        """`figures` are named as the metrics are."""
        self.stage = stage or self.stage
        self._figures |= figures
        announce(self.stage, self._figures["budget_used_ratio"], **self._figures)
        if stage:
            _log.info(stage, extra={"run_id": self._run_id, **self._figures})
        if time.monotonic() - self._written_at > _METRICS_SECONDS:
            self.write(running=True, failed=False)

    def write(self, *, running: bool, failed: bool) -> None:
        self._written_at = time.monotonic()
        state = {"running": running, "failed": failed, "updated_timestamp_seconds": time.time()}
        write_metrics(self._folder, self._name, self._figures | state)
