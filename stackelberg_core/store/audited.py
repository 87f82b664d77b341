"""Gateways whose calls go to the audit table."""

import uuid
from collections.abc import AsyncIterator, Mapping
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from typing import Any

from stackelberg_core.models.account import Account
from stackelberg_core.models.budget import Budget
from stackelberg_core.models.cache import ReplyCache
from stackelberg_core.models.config import ModelConfig
from stackelberg_core.models.gateway import Gateway
from stackelberg_core.program.candidate import SystemCandidate
from stackelberg_core.store.checks import cache_epoch
from stackelberg_core.store.home import Home
from stackelberg_core.store.journal import journal_in
from stackelberg_core.store.locks import locked
from stackelberg_core.store.tables import RunTables


@asynccontextmanager
async def journaled_gateway(
    home: Home, run_id: str, models: Mapping[str, ModelConfig], budget: Budget | None = None, **options: Any
) -> AsyncIterator[Gateway]:
    """For work that resumes. A second process that asks for the same run waits here. `options` are the gateway's."""
    home.create()
    async with locked(home, folder := home.run_folder(run_id)):
        account = Account(budget, journal_in(folder))
        async with _audited(home, run_id, Gateway(models, ReplyCache.at(home.cache), account, **options)) as gateway:
            yield gateway


def audited_gateway(
    home: Home, program: SystemCandidate, purpose: str, *, cache: bool, budget: Budget | None = None
) -> AbstractAsyncContextManager[Gateway]:
    """For work outside a run, such as scoring a finished program."""
    home.create()
    replies, epoch = ReplyCache.at(home.cache) if cache else None, cache_epoch(home, program.name)
    gateway = Gateway(program.language_models(), replies, Account(budget), epoch=epoch)
    return _audited(home, f"{program.name}-{purpose}-{uuid.uuid4().hex[:12]}", gateway)


@asynccontextmanager
async def _audited(home: Home, run_id: str, gateway: Gateway) -> AsyncIterator[Gateway]:
    try:
        async with gateway:
            yield gateway
    except BaseException:
        with suppress(OSError):  # a full disk must not hide the first error
            RunTables(home, run_id).write_audit(gateway.account.attempts)
        raise
    RunTables(home, run_id).write_audit(gateway.account.attempts)
