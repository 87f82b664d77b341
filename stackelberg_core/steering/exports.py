"""The files that a finished sweep leaves in its folder."""

import json
from pathlib import Path

from stackelberg_core.datasets.documents import as_yaml
from stackelberg_core.steering.plot import dose_response
from stackelberg_core.steering.summary import Line, summarize
from stackelberg_core.steering.sweep import Sweep
from stackelberg_core.store.export import write_csv
from stackelberg_core.store.home import location, write_atomically
from stackelberg_core.store.records import Stored

_INTERNAL = "run_id", "name", "wave", "transient", "source"


class Findings(Stored):
    run_id: str
    rows: int
    accuracy: dict[str, float]  # of each concept's direction on held-out texts, over the steered layers
    summary: tuple[Line, ...]
    folder: str


def export(sweep: Sweep, out: str | None = None) -> Findings:
    """Into `out`, or else the run's folder."""
    folder, steering = location(out) if out else sweep.folder, sweep.experiment.steering
    results, accuracy = sweep.results(), {}
    for concept in steering.concepts:
        direction, vector = sweep.direction(concept), sweep.vector_file(concept)
        accuracy[concept.name] = round(float(direction.accuracy[direction.layers(steering.layers)].mean()), 4)
        write_atomically(folder / vector.name, vector.read_bytes())
    summary, details = summarize(results), results.drop(_INTERNAL)
    findings = Findings(
        run_id=sweep.id, rows=len(sweep.rows), accuracy=accuracy, summary=tuple(summary), folder=str(folder)
    )
    write_csv(str(folder / "details.csv"), details.columns, details.iter_rows())
    write_csv(str(folder / "summary.csv"), list(Line.model_fields), ([*line.model_dump().values()] for line in summary))
    write_atomically(folder / "dose_response.png", dose_response(summary))
    write_atomically(folder / "rerun.yaml", _configuration(sweep))
    write_atomically(
        folder / "results.json", json.dumps(findings.model_dump() | {"details": details.to_dicts()}).encode()
    )
    return findings


def _configuration(sweep: Sweep) -> bytes:
    """With every default spelt out, since defaults may change, and with the vectors that were used."""
    unused = {"search", "schedule", "monitor", "mixture", "robust", "cost_limit"}
    whole = sweep.experiment.model_dump(mode="json", exclude=unused)
    whole["steering"]["concepts"] = [
        {"name": concept.name, "vector": sweep.vector_file(concept).name, "prompt": concept.in_words}
        for concept in sweep.experiment.steering.concepts
    ]
    return as_yaml(whole)


async def steer(experiment: str | Path, out: str | None = None, home: str | Path | None = None) -> Findings:
    """The sweep of `stackelberg steer`, without Prefect."""
    async with Sweep.from_file(experiment, home).opened() as sweep:
        await sweep.read_directions()
        for wave in sweep.waves_left():
            await sweep.evaluate(wave)
        return export(sweep, out)
