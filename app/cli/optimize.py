from typing import TYPE_CHECKING, Annotated

import typer

from stackelberg_app.cli.output import AsJson, SpecPath, print_json
from stackelberg_core.errors import UserError

if TYPE_CHECKING:
    from stackelberg_core.report.publishing import Outcome


def optimize(
    spec: SpecPath,
    from_champion: Annotated[
        bool, typer.Option("--from-champion", help="Start from the champion, and make the verdict against it.")
    ] = False,
    newest: Annotated[int | None, typer.Option(help="Use only this many rows: those that came last.")] = None,
    workers: Annotated[
        str | None, typer.Option(help="A number of local Dask workers, or tcp://scheduler:port.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Find a better program, check it, and register it. Run again, it resumes or reuses."""
    from stackelberg_app.cli.summary import print_summary

    outcome, reused = run_optimization(spec, from_champion, newest, workers)
    if as_json:
        print_json(outcome.summary() | {"reused": reused})
    else:
        print_summary(outcome, reused=reused)


def run_optimization(
    spec: str, from_champion: bool = False, newest: int | None = None, workers: str | None = None
) -> tuple["Outcome", bool]:
    """The outcome, and whether the run had already finished."""
    import asyncio
    from importlib import import_module

    from pydantic import TypeAdapter, ValidationError

    from stackelberg_app.cli.progress import progress_bar
    from stackelberg_app.prefect_server import prefect_server
    from stackelberg_core.environment import Workers, environment
    from stackelberg_core.models.in_process import warm_up
    from stackelberg_core.report.publishing import Outcome, register, report
    from stackelberg_core.search.checkpoints import finished
    from stackelberg_core.search.orders import Order
    from stackelberg_core.search.preview import preview

    try:
        spread = environment().workers if workers is None else TypeAdapter(Workers).validate_python(workers)
    except ValidationError:
        raise UserError(f"--workers is {workers!r}. Give a number up to 256, or tcp://scheduler:port.") from None
    run = Order(spec, from_champion, newest).run()
    loaded = run.spec

    def prepare() -> None:
        asyncio.run(preview(loaded, run.files))
        import_module("torch")
        if not spread:
            warm_up(loaded.first_model)
        from stackelberg_core.store.registry import Registry

        Registry(run.home).prepare()

    # Prefect takes seconds to start, which neither a finished run nor a mistake should wait for.
    if reused := finished(run):
        outcome = Outcome(result=reused, registration=register(run, reused), report=report(run, reused))
    else:
        with progress_bar(), prefect_server(run.home, meanwhile=prepare):
            from stackelberg_flows import optimize as flow

            outcome = asyncio.run(flow.optimize(spec, from_champion, newest, None, spread, str(run.home.root)))
    return outcome, bool(reused)
