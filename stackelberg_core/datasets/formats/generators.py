"""Retrieval tasks of any length, made in InfiniteBench's shape and scored by its rules."""

import json
import uuid
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import count, product
from random import Random
from typing import Any

from stackelberg_core.datasets.formats.format import Format
from stackelberg_core.datasets.formats.infinitebench import INFINITEBENCH, read_sample

_FILLER = [
    f"The {who} {does} {where}."
    for who, does, where in product(
        ("ferry", "baker", "heron", "night train", "postman", "tide"),
        ("waits", "arrives early", "turns back", "passes"),
        ("at the old bridge", "by the harbour wall", "below the orchard", "near the mill"),
    )
]
_GOLDEN_STEP = 0.6180339887  # any first so many of its multiples spread evenly from 0 to 1
_SAMPLE_PIECES = 400

# From the number of filler pieces, the needle's place among them, and a source of chance.
Maker = Callable[[int, int, Random], dict[str, str]]


def _passkey(pieces: int, place: int, rng: Random) -> dict[str, str]:
    key, sentences = str(rng.randrange(10_000, 100_000)), rng.choices(_FILLER, k=pieces)
    sentences.insert(place, f"Note that the pass key is {key}.")
    return {"context": " ".join(sentences), "input": "Which pass key does the text give?", "answer": key}


def _key_value(pieces: int, place: int, rng: Random) -> dict[str, str]:
    texts = [str(uuid.UUID(int=rng.getrandbits(128), version=4)) for _ in range(2 * (pieces + 1))]
    pairs = dict(zip(texts[::2], texts[1::2], strict=True))
    key = texts[2 * place]
    return {"context": json.dumps(pairs), "input": f'What is the value of "{key}"?', "answer": pairs[key]}


def _samples(make: Maker, length: int, seed: int, tokens_in: Callable[[str], int]) -> Iterator[dict[str, Any]]:
    """Endless. The filler's tokens are counted on a sample, so that no long context is tokenized."""
    bare, filled = (tokens_in(make(pieces, 0, Random(0))["context"]) for pieces in (0, _SAMPLE_PIECES))
    pieces = max(0, (length - bare) * _SAMPLE_PIECES // (filled - bare))
    for number in count():
        depth = number * _GOLDEN_STEP % 1
        yield {"depth": f"{depth:.2f}"} | make(pieces, int(depth * (pieces + 1)), Random(f"{seed} {number}"))


def _generator(task: str, make: Maker) -> Format:
    # With room for a sentence around the answer, which chat models tend to write.
    roomy = replace(INFINITEBENCH.tasks[task], max_tokens=INFINITEBENCH.tasks[task].max_tokens + 32)
    return Format({task: roomy}, read_sample, generate=partial(_samples, make))


PASSKEY, KV_RETRIEVAL = _generator("passkey", _passkey), _generator("kv_retrieval", _key_value)
