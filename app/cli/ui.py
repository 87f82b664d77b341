import os
import shlex
import signal
import sys
import time
from typing import Annotated

import typer

from stackelberg_app.cli.output import Specs, print_facts
from stackelberg_core.errors import UserError, needs_extra

Port = Annotated[int, typer.Option(min=1, max=65535)]


def ui(specs: Specs = None, port: Port = 4200, mlflow_port: Port = 5001, metrics_port: Port = 9464) -> None:
    """Start Prefect, a worker, MLflow and a metrics page. Ctrl-C stops them all."""
    import asyncio
    from importlib.util import find_spec

    from filelock import FileLock

    from stackelberg_app.services import HOST, client_settings, services
    from stackelberg_core.environment import settings_file
    from stackelberg_core.store.home import Home
    from stackelberg_core.store.registry import Registry

    registry = Registry(home := Home.at())
    own_mlflow = not registry.is_served
    if own_mlflow and not (find_spec("flask") and find_spec("graphene")):
        raise UserError(needs_extra("The MLflow UI", "ui"))
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    ports = {"--port": port, "--metrics-port": metrics_port} | ({"--mlflow-port": mlflow_port} if own_mlflow else {})
    with services(home, ports) as running:
        settings, file = client_settings(home, port)
        os.environ |= settings | {"PREFECT_HOME": str(home.prefect), "STACKELBERG_HOME": str(home.root)}
        os.environ["STACKELBERG_SETTINGS"] = str(settings_file().resolve())  # a worker runs each flow in a new folder
        print("Starting…", file=sys.stderr)
        with FileLock(home.prefect / "start.lock"):  # temporary servers share the database
            server = running.start(
                "Prefect server",
                *("prefect", "server", "start", "--host", HOST, "--port", str(port), "--analytics-off"),
                PREFECT_SERVER_API_AUTH_STRING=settings["PREFECT_API_AUTH_STRING"],
                PREFECT_SERVER_UI_API_URL="/api",
                PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT="false",
            )
            from stackelberg_app.deploying import POOL, deploy, planned

            plans = planned(specs or [], home)
            registry.prepare()
            server.wait_for(f"{settings['PREFECT_API_URL']}/health")
        names, mlflow_url = asyncio.run(deploy(plans)), f"http://{HOST}:{mlflow_port}" if own_mlflow else registry.uri
        running.start("Prefect worker", "prefect", "worker", "start", "--pool", POOL, "--install-policy", "never")
        if own_mlflow:
            user, _, password = settings["PREFECT_API_AUTH_STRING"].partition(":")
            running.start(
                "MLflow UI",
                *("mlflow", "server", "--host", HOST, "--port", str(mlflow_port), "--workers", "1"),
                *("--app-name", "stackelberg", "--no-serve-artifacts"),
                *("--default-artifact-root", (home.mlflow / "artifacts").as_uri()),
                MLFLOW_BACKEND_STORE_URI=registry.uri,
                MLFLOW_TRACKING_USERNAME=user,
                MLFLOW_TRACKING_PASSWORD=password,
                MLFLOW_SERVER_ENABLE_JOB_EXECUTION="false",
            ).wait_for(f"{mlflow_url}/health")
        running.serve_metrics(metrics_port)
        facts = {"Prefect": f"http://{HOST}:{port}", "MLflow": mlflow_url}
        facts |= {"Log in": f"with the user:password in {file}", "Metrics": f"http://{HOST}:{metrics_port}/metrics"}
        print_facts(facts | {"Deployments": ", ".join(names), "In a shell": f". {shlex.quote(str(file))}"})
        print("\nCtrl-C stops them all.", flush=True)
        while True:
            time.sleep(1)
            for service in running.started:
                service.check()
