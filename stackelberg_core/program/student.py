"""A small network that answers for a module with `choices` when it is confident."""

import base64
import math
from collections.abc import Mapping
from functools import lru_cache
from typing import Any, Self

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray
from pydantic import Field, field_validator

from stackelberg_core.models.tensor_files import notes_of, stamped
from stackelberg_core.settings import Settings

Floats = NDArray[np.float32]
Weights = Mapping[str, Floats]
_PARTS = "centres", "direct", "hidden", "out", "bias", "value"


def policy(weights: Mapping[str, Any], vectors: Any) -> Any:
    """Logits, [inputs, choices], from NumPy's arrays or torch's."""
    return vectors @ weights["direct"] + (vectors @ weights["hidden"]).clip(0) @ weights["out"] + weights["bias"]


def evidence(weights: Weights, vectors: Floats) -> tuple[NDArray[np.intp], Floats]:
    """Each input's choice, and what the value head sees of it, [inputs, 4].

    That is the choice's log-odds, how like the examples of that choice the input is, and how much more than others'.
    """
    logits, likeness, rows = policy(weights, vectors), vectors @ weights["centres"], np.arange(len(vectors))
    top, own = logits[rows, choice := logits.argmax(1)], likeness[rows, choice]
    logits[rows, choice], likeness[rows, choice] = -1e4, -1
    odds = (top - np.logaddexp.reduce(logits, axis=1)).clip(-20, 20)
    return choice, np.stack([odds, own, own - likeness.max(1), np.ones_like(own)], axis=1)


class Student(Settings):
    weights: str = Field(repr=False)
    """safetensors, in base64."""
    threshold: float = Field(ge=0, le=1)
    """The least chance of being right at which it answers."""

    @classmethod
    def of(cls, weights: Weights, threshold: float) -> Self:
        tensors = {name: np.ascontiguousarray(weights[name], np.float32) for name in _PARTS}
        return cls(weights=base64.b64encode(safetensors.numpy.save(tensors, stamped({}))).decode(), threshold=threshold)

    @field_validator("weights")
    @classmethod
    def _check_weights(cls, weights: str) -> str:
        _decoded(weights)
        return weights

    @property
    def choices(self) -> int:
        return len(_decoded(self.weights)["bias"])

    def opinion(self, vector: Floats) -> tuple[int, float]:
        """The choice's index, and the chance that it is right."""
        choice, seen = evidence(weights := _decoded(self.weights), vector[None])
        return int(choice[0]), 0.5 + math.tanh(seen[0] @ weights["value"] / 2) / 2


@lru_cache(maxsize=128)
def _decoded(weights: str) -> Weights:
    notes_of(content := base64.b64decode(weights))
    try:
        stored = safetensors.numpy.load(content)
        return {name: stored[name] for name in _PARTS}
    except (safetensors.SafetensorError, KeyError):
        raise ValueError("these are not weights that `stackelberg distill` saved.") from None
