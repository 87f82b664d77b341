"""The search as a Python object, with no Prefect and no MLflow."""

import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

from pydantic import ValidationError

from stackelberg_core.blocking import run_blocking
from stackelberg_core.datasets.rows import as_text, fold, records_of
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
from stackelberg_core.search.result import Result
from stackelberg_core.search.run import Parts, Run
from stackelberg_core.search.spec import OptimizerConfig, Spec, load_spec, with_registered_prompts
from stackelberg_core.settings import explain
from stackelberg_core.store.home import Home


class StackelbergOptimizer:
    def __init__(
        self,
        modules: Mapping[str, Module | Mapping[str, Any]],
        train_data: str | Path | Iterable[Any],
        task_executor: Callable[..., Any] | str | None = None,
        config: OptimizerConfig | None = None,
        *,
        mutators: Sequence[BaseMutator] | None = None,
        evaluator: BaseEvaluator | None = None,
        equilibrium_finder: BaseEquilibriumFinder | None = None,
        home: str | Path | None = None,
    ) -> None:
        """`train_data` is a file, a data frame or a list of dicts. A quarter of it is held out for the verdict.

        `task_executor(row, call)` is your own code, sync or async. It runs modules with `call`, and returns the answer.
        """
        settings: dict[str, Any] = dict(config or OptimizerConfig()) | {"executor": task_executor}
        self._rows: DataFile | None = None
        if isinstance(train_data, str | Path):
            settings["data"] = str(train_data)
        else:
            rows = records_of(train_data)
            self._rows = DataFile("train_data.json", json.dumps(rows, default=as_text).encode())
            if task_executor and not settings["inputs"] and rows and isinstance(rows[0], Mapping):
                labels = {fold(name) for name in (settings["target"], settings["group"] or "", *modules)}
                settings["inputs"] = [name for name in rows[0] if fold(name) not in labels]
        try:
            settings["modules"] = with_registered_prompts(modules, home)
            self.spec = Spec.model_validate(settings).with_functions_beside(Path.cwd())
        except ValidationError as error:
            raise UserError(explain(error)) from None
        given: dict[str, Any] = {"mutators": mutators, "evaluator": evaluator, "equilibrium_finder": equilibrium_finder}
        self._parts = replace(Parts(), **{name: part for name, part in given.items() if part is not None})
        self._home = home

    @classmethod
    def from_file(cls, path: str | Path, **parts: Any) -> Self:
        """Takes the constructor's `mutators`, `evaluator`, `equilibrium_finder` and `home`."""
        spec = load_spec(path, parts.get("home"))
        optimizer = cls(
            spec.modules,
            path,
            spec.executor,
            config=OptimizerConfig(**{n: getattr(spec, n) for n in OptimizerConfig.model_fields}),
            **parts,
        )
        optimizer.spec = spec
        return optimizer

    async def optimize(self) -> Result:
        """Run again with the same spec and rows, it resumes or returns the finished result."""
        files = {"train": self._rows} if self._rows else fetch_files(self.spec)
        async with Run(self.spec, files, Home.at(self._home), self._parts).opened() as run:
            return await search(run)

    def optimize_sync(self) -> Result:
        """The same for ordinary code. It also works where a loop is running."""
        return run_blocking(self.optimize())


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
