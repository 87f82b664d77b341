"""Puts the flows on a Prefect server."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from prefect import get_client
from prefect.client.schemas.actions import WorkPoolCreate
from prefect.client.schemas.schedules import CronSchedule
from prefect.exceptions import ObjectAlreadyExists
from prefect.types.entrypoint import EntrypointType
from prefect.workers.process import ProcessWorker
from pydantic import ValidationError

from stackelberg_core.errors import UserError
from stackelberg_core.search.spec import load_spec
from stackelberg_core.settings import explain
from stackelberg_core.store.home import Home
from stackelberg_flows.batch import batch
from stackelberg_flows.distill import distill
from stackelberg_flows.monitor import monitor
from stackelberg_flows.optimize import optimize
from stackelberg_flows.steer import steer
from stackelberg_flows.train import train
from stackelberg_tasks.hardware import gpus_of

POOL = "stackelberg"


def planned(specs: Sequence[str], home: Home) -> list[tuple[Any, dict[str, Any]]]:
    """Each deployment's flow and settings: ones that take any spec, and ones for each of `specs`."""
    shared = {"home": str(home.root)}
    plans: list[tuple[Any, dict[str, Any]]] = [
        (optimize, {"name": "any", "parameters": shared}),
        (optimize, {"name": "any-gpu", "parameters": shared, "work_queue_name": "gpu"}),
        *((flow, {"name": "any", "parameters": shared}) for flow in (monitor, batch, distill, steer, train)),
    ]
    for path in specs:
        spec, given = load_spec(path), shared | {"spec": path if "://" in path else str(Path(path).resolve())}
        if any(settings["name"] == spec.name for _, settings in plans):
            raise UserError(f"{path}: another deployment is named {spec.name!r}. Give this spec a name of its own.")
        for flow, cron, more in (
            (optimize, spec.schedule.optimize, {"from_champion": True}),
            (monitor, spec.schedule.monitor, {}),
        ):
            try:
                schedules = [CronSchedule(cron=cron, timezone=spec.schedule.timezone)] if cron else []
            except ValidationError as error:
                raise UserError(f"{path}: schedule.{flow.name}: {explain(error)}") from None
            settings = {"name": spec.name, "parameters": given | more, "schedules": schedules}
            # A run that is late waits for the one before, and then finds its work done.
            plans.append(
                (flow, settings | {"concurrency_limit": 1, "work_queue_name": "gpu" if gpus_of(spec) else None})
            )
    return plans


async def deploy(plans: Sequence[tuple[Any, dict[str, Any]]]) -> list[str]:
    """Returns the deployments' names. Deploying again updates them."""
    async with get_client() as client:
        # Prefect's own command would fetch this template from the internet.
        template = ProcessWorker.get_default_base_job_template()
        with suppress(ObjectAlreadyExists):
            await client.create_work_pool(WorkPoolCreate(name=POOL, type="process", base_job_template=template))
        with suppress(ObjectAlreadyExists):
            await client.create_work_queue("gpu", work_pool_name=POOL)
    for flow, settings in plans:
        deployment = await flow.ato_deployment(
            work_pool_name=POOL, entrypoint_type=EntrypointType.MODULE_PATH, **settings
        )
        await deployment.apply()
    return [f"{flow.name}/{settings['name']}" for flow, settings in plans]
