"""From a brief to ranked, stored drafts."""

import hashlib
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager
from contextvars import ContextVar
from pathlib import Path
from statistics import fmean

from stackelberg_core.datasets.checking import check_table
from stackelberg_core.datasets.documents import as_yaml
from stackelberg_core.datasets.drafting import module_name
from stackelberg_core.datasets.reading import read_bytes
from stackelberg_core.datasets.rows import KEY, LINE, Row
from stackelberg_core.datasets.splits import in_held_out_quarter, with_keys
from stackelberg_core.errors import ModelError
from stackelberg_core.hashing import digest
from stackelberg_core.library.briefs import Brief
from stackelberg_core.library.phases import PHASES, write_draft
from stackelberg_core.library.trials import Trial, trial_from_data, trial_from_idea
from stackelberg_core.metrics.names import RUBRIC
from stackelberg_core.models.defaults import default_model
from stackelberg_core.models.gateway import Call
from stackelberg_core.program.candidate import SystemCandidate
from stackelberg_core.program.executor import gather
from stackelberg_core.search.evaluator import Evaluator, counted_scores
from stackelberg_core.search.spec import needs_of
from stackelberg_core.store.audited import journaled_gateway
from stackelberg_core.store.home import Home, write_atomically
from stackelberg_core.store.library import Entry, Library, prompt_id
from stackelberg_core.store.records import Stored
from stackelberg_core.store.tables import RunTables

ROLES = (*PHASES, "task", "judge")
_SIMILAR, _LEAST_SIMILARITY = 2, 0.5
_INPUTS_TO_OPTIMIZE_ON = 120
_calls: ContextVar[list[Call]] = ContextVar("calls")  # of the brief that this task serves


class _Similar(Stored):
    texts: dict[str, str]  # by id


class Drafts(Stored):
    run_id: str
    idea: str
    ranked_by: str
    drafts: tuple[Entry, ...]  # the best first


def most_calls(brief: Brief) -> int:
    return brief.count * (len(PHASES) + 2 * brief.rows) + brief.rows * (not brief.data)


