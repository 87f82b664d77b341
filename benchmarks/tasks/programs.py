"""The starting program for a folder of train.jsonl, val.jsonl and test.jsonl, whose rows have `input` and `answer`."""

import json
import re
from pathlib import Path


def read(folder: Path, split: str) -> list[dict]:
    return [json.loads(line) for line in (folder / f"{split}.jsonl").read_text().splitlines()]


def starting_program(folder: Path, *, two_modules: bool = False) -> dict:
    """The metric and the modules, as a sensible person would first write them."""
    rows = read(folder, "train")
    labels = sorted({row["answer"] for row in rows})
    if "context" in rows[0]:
        passage = "{context}\n\nQuestion: {input}"
        if not two_modules:
            reader = {"instruction": "Answer the question from the passage, in a few words.", "template": passage}
            return {"metric": "token_f1", "modules": {"reader": reader | {"max_tokens": 16}}}
        finder = {"instruction": "Copy the sentence of the passage that answers the question.", "template": passage}
        reader = {"instruction": "Answer the question from the evidence, in a few words.", "max_tokens": 16}
        reader["template"] = "Evidence: {finder}\n\nQuestion: {input}"
        return {"metric": "token_f1", "modules": {"finder": finder | {"max_tokens": 48}, "reader": reader}}
    if all(re.fullmatch(r"-?[\d.]+", label) for label in labels):
        solver = {"instruction": "Solve the problem step by step, and end with the number.", "max_tokens": 200}
        return {"metric": "numeric", "modules": {"solver": solver}}
    classifier = {"instruction": f"Classify the message as one of: {', '.join(labels)}.", "choices": labels}
    return {"metric": "exact_match", "modules": {"classifier": classifier | {"max_tokens": 16}}}
