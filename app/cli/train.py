import os
from typing import Annotated

import typer

from stackelberg_app.cli.output import AsJson, print_facts, print_json


def train(
    config: Annotated[str, typer.Argument(help="A YAML file, or an s3:// address.")], as_json: AsJson = False
) -> None:
    """Train a network by self-play or on puzzles, and register it. Run again, it resumes."""
    import asyncio

    from stackelberg_app.cli.progress import progress_bar
    from stackelberg_app.prefect_server import prefect_server
    from stackelberg_core.selfplay import publishing
    from stackelberg_core.selfplay.training import Training
    from stackelberg_core.store.registry import Registry

    training = Training.from_file(config)
    if not (done := publishing.finished(training)):
        if int(os.environ.get("RANK", "0")):  # under torchrun, the first process runs the flow
            asyncio.run(publishing.train(config))
            return
        with progress_bar(), prefect_server(training.home, meanwhile=Registry(training.home).prepare):
            from stackelberg_flows import train as flow

            done = asyncio.run(flow.train(config, str(training.home.root)))
    if int(os.environ.get("RANK", "0")):
        return
    if as_json:
        print_json(done.model_dump())
        return
    facts = {"Trained": f"{done.parameters:,} parameters, {done.rounds} rounds, {done.seconds:,.0f} s"}
    facts |= {name.replace("_", " ").capitalize(): f"{value:.3f}" for name, value in done.figures.items()}
    address = f"models:/{done.name}/{done.version}" + ", the champion" * done.champion
    print_facts(facts | {"Agent": done.agent, "Registered": address})
