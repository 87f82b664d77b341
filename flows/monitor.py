"""Checks the champion for drift, and searches again if it has drifted."""

from prefect import flow

from stackelberg_core.report.publishing import Outcome
from stackelberg_core.search.drift import Health, check_champion
from stackelberg_core.search.orders import FEWEST_NEWEST
from stackelberg_core.search.spec import load_spec
from stackelberg_core.store.home import Home
from stackelberg_flows.optimize import optimize
from stackelberg_tasks import artifacts
from stackelberg_tasks.hardware import gpus_of, holding
from stackelberg_tasks.stage import uncached


@flow(name="monitor", persist_result=False)
async def monitor(spec: str, home: str | None = None) -> tuple[Health, Outcome | None]:
    """Asks the champion again, past the cache, on its held-out rows and on the newest ones.

    Args:
        spec: The spec's path on the worker's machine, or an s3:// address.
        home: The folder or s3:// prefix for all state. The default is STACKELBERG_HOME, or else ./.stackelberg.
    """
    loaded = load_spec(spec, home)
    async with holding(gpus_of(loaded)):
        # Its answers are not cached, so a retry would pay for all of them again.
        health = await uncached(check_champion, loaded, Home.at(home), retry=False)
    await artifacts.show_health(loaded.name, health)
    if not (health.drifted and loaded.monitor.reoptimize):
        return health, None
    # Where the data has changed, old rows would drown the new ones.
    newest = max(health.new_rows, loaded.monitor.rows, FEWEST_NEWEST) if "data" in health.drifted else None
    return health, await optimize(spec, from_champion=True, newest=newest, home=home)
