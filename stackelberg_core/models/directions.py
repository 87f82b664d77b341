"""A concept's direction in each layer's residual stream: reading it, storing it, and scaling it for use."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple, Self

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray

from stackelberg_core.errors import UserError
from stackelberg_core.hashing import digest
from stackelberg_core.models.tensor_files import notes_of, stamped

Floats = NDArray[np.float32]
Method = Literal["mean", "pca"]
_FOLDS = 5


@dataclass(frozen=True)
class Source:
    """What a direction comes from: texts with the concept and texts without it, or else a saved `vector`."""

    texts: tuple[str, ...] = ()
    contrast: tuple[str, ...] = ()
    cue: str = ""  # the start of the model's reply to each text. The state is read at its last token
    method: Method = "mean"
    vector: bytes = b""

    @cached_property
    def key(self) -> str:
        return digest(self.texts, self.contrast, self.cue, self.method, self.vector.hex())


class Push(NamedTuple):
    """At intensity 1, the pushes of all `layers` add up to the usual length of the residual stream."""

    source: Source
    intensity: float
    layers: tuple[int, ...] = ()  # the default is the middle third

    @property
    def key(self) -> str:
        return digest(self.source.key, float(self.intensity), self.layers)


@dataclass(frozen=True)
class Direction:
    """Layer i is the output of block i, counted from 0 and before any final normalization."""

    unit: Floats  # [layers, width]
    norm: Floats  # [layers], of the residual stream where it was read
    accuracy: Floats  # [layers], balanced, on texts that were held out

    @classmethod
    def of_states(cls, states: Floats, source: Source) -> Self:
        """From the states of the source's texts and then of its contrast, [texts, layers, width]."""
        sides = states[: len(source.texts)], states[len(source.texts) :], source.method
        return cls(_unit(*sides), np.median(np.linalg.norm(states, axis=-1), axis=0), _held_out_accuracy(*sides))

    @classmethod
    def from_bytes(cls, content: bytes) -> Self:
        notes_of(content)
        try:
            stored = safetensors.numpy.load(content)
            read = cls(*(stored[name].astype(np.float32) for name in ("unit", "norm", "accuracy")))
        except (safetensors.SafetensorError, KeyError):
            raise ValueError("it is not a direction that `stackelberg steer` saved") from None
        fits = read.unit.ndim == 2 and read.norm.shape == read.accuracy.shape == read.unit.shape[:1]
        if not (fits and np.isfinite(read.unit * read.norm[:, None]).all()):
            raise ValueError("it needs finite values, of shape [layers, width] in unit and [layers] in the others")
        return read

    def to_bytes(self, **notes: str) -> bytes:
        tensors = {name: np.ascontiguousarray(values, np.float32) for name, values in vars(self).items()}
        return safetensors.numpy.save(tensors, stamped(notes))

    def fitting(self, shape: tuple[int, ...]) -> Self:
        if self.unit.shape != shape:
            raise UserError(
                f"A saved direction has (layers, width) {self.unit.shape}, and the model {shape}. "
                "Read it again from this model."
            )
        return self

    def layers(self, asked: Sequence[int] = ()) -> list[int]:
        count = len(self.unit)
        if wrong := [layer for layer in asked if not -count <= layer < count]:
            raise UserError(f"Steering names layer {wrong[0]}, but the model's layers are 0 to {count - 1}.")
        return sorted({layer % count for layer in asked}) or list(range(count // 3, count - count // 3))

    def offsets(self, push: Push) -> Floats:
        """What to add to each layer's output, [layers, width]."""
        layers, added = self.layers(push.layers), np.zeros_like(self.unit)
        added[layers] = self.unit[layers] * self.norm[layers, None] * (push.intensity / len(layers))
        return added


def _unit(with_it: Floats, without: Floats, method: Method) -> Floats:
    direction = difference = with_it.mean(0) - without.mean(0)
    if method == "pca":
        pairs = np.arange(max(len(with_it), len(without)))
        # The differences are not centred: their mean is the concept.
        differences = (with_it[pairs % len(with_it)] - without[pairs % len(without)]).swapaxes(0, 1)
        first = np.linalg.svd(differences, full_matrices=False).Vh[:, 0]
        direction = first * np.sign((first * difference).sum(-1, keepdims=True))
    return np.asarray(direction / np.linalg.norm(direction, axis=-1, keepdims=True).clip(1e-20))


def _held_out_accuracy(with_it: Floats, without: Floats, method: Method) -> Floats:
    """Each text is classed by a direction that was read without it."""
    folds, right = min(_FOLDS, len(with_it), len(without)), np.zeros(with_it.shape[1], np.float32)
    for fold in range(folds):
        kept = [states[np.arange(len(states)) % folds != fold] for states in (with_it, without)]
        unit, middle = _unit(kept[0], kept[1], method), (kept[0].mean(0) + kept[1].mean(0)) / 2
        for states, has_it in ((with_it, True), (without, False)):
            classed = ((states[fold::folds] - middle) * unit).sum(-1) > 0
            right += (classed == has_it).sum(0) / len(states) / 2
    return right
