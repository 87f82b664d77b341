"""The task of the monitor flow."""

from prefect import task
from prefect.cache_policies import NO_CACHE

from stackelberg_core.search import drift
from stackelberg_core.search.spec import load_spec
from stackelberg_core.store.home import Home


# Its answers are not cached, so a retry would pay for all of them again.
@task(cache_policy=NO_CACHE, persist_result=False)
async def check_champion(spec: str, home: str | None) -> drift.Health:
    """Asks the champion again, past the cache, and compares with when it was last measured."""
    return await drift.check_champion(load_spec(spec, home), Home.at(home))
