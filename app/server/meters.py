"""What the server counts about itself."""

import logging
import time
from collections import deque
from pathlib import Path
from typing import Any

import numpy as np
from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

from stackelberg_app.server.catalog import Catalog
from stackelberg_core.program.trace import Trace
from stackelberg_core.store.gauges import FolderCollector

_PREFIX, _RECENT = "stackelberg_server", 4096
_BUCKETS = 0.002, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60
_log = logging.getLogger("stackelberg")


def _totals(counter: Counter, label: str, **others: str) -> dict[str, int]:
    """By the value of `label`, over the samples that have the `others`."""
    totals: dict[str, int] = {}
    for sample in (sample for family in counter.collect() for sample in family.samples):
        if sample.name.endswith("_total") and others.items() <= sample.labels.items():
            totals[sample.labels[label]] = totals.get(sample.labels[label], 0) + int(sample.value)
    return totals


class Meters:
    def __init__(self, catalog: Catalog, slow_seconds: float, runs: Path) -> None:
        """`runs` is the folder in which runs on this machine keep their metrics."""
        self._catalog, self._slow_seconds, self._started = catalog, slow_seconds, time.monotonic()
        self._recent: deque[float] = deque(maxlen=_RECENT)
        self.waiting, self.registry = 0, CollectorRegistry()
        ProcessCollector(registry=self.registry)
        self.registry.register(FolderCollector(runs))
        shared: dict[str, Any] = {"namespace": _PREFIX, "registry": self.registry}
        self._requests = Counter("requests", "Requests answered or refused.", ["route", "status"], **shared)
        self._seconds = Histogram("request_seconds", "How long they took.", ["route"], buckets=_BUCKETS, **shared)
        self._steps = Counter("steps", "Modules' answers, by who gave them.", ["model", "by"], **shared)
        self._tokens = Counter("tokens", "Tokens read and written.", ["model"], **shared)
        Gauge("queue", "Requests being worked on.", **shared).set_function(lambda: self.waiting)

    def count_request(self, route: str, status: int, seconds: float) -> None:
        self._requests.labels(route, status).inc()
        self._seconds.labels(route).observe(seconds)
        if status == 200 and route in ("/inference", "/policy-value"):
            self._recent.append(seconds)
        if seconds > self._slow_seconds:
            _log.warning("A request to %s took %.1f s, with %d others waiting.", route, seconds, self.waiting)

    def count_trace(self, model: str, trace: Trace) -> None:
        self._steps.labels(model, "language_model").inc(trace.calls)
        self._steps.labels(model, "network").inc(len(trace.steps) - trace.calls)
        self._tokens.labels(model).inc(sum(step.tokens for step in trace.steps.values()))

    def stats(self) -> dict[str, Any]:
        latency = np.quantile(self._recent, [0.5, 0.99]).tolist() if self._recent else [None, None]
        return {
            "uptime_seconds": time.monotonic() - self._started,
            "requests": _totals(self._requests, "status"),
            "queue": self.waiting,
            "latency_seconds": dict(zip(("p50", "p99"), latency, strict=True)),
            "models": {
                name: {"version": served.version} | self._saving(name) for name, served in self._catalog.served.items()
            },
        }

    def _saving(self, model: str) -> dict[str, float | None]:
        steps = _totals(self._steps, "by", model=model)
        calls, spared = steps.get("language_model", 0), steps.get("network", 0)
        return {"calls": calls, "calls_saved": spared, "saving": spared / (calls + spared) if calls + spared else None}
