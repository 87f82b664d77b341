"""A real model on the workers of a scheduler that is already running."""

import asyncio

import pytest
from distributed import Client, LocalCluster

from stackelberg_core.errors import ModelError
from stackelberg_core.models import in_process, remote
from stackelberg_core.models.config import ModelConfig
from stackelberg_core.models.gateway import Gateway
from stackelberg_core.models.protocol import Message, Request
from stackelberg_tasks.hardware import dask_cluster

MODEL = ModelConfig(id="hf:HuggingFaceTB/SmolLM2-135M-Instruct", dtype="float32")
REQUESTS = [
    Request((Message("system", f"You are clerk {n % 4}."), Message("user", f"Is {n} even?")), 4, ("yes", "no"))
    for n in range(24)
]


async def ask(model, cluster=None):
    async with Gateway({"m": model}, host=cluster) as gateway:
        return await asyncio.gather(*(gateway.complete("m", request) for request in REQUESTS))


def test_each_worker_loads_the_model_once_and_gets_whole_prefixes(monkeypatch):
    pieces, answer = [], remote.Cluster.answer
    monkeypatch.setattr(remote.Cluster, "answer", lambda *given: pieces.append(given[2]) or answer(*given))
    options = {"host": "127.0.0.1", "dashboard_address": None, "memory_limit": 0, "threads_per_worker": 1}
    with LocalCluster(n_workers=2, **options) as running, dask_cluster(running.scheduler_address) as cluster:
        replies = [asyncio.run(ask(MODEL, cluster)) for _ in range(2)][-1]
        with Client(running, set_as_default=False) as client:
            loads = client.run(lambda: in_process._load.cache_info().misses)
        assert list(loads.values()) == [1, 1]
        assert all(len({request.messages[0] for request in piece}) == 1 for piece in pieces)
        with pytest.raises(ModelError):
            asyncio.run(ask(ModelConfig(id="hf:/no/such/folder"), cluster))
    for there, here in zip(replies, asyncio.run(ask(MODEL)), strict=True):
        assert there.logprobs == pytest.approx(here.logprobs, abs=1e-3)
