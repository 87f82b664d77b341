"""The prompt library: every draft and winner, with its embedding. A prompt's id is a hash of its text."""

import uuid
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from functools import cached_property
from typing import Any, Literal

import numpy as np
import polars as pl
from pydantic import BaseModel, Field

from stackelberg_core.hashing import digest
from stackelberg_core.models.account import Attempt
from stackelberg_core.models.config import ModelConfig
from stackelberg_core.models.defaults import default_model
from stackelberg_core.models.embeddings import Vectors, embed_with
from stackelberg_core.store.home import Home, files_in, read_all
from stackelberg_core.store.library_index import Segment, read_index, write_index
from stackelberg_core.store.tables import RunTables, empty_table, load_table

_MOST_OUTSIDE_THE_INDEX = 16  # parts


def prompt_id(text: str) -> str:
    return digest(text.strip())[:12]


class Entry(BaseModel):
    id: str
    run_id: str
    kind: Literal["draft", "winner"]
    idea: str
    text: str
    tags: list[str] = []
    parents: list[str] = []
    score: float | None = None
    scored_by: str | None = None
    calls: int = 0
    tokens: int = 0
    usd: float | None = None
    created_at: datetime = Field(default_factory=lambda: datetime.now(UTC))
    similarity: float | None = None


class Library:
    def __init__(self, home: Home, embedder: ModelConfig | None = None) -> None:
        self._home, self._embedder = home, embedder or default_model("embedding")
        self._folder = home.local / "cache" / "library" / self._embedder.fingerprint()[:12]

    def embed(self, texts: Sequence[str]) -> Vectors:
        billed: list[Attempt] = []
        try:
            return embed_with(self._embedder, texts, billed)
        finally:
            RunTables(self._home, f"library-{uuid.uuid4().hex[:12]}").write_audit(billed)

    def add(self, run_id: str, entries: Sequence[Entry]) -> None:
        vectors = self.embed([f"{entry.idea}\n{entry.text}" for entry in entries]).tolist() if entries else []
        rows = [
            e.model_dump() | {"embedder": self._embedder.id, "embedding": v}
            for e, v in zip(entries, vectors, strict=True)
        ]
        RunTables(self._home, run_id).write("library", "all", rows)
        self.__dict__.pop("_segments", None)

    def add_winners(self) -> None:
        """Of the runs that have finished since. Doing it here spares each run from loading an embedder."""
        known = {file.name for file in files_in(self._home.tables / "library", ".parquet")}
        for file in files_in(self._home.tables / "runs", ".parquet"):
            if file.name not in known:
                run = pl.read_parquet(file.read_bytes()).row(0, named=True)
                self.add(run["run_id"], list(self._winners_of(run)) if run["verdict"] != "unchanged" else [])

    def search(
        self,
        query: Vectors | None = None,
        *,
        text: str | None = None,
        tags: Sequence[str] = (),
        kind: str | None = None,
        min_score: float | None = None,
        limit: int = 10,
    ) -> list[Entry]:
        """Of the prompts that pass every filter: the nearest to `query`, or without one the newest."""
        rules = [pl.col("tags").list.contains(tag.strip().casefold()) for tag in tags]
        rules += [pl.col("folded").str.contains(text.lower(), literal=True)] if text else []
        rules += [pl.col("kind") == kind] if kind else []
        rules += [pl.col("score") >= min_score] if min_score is not None else []
        found: list[Entry] = []
        for rows, vectors in self._segments:
            rank = pl.col("created_at") if query is None else pl.lit(pl.Series(vectors @ query))
            ranked = rows.lazy().select("id", rank.alias("rank"), pl.all_horizontal(True, *rules).alias("passes"))
            passing = ranked.with_row_index().filter("passes").collect()
            for most in (8 * limit, passing.height):  # one text may have been stored several times
                best = passing.top_k(most, by="rank").sort("rank", descending=True)
                if len(best := best.unique("id", keep="first", maintain_order=True)) >= limit:
                    break
            for row, own in zip(rows[best["index"][:limit]].to_dicts(), best["rank"], strict=False):
                found.append(Entry(**row, similarity=None if query is None else own))
        found.sort(key=lambda entry: (entry.similarity or 0, entry.created_at), reverse=True)
        first = {entry.id: entry for entry in reversed(found)}
        return [entry for entry in found if first[entry.id] is entry][:limit]

    def versions(self, ids: Sequence[str]) -> list[Entry]:
        """Each time that one of these texts was stored."""
        return [Entry(**row) for rows, _ in self._segments for row in rows.filter(pl.col("id").is_in(ids)).to_dicts()]

    def ancestors(self, entry: Entry) -> list[Entry]:
        """Its parents, then theirs, and so on."""
        found: list[Entry] = []
        seen, wanted = {entry.id}, entry.parents
        while wanted := [parent for parent in dict.fromkeys(wanted) if parent not in seen]:
            seen.update(wanted)
            found += (generation := self.versions(wanted))
            wanted = [parent for each in generation for parent in each.parents]
        return found

    def _winners_of(self, run: dict[str, Any]) -> Iterator[Entry]:
        prompts, changes = (load_table(self._home, table, run["run_id"]) for table in ("prompts", "changes"))
        before = dict(prompts.filter(program="baseline").select("module", "instruction").rows())
        for best in (
            prompts.filter(pl.col("instruction") != "", program="best")
            .unique("instruction", maintain_order=True)
            .to_dicts()
        ):
            authors = changes.filter("kept", module=best["module"])["author"]
            parents = [
                prompt_id(before.get(best["module"], "")),
                *(a.removeprefix("library ") for a in authors if a.startswith("library ")),
            ]
            yield Entry(
                **{key: run[key] for key in ("run_id", "calls", "tokens", "usd")},
                id=prompt_id(best["instruction"]),
                kind="winner",
                idea=f"{run['name']}: {best['module']}",
                text=best["instruction"],
                tags=[run["name"].casefold(), run["verdict"]],
                parents=list(dict.fromkeys(parents)),
                score=run["best_score"],
                scored_by=f"{run['metric'].rpartition('/')[2]} on {run['held_out_rows']} held-out rows",
                created_at=run["finished_at"],
            )

    @cached_property
    def _segments(self) -> list[Segment]:
        """The index, and the parts that have come since it was built."""
        files = {file.name: file for file in files_in(self._home.tables / "library", ".parquet")}
        indexed, segments = read_index(self._folder, set(files))
        parts = list(map(pl.read_parquet, read_all([file for name, file in files.items() if name not in indexed])))
        rows = pl.concat([empty_table("library"), *parts], how="diagonal")
        foreign = (rows["embedder"] != self._embedder.id).arg_true()
        if rows.height:
            own = rows["embedding"].to_list() if len(foreign) else rows["embedding"].explode().to_numpy()
            texts = rows.select(pl.concat_str("idea", "text", separator="\n")).to_series()
            for at, vector in zip(
                foreign, self.embed(texts.gather(foreign).to_list()) if len(foreign) else (), strict=True
            ):
                own[at] = vector
            rows = rows.drop("embedding").with_columns(folded=texts.str.to_lowercase())
            segments.append((rows, np.asarray(own, dtype=np.float32).reshape(rows.height, -1)))
        if segments and (len(parts) > _MOST_OUTSIDE_THE_INDEX or rows.height > 1000 or len(foreign)):
            write_index(self._folder, sorted(files), segments)
        return segments
