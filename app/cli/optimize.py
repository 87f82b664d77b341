from pathlib import Path

from stackelberg_app.cli.output import AsJson, print_json


def optimize(spec: Path, as_json: AsJson = False) -> None:
    """Search for a better program, check it on held-out rows, and register it. Run again, it resumes or reuses."""
    import asyncio
    from importlib import import_module

    from stackelberg_app.cli.progress import progress_bar
    from stackelberg_app.cli.summary import print_summary
    from stackelberg_app.prefect_server import prefect_server
    from stackelberg_core.models.in_process import TORCH_THREAD, load_runner
    from stackelberg_core.report.markdown import report
    from stackelberg_core.report.publishing import Outcome, register
    from stackelberg_core.search.checkpoints import finished
    from stackelberg_core.search.intake import fetch_files
    from stackelberg_core.search.preview import preview
    from stackelberg_core.search.run import Run
    from stackelberg_core.search.spec import load_spec
    from stackelberg_core.store.home import Home

    loaded = load_spec(spec)
    run = Run(loaded, fetch_files(loaded), Home.at())

    def prepare() -> None:
        first = loaded.language_models()[loaded.modules[loaded.graph.order[0]].model]
        if first.is_local:
            TORCH_THREAD.submit(load_runner, first).exception()  # a failure is reported when the model is called
        else:
            import_module("torch")

    # Prefect takes seconds to start, which neither a finished run nor a mistake should wait for.
    if reused := finished(run):
        outcome = Outcome(result=reused, registration=register(run, reused), report=report(run, reused))
    else:
        asyncio.run(preview(loaded, run.files))
        with progress_bar() as show, prefect_server(run.home, meanwhile=prepare):
            from stackelberg_flows import optimize as flow

            flow.progress_listener.set(show)
            outcome = asyncio.run(flow.optimize(str(spec.resolve()), str(run.home.root)))
    if as_json:
        print_json(outcome.summary() | {"reused": bool(reused)})
    else:
        print_summary(outcome, reused=bool(reused))
