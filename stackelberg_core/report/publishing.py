"""The register stage: what MLflow is told about a run."""

from datetime import UTC, datetime
from typing import Any

from stackelberg_core.hashing import digest
from stackelberg_core.search.result import Result
from stackelberg_core.search.run import Run
from stackelberg_core.store.home import files_in, location, write_atomically
from stackelberg_core.store.records import Record


class Registration(Record):
    model: str  # its address in MLflow
    champion: bool


class Outcome(Record):
    """What `stackelberg optimize` gives back."""

    result: Result
    registration: Registration
    report: str

    def summary(self) -> dict[str, Any]:
        return self.result.summary() | self.registration.model_dump() | {"report": self.report}


def report(run: Run, result: Result) -> str:
    """Writes the run's HTML report, unless it is there. Returns its path."""
    if not (path := run.folder / "report.html").exists():
        from stackelberg_core.report.html import render_run

        write_atomically(path, render_run(run.home, result).encode())
    return str(path)


def register(run: Run, result: Result) -> Registration:
    from stackelberg_core.store.registry import Entry, Registry

    run.announce("registering the program")
    spec = run.spec
    params = {"metric": spec.metric, "seed": spec.seed} | {
        f"models.{name}": model.id for name, model in spec.models.items()
    }
    for section, settings in (("budget", spec.budget), ("search", spec.search)):
        params |= {f"{section}.{name}": value for name, value in settings if value is not None}
    metrics = [(name, value, r.number) for r in result.rounds for name, value in r if isinstance(value, float)]
    final = {"baseline_score": result.baseline.score, "best_score": result.best.score}
    final |= {f"gain_{name}": value for name, value in result.gain} | {
        f"spent_{name}": value for name, value in result.spent
    }
    final |= {f"best_{m.kind}": m.after for m in result.objectives if m.kind in ("mean", "cost")}
    texts = {
        f"prompts/{title}{f'-part-{number}' if number else ''}/{name}.txt": module.instruction
        for title, program in (("baseline", result.baseline), ("best", result.best))
        for number, (_, part) in enumerate(program.parts)
        for name, module in part.modules.items()
    }
    entry = Entry(
        run_id=run.id,
        name=spec.name,
        files={file.name: file.read_bytes() for file in files_in(run.folder / "program")},
        params=params,
        metrics=metrics + [(name, value, 0) for name, value in final.items() if value is not None],
        texts=texts | {"report.html": location(report(run, result)).read_text("utf-8")},
        verdict=result.verdict,
        score=result.best.score,
        held_out_id=digest(result.held_out_id, spec.metric, spec.model_dump(include={"robust", "cost_limit"})),
        challenged=result.challenged,
    )
    version, champion = (registry := Registry(run.home)).register(entry)
    if champion and not run.tables.path("champions", "all").exists():
        prompts = {f"{spec.name}.{name}": m.instruction for name, m in result.best.modules.items() if m.instruction}
        registry.save_prompts(prompts, run.id)
        promotion = {"name": spec.name, "version": version, "promoted_at": datetime.now(UTC)}
        run.tables.write("champions", "all", [promotion | {"score": result.best.score, "gain": result.gain.mean}])
    return Registration(model=f"models:/{spec.name}/{version}", champion=champion)
