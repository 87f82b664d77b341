from stackelberg_app.cli.output import AsJson, SpecPath, print_facts, print_json


def monitor(spec: SpecPath, as_json: AsJson = False) -> None:
    """Check the champion for drift. It is asked past the cache, and drift starts a new search."""
    import asyncio

    from stackelberg_app.cli.progress import progress_bar
    from stackelberg_app.cli.summary import print_summary
    from stackelberg_app.prefect_server import prefect_server
    from stackelberg_core.report.wording import health_lines
    from stackelberg_core.search.spec import load_spec
    from stackelberg_core.store.home import Home

    with progress_bar(), prefect_server(Home.at(), meanwhile=lambda: load_spec(spec)):
        from stackelberg_flows import monitor as flow

        health, outcome = asyncio.run(flow.monitor(spec, str(Home.at().root)))
    if as_json:
        print_json(health.model_dump() | {"drift": bool(health.drifted), "reoptimized": outcome and outcome.summary()})
    else:
        print_facts(health_lines(health))
        if outcome:
            print()
            print_summary(outcome, reused=False)
