"""The task of the batch flow."""

from prefect import task
from prefect.cache_policies import NO_CACHE

from stackelberg_core.library.briefs import Brief
from stackelberg_core.library.studio import Drafts, Studio
from stackelberg_tasks.stage import RETRIES


async def draft(studio: Studio, brief: Brief) -> Drafts:
    """The studio keeps finished drafts itself, so that `generate` finds them too."""

    async def work() -> Drafts:
        return await studio.draft(brief)

    return await task(name="draft", cache_policy=NO_CACHE, persist_result=False, **RETRIES)(work)()
