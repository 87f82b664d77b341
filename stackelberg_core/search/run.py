"""One run: its files, and the services that its stages share."""

from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from threadpoolctl import ThreadpoolController

from stackelberg_core.datasets.splits import Part
from stackelberg_core.game.chain import BackwardInduction, BaseEquilibriumFinder
from stackelberg_core.hashing import seed_of
from stackelberg_core.models.budget import Budget, Usage
from stackelberg_core.models.gateway import Call
from stackelberg_core.models.route import Host
from stackelberg_core.search.champion import Champion
from stackelberg_core.search.costs import Costs
from stackelberg_core.search.evaluator import BaseEvaluator, Evaluator
from stackelberg_core.search.evidence import Evidence
from stackelberg_core.search.identity import run_id
from stackelberg_core.search.intake import DataFile, Rows
from stackelberg_core.search.interests import OwnScorers
from stackelberg_core.search.mutators import BaseMutator, default_mutators
from stackelberg_core.search.plan import RESERVE, Plan, effective_budget
from stackelberg_core.search.reporter import Reporter
from stackelberg_core.search.space import Space
from stackelberg_core.search.spec import Spec
from stackelberg_core.search.state import SearchState
from stackelberg_core.store.audited import journaled_gateway
from stackelberg_core.store.checks import cache_epoch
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


class Run:
    data: Mapping[str, Part]  # from the ingest stage
    rows: Rows  # from the validate stage

    def __init__(
        self,
        spec: Spec,
        files: Mapping[str, DataFile],
        home: Home,
        parts: Parts | None = None,
        champion: Champion | None = None,
        newest: int | None = None,
    ) -> None:
        """The search starts from `baseline`, and the verdict is against `incumbent`. With no champion, they are one."""
        self.spec = champion.continued(spec) if champion else spec
        self.files, self.home, self.parts, self.champion, self.newest = files, home, parts or Parts(), champion, newest
        self.baseline = self.spec.program
        self.incumbent = champion.as_rival(spec) if champion else self.baseline
        home.create()
        self.epoch = cache_epoch(home, spec.name)
        start = champion and (champion.version, champion.run_id), newest, self.epoch
        replaceable = [*self.parts.mutators, self.parts.evaluator, self.parts.equilibrium_finder]
        self.id = run_id(home, self.spec, files, start, replaceable)
        self.folder, self.tables = home.run_folder(self.id), RunTables(home, self.id)
        self.evidence, self._reporter = Evidence(self.tables), Reporter(self.id, spec.name, home.metrics)
        self._beliefs: tuple[tuple[object, ...], Beliefs] | None = None
        self._answers = self._cache_hits = 0

    @asynccontextmanager
    async def opened(self, host: Host | None = None) -> AsyncIterator["Run"]:
        """A second process that asks for the same run waits here, and then finds it finished."""
        models = self.incumbent.language_models() | self.spec.language_models()
        options = {"on_call": self._on_call, "host": host, "epoch": self.epoch}
        async with journaled_gateway(self.home, self.id, models, self.spec.budget, **options) as self.gateway:
            self.parts.evaluator.attach(self.baseline, self.gateway)
            self.own_scorers, failed = OwnScorers(self.baseline), True
            try:
                # The search's matrices are small, so NumPy's other threads would only spin.
                with ThreadpoolController().select(prefix="libscipy_openblas").limit(limits=1):
                    yield self
                failed = False
            finally:
                if self._reporter.stage:
                    self._reporter.update(**self._spending())
                    self._reporter.write(running=False, failed=failed)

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
        costs = Costs(self.baseline, self.rows.search, self.evidence.calls, state, self.evidence.observations)
        return Plan(self.budget, costs, self.baseline, len(self.rows.held_out), len(self.rows.shares))

    def budget_used(self, *, replaying: str = "") -> float:
        """By the answers used. Once losses pass the reserve, by the whole bill, less answers about to be replayed."""
        account = self.gateway.account
        used = self.budget.share(replace(self.evidence.used, seconds=account.billed.seconds))
        if (excess := self.spec.budget.share(account.lost) - RESERVE) > 0:
            attempts = account.attempts if replaying else ()
            paid = (a.usage for a in attempts if (a.purpose, a.status) == (replaying, "answered"))
            used = max(used + excess, self.spec.budget.share(account.billed - sum(paid, Usage())) - RESERVE)
        # Rounded, because sums of money depend on the order in which replies came.
        return round(used, 9)

    def random(self, *purpose: object) -> np.random.Generator:
        return np.random.default_rng(seed_of(self.spec.seed, purpose))

    def announce(self, stage: str, **figures: float) -> None:
        self._reporter.update(stage, **figures, **self._spending())

    def _on_call(self, call: Call) -> None:
        self.evidence.add_call(call)
        self._answers, self._cache_hits = self._answers + 1, self._cache_hits + call.cached
        if self._answers % 8 == 0:
            self._reporter.update(**self._spending())

    def _spending(self) -> dict[str, Any]:
        if not hasattr(self, "rows"):
            return {}
        billed, statuses = self.gateway.account.billed, self.gateway.account.statuses
        return {
            "budget_used_ratio": self.budget_used(),
            "calls": billed.calls,
            "tokens": billed.tokens,
            "cost_usd": round(billed.usd, 9),
            "cache_hits": self._cache_hits,
            "errors": statuses.total() - statuses["answered"],
        }
