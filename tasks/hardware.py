"""Where a flow's models run: Dask workers, and one run at a time on each GPU."""

import logging
import os
import socket
from collections.abc import AsyncIterator, Iterator
from contextlib import ExitStack, asynccontextmanager, contextmanager, suppress

from prefect import get_client
from prefect.client.schemas.actions import GlobalConcurrencyLimitCreate
from prefect.concurrency.asyncio import concurrency
from prefect.exceptions import ObjectAlreadyExists

from stackelberg_core.environment import TEMPORARY_SERVER, environment
from stackelberg_core.errors import UserError, needs_extra
from stackelberg_core.models.remote import Cluster
from stackelberg_core.program.candidate import Task


@contextmanager
def dask_cluster(workers: int | str | None) -> Iterator[Cluster | None]:
    """So many local workers, or those at a scheduler's address. With 0, models run in this process."""
    if not (workers := environment().workers if workers is None else workers):
        yield None
        return
    try:
        from prefect_dask.task_runners import DaskTaskRunner
    except ImportError:
        raise UserError(needs_extra("Running on workers", "dask")) from None
    if isinstance(workers, str):
        runner = DaskTaskRunner(address=workers)
    else:
        threads = dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS"), str(max(1, (os.cpu_count() or 1) // workers)))
        # Without TLS, any other user of this machine could have the workers run code.
        local = {"processes": True, "host": "127.0.0.1", "security": True, "dashboard_address": None}
        local |= {"n_workers": workers, "threads_per_worker": 1, "memory_limit": 0, "env": threads}
        runner = DaskTaskRunner(cluster_kwargs=local | {"silence_logs": logging.CRITICAL})
    with ExitStack() as running:
        try:
            cluster = Cluster(running.enter_context(runner).client)
        except OSError as error:
            raise UserError(f"No Dask worker answers at {workers}: {error}") from None
        yield cluster


def gpus_of(spec: Task) -> list[str]:
    """Those that the spec's local models would use in this process."""
    return gpus({model.device for model in spec.language_models().values() if model.is_local})


def gpus(devices: set[str]) -> list[str]:
    if not (asked := devices - {"cpu"}):
        return []
    from stackelberg_core.models.local.loading import pick_device

    found = {str(pick_device()) if device == "auto" else device for device in asked} - {"cpu"}
    return sorted({"cuda:0" if device == "cuda" else device for device in found})


@asynccontextmanager
async def holding(devices: list[str]) -> AsyncIterator[None]:
    """Waits for a slot in each device's global concurrency limit, which starts at 1 and can be raised in the UI."""
    # A temporary server could never free the slot of a run that was killed.
    names = [] if os.environ.get(TEMPORARY_SERVER) else [f"stackelberg:{socket.gethostname()}:{d}" for d in devices]
    async with get_client() as client:
        for name in names:
            with suppress(ObjectAlreadyExists):
                await client.create_global_concurrency_limit(GlobalConcurrencyLimitCreate(name=name, limit=1))
    async with concurrency(names):
        yield
