"""The requests that the engine benchmark times, built from a folder of data sets."""

import json
import random
from pathlib import Path

from stackelberg_core.models.protocol import Message, Request


def read(data: Path, task: str, split: str) -> list[dict]:
    return [json.loads(line) for line in (data / task / f"{split}.jsonl").read_text().splitlines()]


def queries(data: Path, task: str, count: int) -> list[dict]:
    """`count` rows. Once the file runs out, a leading number keeps rows from sharing their own tokens."""
    rows = read(data, task, "val")
    if count <= len(rows):
        return random.Random(0).sample(rows, count)
    numbered = ((number, rows[number % len(rows)]) for number in range(count))
    return [
        row | {key: f"{number}. {row[key]}" for key in ("input", "context") if key in row} for number, row in numbered
    ]


def conversation(instruction: str, template: str, demos: list[dict], row: dict) -> tuple[Message, ...]:
    turns = [(Message("user", template.format(**demo)), Message("assistant", demo["answer"])) for demo in demos]
    return Message("system", instruction), *(m for pair in turns for m in pair), Message("user", template.format(**row))


def classify(data: Path, rows: list[dict], demos: list[list[dict]]) -> list[Request]:
    labels = tuple(sorted({row["answer"] for row in read(data, "banking10", "train")}))
    instruction = f"Classify the customer's message as one of: {', '.join(labels)}."
    pairs = zip(rows, demos, strict=True)
    return [Request(conversation(instruction, "{input}", shown, row), 16, labels) for row, shown in pairs]


def choices(data: Path, count: int) -> list[Request]:
    return classify(data, queries(data, "banking10", count), [read(data, "banking10", "train")[:20]] * count)


def nearest(data: Path, count: int) -> list[Request]:
    """Five demos a row, picked by shared words so that no embedding model is needed."""
    pool, rows = read(data, "banking10", "train"), queries(data, "banking10", count)

    def overlap(row: dict, demo: dict) -> float:
        ours, theirs = (set(r["input"].lower().split()) for r in (row, demo))
        return len(ours & theirs) / len(ours | theirs)

    return classify(data, rows, [sorted(pool, key=lambda demo: overlap(row, demo))[-5:] for row in rows])


def generation(data: Path, count: int) -> list[Request]:
    instruction, template = "Answer with the shortest span of the passage.", "Passage: {context}\nQuestion: {input}"
    demos = read(data, "xquad_en", "train")[:2]
    return [Request(conversation(instruction, template, demos, row), 16) for row in queries(data, "xquad_en", count)]


def recorded(path: Path) -> list[Request]:
    """The requests that `record_round.py` saved."""
    saved = json.loads(path.read_text())
    return [
        Request(tuple(Message(*m) for m in r["messages"]), r["max_tokens"], tuple(r["choices"]), r["temperature"])
        for r in saved
    ]
