"""What distilling gives back, and where it is recorded."""

import json
from datetime import UTC, datetime

from stackelberg_core.program.candidate import SystemCandidate
from stackelberg_core.program.files import FILE_NAME, program_files
from stackelberg_core.search.result import Gain, Verdict
from stackelberg_core.store.home import Home, write_files
from stackelberg_core.store.records import Record, Stored
from stackelberg_core.store.tables import RunTables


class Scores(Record):
    program: float
    network: float
    hybrid: float


class Distilled(Stored):
    run_id: str
    verdict: Verdict
    max_loss: float
    thresholds: dict[str, float | None]
    held_out_rows: int
    scores: Scores
    gain: Gain  # of the hybrid over the program
    confidence: float
    saving: float  # the share of the program's calls that the hybrid does without
    calls: int  # that distilling made
    program: str | None = None
    model: str | None = None
    champion: bool = False


def finished(home: Home, run_id: str) -> Distilled | None:
    done = Distilled.load((folder := home.run_folder(run_id)) / "distilled.json")
    return done and done.model_copy(update={"program": done.program and str(folder / "program" / FILE_NAME)})


def publish(home: Home, done: Distilled, hybrid: SystemCandidate, held_out_id: str) -> Distilled:
    """A hybrid has a name of its own, so that it never takes a tuned program's place unasked."""
    from stackelberg_core.store.registry import Entry, Registry

    name, folder = f"{hybrid.name.removesuffix('-hybrid')[:57]}-hybrid", home.run_folder(done.run_id)
    figures = {f"{side}_score": score for side, score in done.scores} | {"saving": done.saving}
    figures |= {"gain": done.gain.mean, "gain_low": done.gain.low, "gain_high": done.gain.high}
    if done.verdict != "unchanged":
        write_files(folder / "program", files := program_files(hybrid.model_copy(update={"name": name})))
        metrics, params = [(key, value, 0) for key, value in figures.items()], {"max_loss": done.max_loss}
        entry = Entry(done.run_id, name, files, params, metrics, {}, done.verdict, done.scores.hybrid, held_out_id)
        version, champion = Registry(home).register(entry)
        places = {"program": str(folder / "program" / FILE_NAME), "model": f"models:/{name}/{version}"}
        done = done.model_copy(update=places | {"champion": champion})
    row = done.model_dump() | figures | {"name": name, "finished_at": datetime.now(UTC)}
    RunTables(home, done.run_id).write("hybrids", "all", [row | {"thresholds": json.dumps(done.thresholds)}])
    done.save(folder / "distilled.json")
    return done
