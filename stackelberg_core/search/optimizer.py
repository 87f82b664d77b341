"""The search as a Python object, with no Prefect and no MLflow."""

import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

from pydantic import ValidationError

from stackelberg_core.datasets.rows import as_text
from stackelberg_core.errors import UserError
from stackelberg_core.game.chain import BaseEquilibriumFinder
from stackelberg_core.program.module import Module
from stackelberg_core.search.breeding import mutate
from stackelberg_core.search.checkpoints import checkpoint, finished, resume
from stackelberg_core.search.equilibrium import solve
from stackelberg_core.search.evaluation import evaluate
from stackelberg_core.search.evaluator import BaseEvaluator
from stackelberg_core.search.finishing import verify
from stackelberg_core.search.intake import DataFile, fetch_files
from stackelberg_core.search.mutators import BaseMutator
from stackelberg_core.search.preparation import generate_population, ingest, validate
from stackelberg_core.search.progress import Progress
from stackelberg_core.search.result import Result
from stackelberg_core.search.run import Parts, Run
from stackelberg_core.search.spec import OptimizerConfig, Spec, load_spec
from stackelberg_core.settings import explain
from stackelberg_core.store.home import Home


class StackelbergOptimizer:
    def __init__(
        self,
        modules: Mapping[str, Module | Mapping[str, Any]],
        train_data: str | Path | Iterable[Mapping[str, Any]],
        *,
        config: OptimizerConfig | None = None,
        mutators: Sequence[BaseMutator] | None = None,
        evaluator: BaseEvaluator | None = None,
        equilibrium_finder: BaseEquilibriumFinder | None = None,
        home: str | Path | None = None,
    ) -> None:
        """`train_data` is a file or the rows themselves. A quarter of it is held out for the verdict."""
        settings = dict(config or OptimizerConfig())
        self._rows: DataFile | None = None
        if isinstance(train_data, str | Path):
            settings["data"] = str(train_data)
        else:
            self._rows = DataFile("train_data.json", json.dumps(list(train_data), default=as_text).encode())
        try:
            self.spec = Spec.model_validate(settings | {"modules": modules}).with_metrics_beside(Path.cwd())
        except ValidationError as error:
            raise UserError(explain(error)) from None
        given: dict[str, Any] = {"mutators": mutators, "evaluator": evaluator, "equilibrium_finder": equilibrium_finder}
        self._parts = replace(Parts(), **{name: part for name, part in given.items() if part is not None})
        self._home = home

    @classmethod
    def from_file(cls, path: str | Path, **parts: Any) -> Self:
        """Takes the constructor's `mutators`, `evaluator`, `equilibrium_finder` and `home`."""
        spec = load_spec(path)
        optimizer = cls(
            spec.modules,
            path,
            config=OptimizerConfig(**{n: getattr(spec, n) for n in OptimizerConfig.model_fields}),
            **parts,
        )
        optimizer.spec = spec
        return optimizer

    async def optimize(self, on_progress: Callable[[Progress], None] = lambda _: None) -> Result:
        """Run again with the same spec and rows, it resumes or returns the finished result."""
        files = {"train": self._rows} if self._rows else fetch_files(self.spec)
        async with Run(self.spec, files, Home.at(self._home), self._parts, on_progress).opened() as run:
            return await search(run)


async def search(run: Run) -> Result:
    """The stages of an opened run, from wherever an earlier attempt stopped."""
    if result := finished(run):
        return result
    ingest(run)
    await validate(run)
    state = resume(run) or generate_population(run)
    while not state.stop_reason:
        state = solve(run, await evaluate(run, await mutate(run, state)))
        checkpoint(run, state)
    return await verify(run, state)
