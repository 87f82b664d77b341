"""One run: its identity, its files, and the services that its stages share."""

import hashlib
import inspect
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import polars as pl
from filelock import AsyncFileLock

from stackelberg_core.game.chain import BackwardInduction, BaseEquilibriumFinder
from stackelberg_core.hashing import digest, seed_of
from stackelberg_core.metrics.names import function_of
from stackelberg_core.models.budget import Account, Budget, Usage
from stackelberg_core.models.cache import ReplyCache
from stackelberg_core.models.gateway import Call, Gateway
from stackelberg_core.search.costs import Costs
from stackelberg_core.search.evaluator import BaseEvaluator, Evaluator
from stackelberg_core.search.evidence import Evidence
from stackelberg_core.search.intake import DataFile, Rows
from stackelberg_core.search.interests import OwnScorers
from stackelberg_core.search.mutators import BaseMutator, default_mutators
from stackelberg_core.search.plan import RESERVE, Plan, effective_budget
from stackelberg_core.search.space import Space
from stackelberg_core.search.spec import Spec
from stackelberg_core.search.state import SearchState
from stackelberg_core.store.home import Home
from stackelberg_core.store.tables import RunTables

if TYPE_CHECKING:
    from stackelberg_core.search.beliefs import Beliefs


@dataclass(frozen=True)
class Parts:
    """The parts of the search that users can replace."""

    mutators: Sequence[BaseMutator] = field(default_factory=default_mutators)
    evaluator: BaseEvaluator = field(default_factory=Evaluator)
    equilibrium_finder: BaseEquilibriumFinder = field(default_factory=BackwardInduction)


@dataclass(frozen=True)
class Progress:
    stage: str = "starting"
    budget_used: float = 0.0
    spent: Usage = field(default_factory=Usage)
    best_score: float | None = None


class Run:
    """The id hashes everything that shapes the result, so the same request resumes and any other starts afresh."""

    def __init__(
        self,
        spec: Spec,
        files: Mapping[str, DataFile],
        home: Home,
        parts: Parts | None = None,
        on_progress: Callable[[Progress], None] = lambda _: None,
    ) -> None:
        self.spec, self.files, self.home, self.parts = spec, files, home, parts or Parts()
        self.baseline = spec.program
        self.id = f"{spec.name}-{self._fingerprint()[:12]}"
        self.folder, self.tables = home.run_folder(self.id), RunTables(home, self.id)
        self.evidence = Evidence(self.tables)
        self._on_progress, self._progress = on_progress, Progress()
        self._beliefs: tuple[tuple[object, ...], Beliefs] | None = None

    @asynccontextmanager
    async def opened(self) -> AsyncIterator["Run"]:
        """A second process that asks for the same run waits here, and then finds it finished."""
        self.home.create()
        self.folder.mkdir(parents=True, exist_ok=True)
        async with AsyncFileLock(self.folder / "lock"):
            account = Account(self.spec.budget, self.folder / "bills.jsonl")
            models, cache = self.spec.language_models(), ReplyCache(self.home.cache)
            async with Gateway(models, cache, account, self._on_call) as self.gateway:
                self.parts.evaluator.attach(self.baseline, self.gateway)
                self.own_scorers = OwnScorers(self.baseline)
                yield self

    @cached_property
    def rows(self) -> Rows:
        return Rows.of(pl.read_parquet(self.folder / "rows.parquet", glob=False), self.spec)

    def space(self, state: SearchState) -> Space:
        return Space(self.baseline, state.changes, self.rows.search, self.evidence.observations)

    def beliefs(self, state: SearchState) -> "Beliefs":
        from stackelberg_core.search.beliefs import Beliefs
        from stackelberg_core.search.contest import ContestedBeliefs

        known = len(self.evidence.observations), len(state.changes), len(state.proposals)
        if (
            not self._beliefs
            or self._beliefs[0] != known
            or self._beliefs[1].space.observations is not self.evidence.observations
        ):
            given = self.space(state), state.proposals, seed_of(self.spec.seed, known)
            contested = self.spec.is_contested
            self._beliefs = (
                known,
                ContestedBeliefs(*given, self.spec, self.plan(state)) if contested else Beliefs(*given),
            )
        return self._beliefs[1]

    @cached_property
    def budget(self) -> Budget:
        return effective_budget(self.spec, len(self.rows.search) + len(self.rows.held_out))

    def plan(self, state: SearchState) -> Plan:
        costs = Costs(self.baseline, self.rows.search, self.evidence.calls, state)
        return Plan(self.budget, costs, self.baseline, len(self.rows.held_out), len(self.rows.shares))

    def budget_used(self) -> float:
        """By the answers used, and by whatever was billed and lost beyond the reserve."""
        account = self.gateway.account
        planned = self.budget.share(replace(self.evidence.used, seconds=account.billed.seconds))
        # Rounded, because sums of money depend on the order in which replies came.
        return round(planned + max(0.0, self.spec.budget.share(account.lost) - RESERVE), 9)

    def random(self, *purpose: object) -> np.random.Generator:
        return np.random.default_rng(seed_of(self.spec.seed, purpose))

    def announce(self, stage: str, best_score: float | None = None) -> None:
        score = self._progress.best_score if best_score is None else best_score
        self._progress = replace(self._progress, stage=stage, best_score=score)
        self._on_progress(self._progress)

    def _on_call(self, call: Call) -> None:
        self.evidence.add_call(call)
        if len(self.evidence.calls) % 4 == 0:
            self._progress = replace(self._progress, budget_used=self.budget_used(), spent=self.gateway.account.billed)
            self._on_progress(self._progress)

    def _fingerprint(self) -> str:
        delivery = {"concurrency", "timeout", "api_key_env", "cache_gb"}  # these change no answer
        settings = self.spec.model_dump(mode="json", exclude={"data": True, "models": {"__all__": delivery}})
        for scored in (settings, *settings["modules"].values()):
            if function := function_of(scored["metric"] or ""):
                with suppress(OSError):  # the scorer reports a missing file
                    scored["metric"] = hashlib.sha256(function[0].read_bytes()).hexdigest(), function[1]
        data = {name: hashlib.sha256(file.content).hexdigest() for name, file in self.files.items()}
        weights = [model.fingerprint() for model in self.spec.models.values()]
        parts = [*self.parts.mutators, self.parts.evaluator, self.parts.equilibrium_finder]
        return digest(settings, list(self.spec.modules), data, weights, list(map(_identity, parts)), code_version())


def _identity(part: object) -> str:
    """A replaced part counts by its source and settings. One that cannot show them never reuses a run."""
    kind = type(part)
    if kind.__module__.startswith("stackelberg_core."):
        return kind.__qualname__
    settings = {name: value for name, value in vars(part).items() if name not in BaseEvaluator.ATTACHED}
    try:
        return f"{inspect.getsource(kind)}{settings!r}"
    except (OSError, TypeError):
        return f"{kind.__qualname__}{settings!r}{np.random.default_rng().integers(2**62)}"


@cache
def code_version() -> str:
    package = Path(__file__).parents[1]
    return hashlib.sha256(b"".join(file.read_bytes() for file in sorted(package.rglob("*.py")))).hexdigest()
