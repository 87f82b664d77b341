"""A run's id hashes everything that shapes its result, so the same request resumes and any other starts afresh."""

import hashlib
import inspect
import uuid
from collections.abc import Mapping, Sequence
from itertools import count
from typing import Any

from stackelberg_core.functions import is_in_memory, source_of
from stackelberg_core.hashing import code_version, digest
from stackelberg_core.search.evaluator import BaseEvaluator
from stackelberg_core.search.intake import DataFile
from stackelberg_core.search.spec import Spec
from stackelberg_core.store.home import Home

# These settings of a model change no answer.
_DELIVERY = {"concurrency", "timeout", "api_key_env", "cache_gb", "requests_per_minute", "tokens_per_minute"}


def run_id(home: Home, spec: Spec, files: Mapping[str, DataFile], start: object, parts: Sequence[object]) -> str:
    """The user's code may read what no hash covers, such as an index. So its runs resume, and are never reused."""
    data = {name: hashlib.sha256(file.content).hexdigest() for name, file in files.items()}
    weights = [model.fingerprint() for model in spec.models.values()]
    shaping = _settings(spec), list(spec.modules), start, data, weights, list(map(_identity, parts)), code_version()
    is_opaque = spec.executor or any(map(is_in_memory, spec.functions))
    ids = (f"{spec.name}-{digest(shaping, attempt)[:12]}" for attempt in count())
    return next(i for i in ids if not (is_opaque and (home.run_folder(i) / "result.json").exists()))


def _settings(spec: Spec) -> dict[str, Any]:
    ignored: dict[str, Any] = {"data": True, "schedule": True, "monitor": True, "models": {"__all__": _DELIVERY}}
    settings = spec.model_dump(mode="json", exclude=ignored)
    for scored in (settings, *settings["modules"].values()):
        scored["metric"] = source_of(scored["metric"])
    return settings | {"executor": source_of(spec.executor)}


def _identity(part: object) -> str:
    """A replaced part counts by its source and settings. One that cannot show them never reuses a run."""
    kind = type(part)
    settings = {name: value for name, value in vars(part).items() if name not in BaseEvaluator.ATTACHED}
    if kind.__module__.startswith("stackelberg_core."):
        return f"{kind.__qualname__}{settings!r}"
    try:
        return f"{inspect.getsource(kind)}{settings!r}"
    except (OSError, TypeError):
        return uuid.uuid4().hex
