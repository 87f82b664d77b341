"""What a spec with a `benchmark` need not say."""

from collections.abc import Mapping
from typing import Any

from pydantic import ValidationError

from stackelberg_core.datasets.formats.format import ANSWER, DOCUMENT
from stackelberg_core.datasets.formats.registry import Benchmark
from stackelberg_core.program.module import Module
from stackelberg_core.settings import explain

MODULE = "respond"


def with_benchmark_defaults(given: dict[str, Any], *, has_modules: bool) -> dict[str, Any]:
    try:
        benchmark = Benchmark.model_validate(given["benchmark"])
    except ValidationError as error:
        raise ValueError(f"benchmark: {explain(error)}") from None
    filled = {"metric": benchmark.format.metric, "target": ANSWER, "group": DOCUMENT} | given | {"benchmark": benchmark}
    if has_modules and isinstance(modules := given.get("modules") or {MODULE: {}}, Mapping):
        name = next(iter(modules)) if len(modules) == 1 else MODULE
        own = modules.get(name)
        if isinstance(own := own.model_dump(exclude_unset=True) if isinstance(own, Module) else own, Mapping):
            usual = {key: getattr(benchmark.setup, key) for key in ("instruction", "template", "max_tokens")}
            filled["modules"] = {**modules, name: {**usual, **own}}
    return filled