class Studio:
    def __init__(self, home: Home, asked: Mapping[str, str]) -> None:
        """`asked` names models by role. The user's settings fill in the rest."""
        self._home, self._library = home, Library(home)
        self._models = {role: default_model(role, asked.get(role)) for role in ROLES}

    def run_id(self, brief: Brief) -> str:
        data = brief.data and hashlib.sha256(read_bytes(brief.data)).hexdigest()
        models = {role: model.fingerprint() for role, model in self._models.items()}
        return f"generate-{digest(brief.model_dump(exclude={'data'}), data, models)[:12]}"

    def finished(self, brief: Brief) -> Drafts | None:
        return Drafts.load(self._home.run_folder(self.run_id(brief)) / "drafts.json")

    @asynccontextmanager
    async def opened(self, briefs: Sequence[Brief]) -> AsyncIterator["Studio"]:
        """The briefs share one journal and one set of rate limits."""
        name = f"drafting-{digest([brief.model_dump() for brief in briefs])[:12]}"
        opening = journaled_gateway(self._home, name, self._models, on_call=lambda call: _calls.get([]).append(call))
        async with opening as self._gateway:
            yield self

    async def draft(self, brief: Brief) -> Drafts:
        """The same brief again gives the same drafts, at no cost."""
        if done := Drafts.load(file := self._home.run_folder(run_id := self.run_id(brief)) / "drafts.json"):
            return done
        _calls.set([])
        trial = trial_from_data(brief) if brief.data else None
        rows = self._trial_rows(brief, trial) if trial else []  # a mistake in the data comes before any call
        similar = self._similar(brief, run_id)
        written = await gather(lambda n: write_draft(self._gateway, brief, [*similar.values()], n), range(brief.count))
        if not (texts := list(dict.fromkeys(filter(None, written)))):
            raise ModelError("Every draft failed or was cut off. Raise --max-tokens, or use a stronger model.")
        if not trial:
            rows = self._trial_rows(brief, trial := await trial_from_idea(self._gateway, brief, brief.rows))
        scores = await gather(lambda text: self._score(self._program(trial, text), rows), texts)
        ranked_by = f"{'a judge' if trial.metric == RUBRIC else trial.metric} on {len(rows)} {trial.source}"
        shared: dict[str, object] = {
            "run_id": run_id,
            "kind": "draft",
            "idea": brief.idea,
            "tags": brief.tags,
            "parents": list(similar),
        }
        shared |= {"scored_by": ranked_by} | _share_of_cost(_calls.get(), len(texts))
        entries = [
            Entry.model_validate(shared | {"id": prompt_id(text), "text": text, "score": score})
            for text, score in zip(texts, scores, strict=True)
        ]
        entries.sort(key=lambda entry: (entry.score is None, -(entry.score or 0), len(entry.text)))
        RunTables(self._home, run_id).write("rows", "all", [{"row_id": row[KEY], "held_out": False} for row in rows])
        self._library.add(run_id, entries)
        drafts = Drafts(run_id=run_id, idea=brief.idea, ranked_by=ranked_by, drafts=tuple(entries))
        drafts.save(file)
        return drafts

    async def write_spec(self, brief: Brief, drafts: Drafts, calls: int) -> Path:
        """A spec that starts from the best draft."""
        trial = (
            trial_from_data(brief)
            if brief.data
            else await trial_from_idea(self._gateway, brief, _INPUTS_TO_OPTIMIZE_ON)
        )
        folder, program = self._home.local / "runs" / drafts.run_id, self._program(trial, drafts.drafts[0].text)
        models = {"task": self._models["task"], "reflection": self._models["structure"], "judge": self._models["judge"]}
        spec = program.model_dump(mode="json", include={"target", "metric", "modules"}, exclude_defaults=True)
        spec |= {"name": f"prompt-{drafts.drafts[0].id}", "data": "rows.jsonl", "budget": {"calls": calls}}
        spec |= {
            "models": {role: model.model_dump(mode="json", exclude_defaults=True) for role, model in models.items()}
        }
        write_atomically(folder / "rows.jsonl", trial.table.write_ndjson().encode())
        write_atomically(folder / "spec.yaml", as_yaml(spec))
        return folder / "spec.yaml"

    def _similar(self, brief: Brief, run_id: str) -> dict[str, str]:
        """Chosen once, so that a resumed brief asks what it asked before."""
        if not (similar := _Similar.load(file := self._home.run_folder(run_id) / "similar.json")):
            self._library.add_winners()
            near = self._library.search(self._library.embed([brief.idea])[0], limit=_SIMILAR)
            similar = _Similar(texts={e.id: e.text for e in near if (e.similarity or 0) > _LEAST_SIMILARITY})
            similar.save(file)
        return similar.texts

    def _program(self, trial: Trial, instruction: str) -> SystemCandidate:
        given = {
            "metric": trial.metric,
            "target": trial.target,
            "modules": {module_name(trial.table): trial.module | {"instruction": instruction}},
        }
        return SystemCandidate.model_validate(given | {"models": self._models})

    def _trial_rows(self, brief: Brief, trial: Trial) -> list[Row]:
        """Rows of the data that a later run would hold out are left alone. Invented ones all count."""
        needs = needs_of(self._program(trial, ""))
        table = with_keys(check_table(trial.table.with_row_index(LINE, 1), needs, brief.data or ""), needs).sort(KEY)
        searchable = table.filter(~in_held_out_quarter()) if brief.data else table
        return [*(searchable if searchable.height else table).head(brief.rows).drop(LINE).to_dicts()]

    async def _score(self, program: SystemCandidate, rows: Sequence[Row]) -> float | None:
        evaluator = Evaluator().attach(program, self._gateway)
        scores = [score for score in counted_scores(await evaluator.evaluate(program, rows)) if score is not None]
        return fmean(scores) if scores else None


def _share_of_cost(calls: Sequence[Call], drafts: int) -> dict[str, float | None]:
    distinct = {call.key: call for call in calls}.values()
    usd = None if any(call.usd is None for call in distinct) else sum(call.usd or 0 for call in distinct) / drafts
    tokens = round(sum(call.usage.tokens for call in distinct) / drafts)
    return {"calls": round(len(distinct) / drafts), "tokens": tokens, "usd": usd}
