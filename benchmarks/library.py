"""Search over a large prompt library, once the query is embedded. The vectors are random.

python benchmarks/library.py
"""

import random
import tempfile
import time
from datetime import UTC, datetime
from statistics import median

import numpy as np
import polars as pl

from stackelberg_core.models.defaults import DEFAULT_EMBEDDER
from stackelberg_core.store.home import Home
from stackelberg_core.store.library import Library
from stackelberg_core.store.tables import RunTables, empty_table

PART = 1000
SEARCHES = {"by meaning": {}, "with a tag": {"tags": ["tag7"]}, "with text": {"text": "word12 word34"}}

for size in (10_000, 100_000):
    with tempfile.TemporaryDirectory() as folder:
        home, rng = Home.at(folder), np.random.default_rng(0)
        for part in range(size // PART):
            texts = [" ".join(f"word{n}" for n in random.choices(range(100), k=60)) for _ in range(PART)]
            rows = pl.DataFrame(
                {"id": [f"{part}-{n}" for n in range(PART)], "text": texts, "tags": [[f"tag{part}"]] * PART}
            )
            rows = rows.with_columns(embedding=pl.Series(rng.standard_normal((PART, 384), np.float32)).arr.to_list())
            same = {"kind": "draft", "idea": "", "embedder": DEFAULT_EMBEDDER, "calls": 0, "tokens": 0}
            same |= {"created_at": datetime.now(UTC), "parents": []}
            rows = rows.with_columns(**{name: pl.lit(value) for name, value in same.items()})
            RunTables(home, str(part)).write(
                "library", "all", pl.concat([empty_table("library"), rows], how="diagonal_relaxed")
            )
        started = time.perf_counter()
        Library(home).search(limit=1)
        print(f"{size:,} prompts: indexed in {time.perf_counter() - started:.2f} s")
        for name, filters in SEARCHES.items():
            seconds = []
            for query in rng.standard_normal((9, 384), np.float32):
                started = time.perf_counter()
                Library(home).search(query, **filters)  # opened afresh, as each command does
                seconds.append(time.perf_counter() - started)
            print(f"  {name}: {1000 * median(seconds):.0f} ms")
