"""Saves a run's state after a round, and finds where an earlier attempt stopped."""

from contextlib import suppress

from pydantic import ValidationError

from stackelberg_core.program.files import FILE_NAME
from stackelberg_core.search.result import Result
from stackelberg_core.search.run import Run
from stackelberg_core.search.state import SearchState
from stackelberg_core.store.home import files_in, write_atomically


def checkpoint(run: Run, state: SearchState) -> None:
    if state.stop_reason or state.round % run.spec.search.checkpoint_interval == 0:
        write_atomically(run.folder / "checkpoints" / f"{state.round:03}.json", state.model_dump_json().encode())
        run.tables.write_audit(run.gateway.account.attempts)


def resume(run: Run) -> SearchState | None:
    """The latest whole checkpoint. The rounds after it are replayed from the cache."""
    for file in reversed(files_in(run.folder / "checkpoints", ".json")):
        with suppress(ValidationError):
            state = SearchState.model_validate_json(file.read_bytes())
            if all(run.tables.path(table, part).exists() for part in state.parts for table in ("rollouts", "calls")):
                return state
    return None


def finished(run: Run) -> Result | None:
    program = run.folder / "program" / FILE_NAME
    with suppress(FileNotFoundError, ValidationError):
        result = Result.model_validate_json((run.folder / "result.json").read_bytes())
        return result.model_copy(update={"program": str(program)}) if program.exists() else None
    return None
