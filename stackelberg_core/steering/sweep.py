"""One experiment's run: its directions, and its rows under each condition."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any, Self

import polars as pl
from upath import UPath

from stackelberg_core.datasets.rows import Row, source_key
from stackelberg_core.errors import ModelError
from stackelberg_core.functions import source_of
from stackelberg_core.hashing import code_version, digest
from stackelberg_core.models.directions import Direction
from stackelberg_core.program.behaviour import behaviour
from stackelberg_core.program.executor import gather
from stackelberg_core.program.steering import Concept, Steering
from stackelberg_core.progress import announce
from stackelberg_core.search.evaluator import Evaluator
from stackelberg_core.search.scoring import labelled_rows
from stackelberg_core.search.spec import load_spec
from stackelberg_core.steering.experiment import Condition, Experiment, conditions
from stackelberg_core.store.audited import journaled_gateway
from stackelberg_core.store.home import Home, write_atomically
from stackelberg_core.store.tables import RunTables, load_table

_WAVE = 192  # answers in one stored part


class Sweep:
    """The id hashes everything that shapes an answer or a score, so the same request resumes."""

    def __init__(self, experiment: Experiment, home: Home) -> None:
        self.experiment, self.home = experiment, home
        self.rows = labelled_rows(experiment, experiment.limit)
        own = experiment.model_dump(mode="json", include={"steering", "generation", "target", "group", "benchmark"})
        scoring = source_of(experiment.metric), experiment.language_models()["judge"].fingerprint()
        shaping = behaviour(experiment.program), own, scoring, list(self.rows.values()), code_version()
        self.id = f"{experiment.name}-steer-{digest(*shaping)[:12]}"
        self.folder, self._tables = home.run_folder(self.id), RunTables(home, self.id)
        self.answers = len(self.rows) * len(conditions(experiment, experiment.steering))

    @classmethod
    def from_file(cls, path: str | Path, home: str | Path | None = None) -> Self:
        return cls(load_spec(path, home, Experiment), Home.at(home))

    @asynccontextmanager
    async def opened(self) -> AsyncIterator[Self]:
        experiment = self.experiment
        async with journaled_gateway(self.home, self.id, experiment.language_models(), experiment.budget) as gateway:
            self._evaluator = Evaluator().attach(experiment.program, gateway)
            await self._evaluator.scorer.check(next(iter(self.rows.values())))
            yield self

    async def read_directions(self) -> None:
        """They are saved first and used from there, so a resumed sweep has the very same ones."""
        model = self.experiment.modules[self.experiment.steerable[0]].model
        for concept in self.experiment.steering.concepts:
            if not (file := self.vector_file(concept)).exists():
                announce(f"reading {concept.name}", 0)
                direction = await self._evaluator.gateway.direction(model, concept.source)
                notes = {"concept": concept.name, "model": self.experiment.language_models()[model].id}
                write_atomically(file, concept.source.vector or direction.to_bytes(**notes, method=concept.method))
            self.direction(concept).layers(self.experiment.steering.layers)

    def waves_left(self) -> list[int]:
        """A wave in which a call failed is run again. Its other answers are in the journal."""
        stored = load_table(self.home, "sweeps", self.id).group_by("wave").agg(pl.col("transient").any())
        done = set(stored.filter(~pl.col("transient"))["wave"])
        return [wave for wave in range(-(-self.answers // _WAVE)) if wave not in done]

    async def evaluate(self, wave: int) -> None:
        self._announce(start := wave * _WAVE)
        planned, rows = conditions(self.experiment, self._saved_steering()), list(enumerate(self.rows.values()))
        # A row's conditions go together, since they share the layers below the steering.
        pairs = [(planned[at % len(planned)], *rows[at // len(planned)]) for at in range(start, self.answers)[:_WAVE]]
        results = await gather(lambda pair: self._result(*pair), pairs)
        self._tables.write("sweeps", f"{wave:06}", [result | {"wave": wave} for result in results])
        self._announce(start + len(pairs))

    def results(self) -> pl.DataFrame:
        results = load_table(self.home, "sweeps", self.id)
        if results["score"].is_null().all():
            raise ModelError(f"No row could be scored. The first failure is: {results['error'][0]}")
        return results

    def vector_file(self, concept: Concept) -> UPath:
        return self.folder / f"{concept.name}.safetensors"

    def direction(self, concept: Concept) -> Direction:
        return Direction.from_bytes(self.vector_file(concept).read_bytes())

    def _announce(self, done: int) -> None:
        announce(f"{done:,} of {self.answers:,} answers", done / self.answers)

    def _saved_steering(self) -> Steering:
        steering = self.experiment.steering
        saved = tuple(concept.saved_as(self.vector_file(concept).read_bytes()) for concept in steering.concepts)
        return steering.model_copy(update={"concepts": saved})

    async def _result(self, condition: Condition, index: int, row: Row) -> dict[str, Any]:
        program = condition.program
        rollout = await self._evaluator.rollout(program, row)
        trace, steps = rollout.trace, rollout.trace.steps.values()
        return {
            "name": program.name,
            "condition": condition.kind,
            "concept": condition.concept,
            "intensity": condition.intensity,
            "row_index": index,
            "source": source_key(row, program.graph.columns, program.group),
            "task": row.get("task") if self.experiment.benchmark else None,
            "expected": row[program.target],
            "answer": trace.answer,
            "score": rollout.score,
            "error": trace.error,
            "transient": rollout.score is None and not rollout.at_fault,
            "truncated": any(step.truncated for step in steps),
            "tokens": sum(step.tokens for step in steps),
        }
