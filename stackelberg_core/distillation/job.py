"""From a program and labelled rows to a hybrid that has been checked on held-out rows."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import fmean

import numpy as np

from stackelberg_core.datasets.rows import KEY, SOURCE, Row
from stackelberg_core.distillation import examples
from stackelberg_core.distillation.fitting import FOLDS, Fit, fit_student
from stackelberg_core.distillation.publishing import Distilled, Scores, finished, publish
from stackelberg_core.distillation.sources import program_and_rows
from stackelberg_core.distillation.threshold import lowest_threshold
from stackelberg_core.errors import ModelError, UserError
from stackelberg_core.functions import source_of
from stackelberg_core.hashing import code_version, digest, seed_of
from stackelberg_core.models.budget import Budget
from stackelberg_core.models.embeddings import embedder
from stackelberg_core.payoff.interval import level_for_look
from stackelberg_core.program.behaviour import behaviour
from stackelberg_core.program.candidate import SystemCandidate
from stackelberg_core.program.executor import gather
from stackelberg_core.program.student import Student
from stackelberg_core.program.trace import OUT_OF_BUDGET
from stackelberg_core.progress import announce
from stackelberg_core.search.evaluator import Evaluator, Rollout, counted_scores
from stackelberg_core.search.intake import Rows
from stackelberg_core.search.result import Gain
from stackelberg_core.store.audited import journaled_gateway
from stackelberg_core.store.checks import cache_epoch
from stackelberg_core.store.home import Home
from stackelberg_core.store.ledger import record_look

VALIDATION_ROWS, VERDICT_ROWS, _FEWEST_EXAMPLES = 300, 1000, 8


class Distillation:
    def __init__(self, program: SystemCandidate, rows: Rows, home: Home, max_loss: float) -> None:
        self._names = [name for name in program.graph.players if program.modules[name].choices]
        if not self._names:
            raise UserError("No module of this program has choices, so there is nothing that a network could answer.")
        self._teacher = program.with_students(dict.fromkeys(self._names))
        self._home, self._max_loss, sealed = home, max_loss, examples.ever_held_out(home, program.name)
        self._rows, self._held_out = [r for r in rows.search if r[KEY] not in sealed], rows.held_out[:VERDICT_ROWS]
        self._seen = examples.stored_rollouts(home, program.name, self._rows)
        self._epoch = cache_epoch(home, program.name)
        shaping = behaviour(self._teacher), source_of(program.metric), program.embedding_model, max_loss, self._epoch
        data = self._rows, self._held_out, len(self._seen)
        self.id = f"{program.name}-distill-{digest(shaping, data, code_version())[:12]}"

    async def run(self, calls: int) -> Distilled:
        models = self._teacher.language_models()
        async with journaled_gateway(self._home, self.id, models, Budget(calls=calls), epoch=self._epoch) as gateway:
            if done := finished(self._home, self.id):
                return done
            self._evaluator = Evaluator().attach(self._teacher, gateway)
            await self._evaluator.scorer.check(self._held_out[0])
            announce("training the networks", 0)
            fits = {name: await self._fit(name) for name in self._names}
            announce("choosing thresholds", 0.1)
            thresholds = await self._thresholds(fits)
            announce("checking on held-out rows", 0.5)
            return await self._verify(fits, thresholds)

    async def _fit(self, name: str) -> Fit:
        teacher, traced = self._teacher, {seen.row[KEY] for seen in self._seen if name in seen.trace.steps}
        # The program is run where nothing else can label a row. On validation rows it will be run anyway.
        unknown = [
            row
            for at, row in enumerate(self._rows[:VERDICT_ROWS])
            if examples.needs_traces(teacher, name, row) and (at < VALIDATION_ROWS or row[KEY] not in traced)
        ]
        fresh = [
            examples.Seen(r, o.trace, o.score)
            for r, o in zip(unknown, await self._run([teacher] * len(unknown), unknown), strict=True)
        ]
        if len(found := examples.examples_for(teacher, name, self._rows, [*self._seen, *fresh])) < _FEWEST_EXAMPLES:
            raise UserError(
                f"modules.{name} has {len(found)} examples to learn from, and needs {_FEWEST_EXAMPLES}. "
                f"Add rows, or label it in a column named {name}."
            )
        messages, labels, sources = zip(*found, strict=True)
        vectors, folds = embedder(teacher.embedding_model).embed(messages), np.array(list(map(_fold, sources)))
        return fit_student(vectors, np.array(labels), folds, len(teacher.modules[name].choices))

    async def _thresholds(self, fits: Mapping[str, Fit]) -> dict[str, float | None]:
        """In the graph's order, each with the earlier ones in place. A row meets only networks that never saw it."""
        rows, chosen = self._rows[:VALIDATION_ROWS], dict[str, float | None]()

        async def validate(thresholds: Mapping[str, float | None]) -> list[Rollout]:
            programs = [self._hybrid(fits, thresholds, fold) for fold in range(FOLDS)]
            return await self._run([programs[_fold(row[SOURCE])] for row in rows], rows, "validation")

        for name in self._names:
            asked, answered = await validate(chosen), await validate(chosen | {name: 0.0})
            outcomes = [
                (sure, new, old)
                for rollout, new, old in zip(answered, counted_scores(answered), counted_scores(asked), strict=True)
                if new is not None and old is not None and (step := rollout.trace.steps.get(name))
                if (sure := step.confidence) is not None
            ]
            chosen[name] = lowest_threshold(outcomes, self._max_loss / len(self._names))
        return chosen

    async def _verify(self, fits: Mapping[str, Fit], thresholds: dict[str, float | None]) -> Distilled:
        rows, ids, hybrid = self._held_out, [row[KEY] for row in self._held_out], self._hybrid(fits, thresholds)
        level = level_for_look(record_look(self._home, self.id, digest(behaviour(hybrid), ids, self._epoch), ids))
        programs = self._teacher, self._hybrid(fits, dict.fromkeys(fits, 0.0)), hybrid
        sides = [await self._run([program] * len(rows), rows, "verdict") for program in programs]
        table = np.array(list(map(counted_scores, sides)), dtype=float)
        if not len(whole := np.isfinite(table).all(0).nonzero()[0]):
            raise ModelError(
                f"No held-out row could be scored: {next(o.trace.error for s in sides for o in s if o.trace.error)}."
            )
        before, alone, after = table[:, whole].tolist()
        gain = Gain.between(before, after, [rows[at][SOURCE] for at in whole], level)
        old_calls, _, new_calls = (sum(side[at].trace.calls for at in whole) for side in sides)
        saving = 1 - new_calls / max(1, old_calls)
        verdict = "improved" if gain.low >= -self._max_loss else "inconclusive"
        done = Distilled(
            run_id=self.id,
            verdict="unchanged" if saving <= 0 or gain.mean < -self._max_loss - 1e-12 else verdict,
            max_loss=self._max_loss,
            thresholds=thresholds,
            held_out_rows=len(whole),
            scores=Scores(program=fmean(before), network=fmean(alone), hybrid=fmean(after)),
            gain=gain,
            confidence=1 - level,
            saving=saving,
            calls=round(self._evaluator.gateway.account.billed.calls),
        )
        return publish(self._home, done, hybrid, digest(behaviour(self._teacher), rows, self._max_loss))

    def _hybrid(
        self, fits: Mapping[str, Fit], thresholds: Mapping[str, float | None], fold: int | None = None
    ) -> SystemCandidate:
        return self._teacher.with_students(
            {
                name: Student.of(fits[name].whole if fold is None else fits[name].without[fold], threshold)
                for name, threshold in thresholds.items()
                if threshold is not None
            }
        )

    async def _run(
        self, programs: Sequence[SystemCandidate], rows: Sequence[Row], purpose: str = "task"
    ) -> list[Rollout]:
        self._evaluator.purpose = purpose
        rollouts = await gather(lambda pair: self._evaluator.rollout(*pair), zip(programs, rows, strict=True))
        if any(rollout.trace.error == OUT_OF_BUDGET for rollout in rollouts):
            raise UserError("The limit on calls was reached. Nothing is lost: run again with a higher --calls.")
        return rollouts


def _fold(source: str) -> int:
    return seed_of(source, "fold") % FOLDS


async def distill(
    program: str | Path,
    spec: str | Path | None = None,
    max_loss: float = 0.0,
    calls: int = 5000,
    home: str | Path | None = None,
) -> Distilled:
    """`program` is a spec, a saved program or `models:/name@alias`. The rows are `spec`'s, or else its own run's."""
    if not 0 <= max_loss < float("inf"):
        raise UserError(f"max_loss is {max_loss}. Give the score that may be lost, such as 0.01.")
    return await Distillation(*program_and_rows(program, spec, home), Home.at(home), max_loss).run(calls)
