"""Saves a run's state after a round, and finds where an earlier attempt stopped."""

from stackelberg_core.program.files import FILE_NAME
from stackelberg_core.search.result import Result
from stackelberg_core.search.run import Run
from stackelberg_core.search.state import SearchState
from stackelberg_core.store.home import files_in


def checkpoint(run: Run, state: SearchState) -> None:
    if state.stop_reason or state.round % run.spec.search.checkpoint_interval == 0:
        state.save(run.folder / "checkpoints" / f"{state.round:03}.json")
        run.tables.write_audit(run.gateway.account.attempts)


def resume(run: Run) -> SearchState | None:
    """The latest whole checkpoint. The rounds after it are replayed from the cache."""
    for state in filter(None, map(SearchState.load, reversed(files_in(run.folder / "checkpoints", ".json")))):
        if all(run.tables.path(table, part).exists() for part in state.parts for table in ("rollouts", "calls")):
            return state
    return None


def finished(run: Run) -> Result | None:
    program, result = run.folder / "program" / FILE_NAME, Result.load(run.folder / "result.json")
    return result.model_copy(update={"program": str(program)}) if result and program.exists() else None
