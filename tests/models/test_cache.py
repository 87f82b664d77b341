"""One contract for every tier, and what the tiers do together."""

import asyncio
import os

import pytest

from stackelberg_core import UserError
from stackelberg_core.models import cache
from stackelberg_core.models.cache import DiskTier, MemoryTier, RedisTier, ReplyCache
from stackelberg_core.models.protocol import Reply

REPLY = Reply("é\0\ud800 " * 500, 1, 2, True, (-0.5, float("-inf")), refused=True)


@pytest.fixture(params=["memory", "disk", "redis"])
async def tier(request, tmp_path):
    made = []

    def make(seconds=600, size=2**20):
        if request.param == "redis":
            server = request.getfixturevalue("redis")
            from redis import Redis

            with Redis.from_url(server.url) as admin:
                admin.config_set("maxmemory", admin.info()["used_memory"] + size)
                admin.config_set("maxmemory-policy", "allkeys-lru")
            made.append(RedisTier(server.url, seconds))
        else:
            made.append(MemoryTier(size, seconds) if request.param == "memory" else DiskTier(tmp_path, size, seconds))
        return made[-1]

    yield make
    for each in made:
        await each.close()


async def test_a_reply_comes_back_whole_and_is_stored_compressed(tier):
    replies = ReplyCache([only := tier()])
    assert await replies.get("key") is None
    await replies.put("key", Reply("old"))
    await replies.put("key", REPLY)
    assert (await replies.get("key"), await replies.get("other")) == (REPLY, None)
    assert len(await only.get("key")) < 300


async def test_many_at_once(tier):
    replies = ReplyCache([tier()])
    await asyncio.gather(*(replies.put(str(n), Reply(str(n))) for n in range(300)))
    assert await asyncio.gather(*(replies.get(str(n)) for n in range(300))) == [Reply(str(n)) for n in range(300)]


async def test_entries_expire(tier):
    await (short := tier(seconds=0.05)).put("key", b"value")
    await asyncio.sleep(0.1)
    assert await short.get("key") is None


async def test_the_size_limit_holds(tier):
    small = tier()
    for n in range(400):
        await small.put(str(n), os.urandom(10_000))
    kept = [n for n in range(400) if await small.get(str(n))]
    assert 0 < len(kept) <= 110


async def test_a_damaged_entry_is_a_miss(tier):
    await (only := tier()).put("key", b"junk")
    assert await ReplyCache([only]).get("key") is None


async def test_memory_drops_the_least_recently_used():
    memory = MemoryTier(2500, 600)
    for key in "abac":
        await memory.get(key) or await memory.put(key, bytes(1000))
    assert [bool(await memory.get(key)) for key in "abc"] == [True, False, True]


async def test_redis_shares_between_machines_and_may_come_and_go(redis, tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(cache, "_REST_SECONDS", 0)
    here, there = ReplyCache.at(tmp_path / "here"), ReplyCache.at(tmp_path / "there")
    await here.put("first", REPLY)
    assert await there.get("first") == REPLY
    redis.stop()
    await here.put("second", REPLY)
    assert [await there.get("first"), await here.get("second"), await there.get("second")] == [REPLY, REPLY, None]
    redis.start()
    await here.put("third", REPLY)
    assert await there.get("third") == REPLY
    await here.close(), await there.close()


def test_a_bad_setting_names_its_variable_and_not_its_value(tmp_path, monkeypatch):
    for name, value in {"STACKELBERG_REDIS_URL": "http://:hunter2@host", "STACKELBERG_CACHE_GB": "hunter2"}.items():
        monkeypatch.setenv(name, value)
        with pytest.raises(UserError, match=name) as caught:
            ReplyCache.at(tmp_path)
        assert "hunter2" not in str(caught.value)
