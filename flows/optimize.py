"""Tunes the program in a spec, checks it on held-out rows, and registers it."""

from prefect import flow

from stackelberg_core.environment import Workers
from stackelberg_core.models.budget import Budget
from stackelberg_core.report.publishing import Outcome
from stackelberg_core.search.checkpoints import finished, resume
from stackelberg_core.search.orders import Order
from stackelberg_tasks import artifacts
from stackelberg_tasks import optimization as tasks
from stackelberg_tasks.hardware import dask_cluster, gpus_of, holding


@flow(name="optimize", persist_result=False)
async def optimize(
    spec: str,
    from_champion: bool = False,
    newest: int | None = None,
    budget: Budget | None = None,
    workers: Workers | None = None,
    home: str | None = None,
) -> Outcome:
    """Searches for a better program. Run again with the same spec and data, it resumes or reuses.

    Args:
        spec: The spec's path on the worker's machine, or an s3:// address.
        from_champion: Start from the registered champion, and replace it only on an improved verdict against it.
        newest: Use only this many rows: those that came into the data last.
        budget: Limits in place of the spec's.
        workers: Run the models on this many local Dask workers, or on those of a scheduler at tcp://host:port.
        home: The folder or s3:// prefix for all state. The default is STACKELBERG_HOME, or else ./.stackelberg.
    """
    run = Order(spec, from_champion, newest, budget, home).run()
    with dask_cluster(0 if finished(run) else workers) as cluster:
        async with holding([] if cluster else gpus_of(run.spec)), run.opened(cluster):
            bar = await artifacts.take_over(run)
            if not (result := finished(run)):
                await tasks.ingest(run)
                await tasks.validate(run)
                state = resume(run) or await tasks.generate_population(run)
                while not state.stop_reason:
                    state = await tasks.mutate(run, state)
                    state = await tasks.evaluate(run, state)
                    state = await tasks.solve(run, state)
                    await tasks.checkpoint(run, state)
                    await artifacts.show_round(bar, state)
                result = await tasks.verify(run, state)
            registration = await tasks.register(run, result)
            await artifacts.show_result(bar, result)
            return Outcome(result=result, registration=registration, report=await tasks.report(run, result))
