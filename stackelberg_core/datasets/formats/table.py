"""From a benchmark's file or generator to a table, one record at a time."""

import io
import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from itertools import islice
from typing import Any

import polars as pl
from pydantic import ValidationError

from stackelberg_core.datasets.formats.contexts import marked, token_spans, truncated
from stackelberg_core.datasets.formats.format import ANSWERS, CONTEXT, OPTIONS, TASK
from stackelberg_core.datasets.formats.registry import Benchmark
from stackelberg_core.datasets.reading import from_records, opened, stream_records
from stackelberg_core.datasets.rows import match_columns
from stackelberg_core.errors import UserError
from stackelberg_core.models.config import ModelConfig
from stackelberg_core.settings import explain

GENERATED = "the generated data"  # in the place of a file's path

_Rows = Iterator[tuple[int, dict[str, str]]]


@dataclass(frozen=True)
class BenchmarkReader:
    benchmark: Benchmark
    model: ModelConfig  # whose tokens are counted
    needed: Sequence[str] = ()
    optional: Sequence[str] = ()

    def read(self, path: str, content: bytes | None = None, limit: int | None = None) -> pl.DataFrame:
        """`content` is the file's, if it has been fetched. Nothing past `limit` rows is prepared."""
        benchmark = self.benchmark
        if path == GENERATED and (generate := benchmark.format.generate):
            made = generate(benchmark.length, benchmark.seed, lambda text: len(token_spans(self.model, text)))
            return self._table(enumerate(islice(made, benchmark.rows), 1), path, limit)
        with opened(path) if content is None else io.BytesIO(content) as stream:
            return self._table(stream_records(stream, path), path, limit)

    def _table(self, records: Iterable[tuple[int, Any]], where: str, limit: int | None) -> pl.DataFrame:
        contexts: dict[str, int] = {}  # each is stored once, however many rows it has
        rows = [
            (line, row | {CONTEXT: str(contexts.setdefault(row[CONTEXT], len(contexts)))} if CONTEXT in row else row)
            for line, row in self._prepared(islice(self._rows(records, where), limit))
        ]
        table = from_records(rows, (), (), where)
        if contexts:
            table = table.with_columns(pl.Series(CONTEXT, list(contexts)).gather(table[CONTEXT].cast(pl.UInt32)))
        # The spec's spelling is added beside the format's own, which the scorers read.
        spelling = match_columns(table.columns, self.needed, self.optional, where)
        return table.with_columns(pl.col(found).alias(name) for found, name in spelling.items())

    def _rows(self, records: Iterable[tuple[int, Any]], where: str) -> _Rows:
        wanted, name, found = self.benchmark.task, self.benchmark.name, set()
        for line, record in records:
            try:
                for row in self.benchmark.format.read(record, wanted or ""):
                    found.add(row[TASK])
                    if wanted in (None, row[TASK]):
                        yield line, row
            except ValueError as error:
                problem = explain(error) if isinstance(error, ValidationError) else str(error)
                raise UserError(
                    f"{where}, row {line}: {problem}\nMend the row, or check that this is "
                    f"the published file of {name if self.benchmark.format.mixes_tasks else f'{name}/{wanted}'}."
                ) from None
        if wanted and found and wanted not in found:
            raise UserError(
                f"{where} has no rows of {name}/{wanted}, only of {', '.join(sorted(found))}. "
                "Name another file, or another task."
            )

    def _prepared(self, rows: _Rows) -> _Rows:
        """Marks come after the cut, so that the same text is kept with and without them."""
        keep, side, spans_in = self.benchmark.context_tokens, self.benchmark.truncate, partial(token_spans, self.model)
        cut = lru_cache(maxsize=1)(truncated)  # the rows of one context mostly stand together
        for line, row in rows:
            if keep:
                row[CONTEXT] = cut(row[CONTEXT], keep, side, spans_in)
            if self.benchmark.mark_answer:
                # An option's letter, which comes second, says nothing of the context.
                references = json.loads(row[ANSWERS])[: 1 if json.loads(row[OPTIONS]) else None]
                row[CONTEXT], marks = marked(row[CONTEXT], references)
                row["marks"] = str(marks)
            yield line, row
