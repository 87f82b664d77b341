"""Prometheus metrics. Each program's latest run keeps a text file up to date, which outlives the run's process."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path

import psutil
import pynvml
from prometheus_client import CollectorRegistry, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.parser import text_string_to_metric_families
from prometheus_client.registry import Collector

from stackelberg_core.store.home import write_atomically

COUNTERS = {
    "calls": "Model calls billed.",
    "cache_hits": "Answers that came from a cache.",
    "errors": "Requests that failed or were interrupted.",
    "tokens": "Tokens billed.",
    "cost_usd": "US dollars billed.",
}
GAUGES = {
    "score": "The best score so far: estimated during the search, and on held-out rows after it.",
    "diversity": "The mean Jaccard distance within the latest population.",
    "budget_used_ratio": "The share of the budget used.",
    "running": "1 until the run ends.",
    "failed": "1 if the run ended without a result.",
    "updated_timestamp_seconds": "When these figures were written.",
    "memory_bytes": "The resident memory of the run's process.",
}


class _Families(Collector):
    def __init__(self, families: list[Metric]) -> None:
        self._families = families

    def collect(self) -> list[Metric]:
        return self._families


def write_metrics(folder: Path, program: str, figures: Mapping[str, float | None]) -> None:
    families: list[Metric] = []
    for name, value in {**figures, "memory_bytes": psutil.Process().memory_info().rss}.items():
        if value is not None:
            kind = CounterMetricFamily if name in COUNTERS else GaugeMetricFamily
            families.append(family := kind(f"stackelberg_{name}", (COUNTERS | GAUGES)[name], labels=["program"]))
            family.add_metric([program], value)
    (registry := CollectorRegistry()).register(_Families([*families, *_gpu_families(program)]))
    with suppress(OSError):  # a full disk is reported by whatever needs it more
        write_atomically(folder / f"{program}.prom", generate_latest(registry))


def _gpu_families(program: str) -> Iterator[Metric]:
    labels = ["program", "gpu"]
    memory = GaugeMetricFamily("stackelberg_gpu_memory_bytes", "Memory in use on a GPU.", labels=labels)
    busy = GaugeMetricFamily("stackelberg_gpu_utilization_ratio", "The share of time that it was busy.", labels=labels)
    with suppress(pynvml.NVMLError):  # there is no driver
        pynvml.nvmlInit()
        for index in range(pynvml.nvmlDeviceGetCount()):
            device = pynvml.nvmlDeviceGetHandleByIndex(index)
            memory.add_metric([program, str(index)], pynvml.nvmlDeviceGetMemoryInfo(device).used)
            busy.add_metric([program, str(index)], pynvml.nvmlDeviceGetUtilizationRates(device).gpu / 100)
    yield from (family for family in (memory, busy) if family.samples)


class FolderCollector(Collector):
    """All programs' files, as one exposition."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def collect(self) -> list[Metric]:
        merged: dict[str, Metric] = {}
        for file in sorted(self._folder.glob("*.prom")):
            for family in text_string_to_metric_families(file.read_text()):
                if merged.setdefault(family.name, family) is not family:
                    merged[family.name].samples += family.samples
        return list(merged.values())
