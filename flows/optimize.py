"""Tunes the program in a spec, checks it on held-out rows, and registers it."""

from collections.abc import Callable
from contextvars import ContextVar

from prefect import flow

from stackelberg_core.report.publishing import Outcome
from stackelberg_core.search.checkpoints import finished, resume
from stackelberg_core.search.intake import fetch_files
from stackelberg_core.search.run import Progress, Run
from stackelberg_core.search.spec import load_spec
from stackelberg_core.store.home import Home
from stackelberg_tasks import optimization as tasks

# A flow's parameters must be plain data, so a caller in the same process listens here.
progress_listener: ContextVar[Callable[[Progress], None]] = ContextVar("progress_listener", default=lambda _: None)


@flow(name="optimize", persist_result=False)
async def optimize(spec: str, home: str | None = None) -> Outcome:
    """Run again with the same spec and data, it resumes or reuses.

    Args:
        spec: The path of the spec.
        home: The folder for all state. The default is STACKELBERG_HOME, or else ./.stackelberg.
    """
    loaded = load_spec(spec)
    async with Run(loaded, fetch_files(loaded), Home.at(home), on_progress=progress_listener.get()).opened() as run:
        if not (result := finished(run)):
            await tasks.validate(run, await tasks.ingest(run))
            state = resume(run) or await tasks.generate_population(run)
            while not state.stop_reason:
                state = await tasks.mutate(run, state)
                state = await tasks.evaluate(run, state)
                state = await tasks.solve(run, state)
                await tasks.checkpoint(run, state)
            result = await tasks.verify(run, state)
        registration = await tasks.register(run, result)
        return Outcome(result=result, registration=registration, report=await tasks.report(run, result))
