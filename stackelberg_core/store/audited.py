"""A gateway for work outside a run, such as scoring a finished program."""

import uuid
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from stackelberg_core.models.account import Account
from stackelberg_core.models.budget import Budget
from stackelberg_core.models.cache import ReplyCache
from stackelberg_core.models.gateway import Gateway
from stackelberg_core.program.candidate import SystemCandidate
from stackelberg_core.store.checks import cache_epoch
from stackelberg_core.store.home import Home
from stackelberg_core.store.tables import RunTables


@asynccontextmanager
async def audited_gateway(
    home: Home, program: SystemCandidate, purpose: str, *, cache: bool, budget: Budget | None = None
) -> AsyncIterator[Gateway]:
    """Its calls go to the audit table however it ends, short of being killed."""
    home.create()
    replies, epoch = ReplyCache.at(home.cache) if cache else None, cache_epoch(home, program.name)
    async with Gateway(program.language_models(), replies, Account(budget), epoch=epoch) as gateway:
        try:
            yield gateway
        finally:
            RunTables(home, f"{program.name}-{purpose}-{uuid.uuid4().hex[:12]}").write_audit(gateway.account.attempts)
