"""Finds the labelled rows for a program."""

from pathlib import Path

from stackelberg_core.errors import UserError
from stackelberg_core.program.behaviour import behaviour
from stackelberg_core.program.candidate import SystemCandidate
from stackelberg_core.search.intake import DataPaths, Rows, fetch_files, table_of
from stackelberg_core.search.loading import load_program
from stackelberg_core.search.result import Result
from stackelberg_core.search.spec import Spec, Splits, load_spec
from stackelberg_core.store.home import Home
from stackelberg_core.store.tables import load_table


def program_and_rows(
    source: str | Path, spec: str | Path | None, home: str | Path | None
) -> tuple[SystemCandidate, Rows]:
    program = load_program(source, home)
    if spec := spec or (source if str(source).lower().endswith((".yaml", ".yml")) else None):
        data = load_spec(spec, home).data
    else:
        data = _data_of_its_run(program, Home.at(home))
    with_data = Spec.model_construct(**dict(program), data=data)
    return program, Rows.of(table_of(with_data, fetch_files(with_data)), with_data)


def _data_of_its_run(program: SystemCandidate, home: Home) -> Splits | None:
    runs = load_table(home, "runs", f"{program.name}-").filter(name=program.name).sort("finished_at", descending=True)
    for folder in map(home.run_folder, runs["run_id"]):
        result, paths = Result.load(folder / "result.json"), DataPaths.load(folder / "data.json")
        if result and paths and behaviour(result.best) == behaviour(program):
            if paths.files:
                return Splits(**paths.files)
            if program.benchmark:
                return None
    raise UserError("No run in this home made that program from data files. Name a spec with the rows: --spec SPEC.")
