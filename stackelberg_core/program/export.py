"""A program as plain chat messages."""

from typing import Any

from stackelberg_core.program.candidate import SystemCandidate
from stackelberg_core.program.template import placeholders

FORMAT = 1


def as_messages(program: SystemCandidate) -> dict[str, Any]:
    """`beyond_messages` lists whatever else a caller must do to run the program that was tested."""
    parts = [
        {"share": share, "modules": {name: _module(part, name) for name in part.graph.order}}
        for share, part in program.parts
    ]
    modules = [module for _, part in program.parts for module in part.modules.values()]
    needs = {
        "show the `nearest` demos of `pool` before the last message, the nearest last": any(m.nearest for m in modules),
        "steer the model, which only Stackelberg's own engine does": any(module.steer for module in modules),
        "ask the distilled network first, which only Stackelberg does": any(module.student for module in modules),
        "add `calibration` to each choice's log-probability": any(module.calibration for module in modules),
        "pick a part of `mixture` by its share": program.mixture,
        "apply `filters` to the answer": program.filters,
        "call the modules from your own code": program.executor,
    }
    exported = {"format": FORMAT, "name": program.name, "output": program.graph.output, "modules": parts[0]["modules"]}
    exported |= {"mixture": parts} if program.mixture else {}
    exported |= {"filters": [each.model_dump(exclude_none=True) for each in program.filters]} if program.filters else {}
    return exported | {"beyond_messages": [step for step, needed in needs.items() if needed]}


def _module(program: SystemCandidate, name: str) -> dict[str, Any]:
    module = program.modules[name]
    messages = [message._asdict() for message in module.request(module.template, module.demos).messages]
    exported = {"model": program.language_models()[module.model].id, "messages": messages}
    extras = module.model_dump(mode="json", include={"choices", "stop", "calibration"}, exclude_defaults=True)
    if module.nearest:
        pool = [demo.model_dump(exclude={"source"}) for demo in module.pool]
        extras |= {"nearest": module.nearest, "embedding": program.embedding_model, "pool": pool}
    settings = {"variables": placeholders(module.template), "max_tokens": module.max_tokens}
    return exported | settings | {"temperature": module.temperature} | extras
