"""The library's table again, on this machine, as files that map into memory. It is safe to delete."""

import io
import json
from pathlib import Path

import numpy as np
import polars as pl

from stackelberg_core.hashing import digest
from stackelberg_core.models.embeddings import Vectors
from stackelberg_core.store.home import write_atomically

Segment = tuple[pl.DataFrame, Vectors]


def read_index(folder: Path, parts: set[str]) -> tuple[set[str], list[Segment]]:
    try:
        index = json.loads((folder / "index.json").read_bytes())
        if parts.issuperset(index["parts"]):
            rows = pl.read_ipc(folder / f"{index['name']}.arrow")
            return set(index["parts"]), [(rows, np.load(folder / f"{index['name']}.npy", mmap_mode="r"))]
    except FileNotFoundError:
        pass
    return set(), []


def write_index(folder: Path, parts: list[str], segments: list[Segment]) -> None:
    name, rows, vectors = digest(parts)[:12], io.BytesIO(), io.BytesIO()
    old = [file for file in folder.glob("*.[an]*") if file.stem != name and not file.name.startswith(".")]
    pl.concat([own for own, _ in segments], rechunk=True).write_ipc(rows, compression="uncompressed")
    np.save(vectors, np.concatenate([own for _, own in segments]))
    write_atomically(folder / f"{name}.arrow", rows.getvalue())
    write_atomically(folder / f"{name}.npy", vectors.getvalue())
    write_atomically(folder / "index.json", json.dumps({"name": name, "parts": parts}).encode())
    for file in old:
        file.unlink(missing_ok=True)
