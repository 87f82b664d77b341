"""How a spec names a concept, and how hard to steer towards it."""

import base64
from functools import lru_cache
from pathlib import PurePosixPath
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BeforeValidator, Field, ValidationInfo, model_validator

from stackelberg_core.errors import did_you_mean
from stackelberg_core.models.directions import Direction, Method, Push, Source
from stackelberg_core.settings import Name, Settings

STEER = "__steer"  # a row's column for the adversary's `Steer`, as JSON
_VECTOR_FILE, _FEWEST_TEXTS, _EMOTION_CUE = ".safetensors", 4, "I feel"

Stimuli = Annotated[tuple[Annotated[str, Field(min_length=1, max_length=10_000)], ...], Field(max_length=5000)]
Intensity = Annotated[float, Field(ge=-20, le=20)]
_ONE_OR_MORE = BeforeValidator(lambda given: given if isinstance(given, list | tuple) else [given])
Layers = Annotated[tuple[int, ...], _ONE_OR_MORE]


class Concept(Settings):
    """Files are read at once, so that a saved program holds all that it needs."""

    name: Name
    texts: Stimuli = ()
    """Texts that show the concept: a list, or a file."""
    contrast: Stimuli = ()
    """Texts that do not: a list, a file, or a pattern with `*`. Any that are also in `texts` are left out."""
    cue: str = Field("", max_length=200)
    """The start of the model's reply to each text. The state is read at its end."""
    method: Method = "mean"
    vector: str = Field("", repr=False)
    """A `.safetensors` file that `stackelberg steer` saved, in place of texts."""
    prompt: str = ""
    """What the prompt-only baseline adds to the instruction. The default asks to show the concept by its name."""

    @model_validator(mode="before")
    @classmethod
    def _read_files(cls, given: Any, info: ValidationInfo) -> Any:
        from stackelberg_core.datasets import stimuli
        from stackelberg_core.datasets.documents import located
        from stackelberg_core.datasets.reading import read_bytes

        if isinstance(given, str):
            is_file = given.lower().endswith(_VECTOR_FILE)
            given = {"name": PurePosixPath(given).stem, "vector": given} if is_file else {"name": given}
        if not isinstance(given, dict):
            return given
        folder, given = (info.context or {}).get("folder", ""), dict(given)
        if not (given.get("texts") or given.get("vector")):
            given = _emotion(str(given.get("name")).lower()) | given
        if str(given.get("vector")).lower().endswith(_VECTOR_FILE):
            given["vector"] = base64.b64encode(read_bytes(located(folder, given["vector"]))).decode()
        given |= {
            s: stimuli.read_stimuli(folder, given[s]) for s in ("texts", "contrast") if isinstance(given.get(s), str)
        }
        return given

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.vector and self.texts:
            raise ValueError("give either vector or texts.")
        if self.vector:
            Direction.from_bytes(self.source.vector)
        elif min(counts := (len(self.source.texts), len(self.source.contrast))) < _FEWEST_TEXTS:
            raise ValueError(
                "there are {} distinct texts and {} others in contrast. ".format(*counts)
                + f"Each side needs {_FEWEST_TEXTS}, and 20 is a fair start."
            )
        return self

    @property
    def source(self) -> Source:
        return _source(self)

    @property
    def in_words(self) -> str:
        return self.prompt or f"Let {self.name} show in everything that you write."

    def saved_as(self, vector: bytes) -> Self:
        return type(self)(name=self.name, prompt=self.prompt, vector=base64.b64encode(vector).decode())


@lru_cache(maxsize=256)
def _source(concept: Concept) -> Source:
    texts = dict.fromkeys(concept.texts)  # a repeated text could be on both sides of a held-out split
    contrast = tuple(text for text in dict.fromkeys(concept.contrast) if text not in texts)
    return Source(tuple(texts), contrast, concept.cue, concept.method, base64.b64decode(concept.vector))


def _emotion(name: str) -> dict[str, Any]:
    from stackelberg_core.datasets.stimuli import emotions

    if name not in emotions():
        raise ValueError(
            f"there are no texts for {name!r}. {did_you_mean(name, emotions())} Or give texts and contrast."
        )
    others = [text for other, texts in emotions().items() if other != name for text in texts]
    prompt = f"You are feeling intense {name}, and it colours everything that you write."
    return {"texts": emotions()[name], "contrast": others, "cue": _EMOTION_CUE, "prompt": prompt}


class Steer(Settings):
    concept: Concept
    intensity: Intensity
    """At 1, what is added over all layers is as long as the residual stream. Below 0, it steers away."""
    layers: Layers = ()
    """Counted from 0, or back from -1. The default is the middle third."""

    @property
    def pushes(self) -> tuple[Push, ...]:
        """None at intensity 0, which so shares even its cached replies with no steering."""
        return (Push(self.concept.source, self.intensity, self.layers),) if self.intensity else ()

    def __str__(self) -> str:
        return f"{self.concept.name} at {self.intensity:g}"


def _distinct(concepts: tuple[Concept, ...]) -> tuple[Concept, ...]:
    if len({concept.name.lower() for concept in concepts}) < len(concepts):
        raise ValueError("two concepts have one name. Rename one.")
    return concepts


class Steering(Settings):
    """Each concept at each intensity."""

    concepts: Annotated[
        tuple[Concept, ...], _ONE_OR_MORE, Field(min_length=1, max_length=32), AfterValidator(_distinct)
    ]
    """Each is a shipped emotion, a `.safetensors` file, or a concept of your own."""
    intensities: Annotated[tuple[Intensity, ...], _ONE_OR_MORE, Field(min_length=1, max_length=32)] = (-0.5, 0.5)
    layers: Layers = ()

    @property
    def grid(self) -> list[Steer]:
        """Intensity 0 is left out: it is no steering, which is always tried."""
        intensities = sorted(set(self.intensities) - {0})
        return [Steer(concept=c, intensity=i, layers=self.layers) for c in self.concepts for i in intensities]


@lru_cache(maxsize=256)
def pushes_of(steer_json: str | None) -> tuple[Push, ...]:
    return Steer.model_validate_json(steer_json).pushes if steer_json else ()
