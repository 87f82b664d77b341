import asyncio
import threading
from itertools import count

import pytest

from stackelberg_core.errors import BudgetError, CallError, ModelError
from stackelberg_core.models.account import Account, Attempt
from stackelberg_core.models.budget import Budget, Usage
from stackelberg_core.models.cache import ReplyCache
from stackelberg_core.models.config import ModelConfig
from stackelberg_core.models.gateway import ATTEMPTS, Gateway
from stackelberg_core.models.prices import cost_usd
from stackelberg_core.models.protocol import Message, Request
from stackelberg_core.store.home import location
from stackelberg_core.store.journal import journal_in


def ask(text="books", **options):
    return Request((Message("user", text),), **options)


@pytest.fixture
def gateway(shop, tmp_path):
    def make(budget=None, name="task", **settings):
        account = Account(budget and Budget(**budget), journal_in(location(tmp_path)))
        return Gateway({"m": ModelConfig(**shop.model(name, **settings))}, ReplyCache.at(tmp_path / "cache"), account)

    return make


def ask_all(opened, requests):
    return asyncio.gather(*(opened.complete("m", request) for request in requests), return_exceptions=True)


async def test_nothing_answered_is_asked_again(gateway, shop):
    for _ in range(2):
        async with gateway() as opened:
            assert {reply.text for reply in await ask_all(opened, [ask()] * 5)} == {"shelf-books"}
    assert len(shop.requests) == 1


async def test_keys_cover_everything_that_shapes_a_reply(gateway, shop):
    shop.models["other"] = shop.models["task"]
    variants = [ask(), ask("toys"), ask(max_tokens=9), ask(seed=1), ask(stop=("x",)), ask(choices=("a",))]
    for name in ("task", "other"):
        async with gateway(name=name) as opened:
            await ask_all(opened, [*variants, ask(temperature=0.5)])
    assert len(shop.requests) == 14


@pytest.mark.parametrize(
    ("budget", "unit", "limit"),
    [({"calls": 7}, "calls", 7), ({"usd": 0.007}, "calls", 7), ({"tokens": 500}, "tokens", 500)],
)
async def test_budget_holds_under_concurrency_and_across_attempts(gateway, shop, budget, unit, limit):
    for attempt in range(2):
        async with gateway(budget) as opened:
            replies = await ask_all(opened, [ask(f"books {attempt} {n}", max_tokens=8) for n in range(90)])
        assert any(isinstance(reply, BudgetError) for reply in replies)
    assert limit * 0.6 < shop.billed[unit] <= limit


async def test_a_call_in_flight_at_a_crash_stays_billed(tmp_path):
    crashed, attempt = Account(Budget(calls=1), journal_in(location(tmp_path))), Attempt.now("k", "task", "m", "id")
    await crashed.reserve(attempt.costing(Usage(1)), Usage(1))
    await crashed.close()
    with (tmp_path / "journal.jsonl").open("a") as journal:
        journal.write("\n[1, 2")
    await (resumed := Account(Budget(calls=1), journal_in(location(tmp_path)))).open()
    with pytest.raises(BudgetError):
        await resumed.reserve(attempt, Usage(1))
    await resumed.close()


async def test_deadline_ends_a_call(gateway, shop):
    release = threading.Event()
    shop.models["task"] = lambda _: release.wait(30) and "late"
    async with gateway({"minutes": 0.005}) as opened:
        with pytest.raises(BudgetError):
            await opened.complete("m", ask())
    release.set()


async def test_failed_call_is_not_cached(gateway, shop, waits):
    tries = count(1)
    shop.models["task"] = lambda _: (503, {}) if next(tries) <= ATTEMPTS else "back"
    async with gateway() as opened:
        with pytest.raises(CallError):
            await opened.complete("m", ask())
        assert (await opened.complete("m", ask())).text == "back"


async def test_outage_stops_the_run(gateway, shop, waits):
    shop.models["task"] = lambda _: (503, {})
    async with gateway(concurrency=2) as opened:
        replies = await ask_all(opened, [ask(str(n)) for n in range(200)])
    assert isinstance(replies[-1], ModelError)
    assert len(shop.requests) < 12 * ATTEMPTS


@pytest.mark.parametrize("failure", [(404, {}), (401, {}), (429, {"code": "insufficient_quota"})])
async def test_permanent_error_stops_at_once(gateway, shop, failure):
    shop.models["task"] = lambda _: failure
    async with gateway(concurrency=4) as opened:
        replies = await ask_all(opened, [ask(str(n)) for n in range(100)])
    assert all(isinstance(reply, ModelError) for reply in replies)
    assert len(shop.requests) <= 4


@pytest.mark.parametrize("text", ['{"answer": "Card lost"}', "card lost.", "**Card lost**"])
async def test_choices_are_sent_as_a_schema_and_read_back(gateway, shop, text):
    shop.models["task"] = lambda _: text
    async with gateway() as opened:
        assert (await opened.complete("m", ask(choices=("Card", "Card lost"), max_tokens=1))).text == "Card lost"
    (sent,) = shop.requests
    assert sent["response_format"]["json_schema"]["schema"]["properties"]["answer"]["enum"] == ["Card", "Card lost"]
    assert sent["max_completion_tokens"] > 10


async def test_missing_key_names_its_variable(monkeypatch):
    monkeypatch.delenv("ANTHROPIC_API_KEY", raising=False)
    async with Gateway({"m": ModelConfig(id="anthropic:any")}) as opened:
        with pytest.raises(ModelError, match="ANTHROPIC_API_KEY"):
            await opened.load("m")


def test_prices():
    assert cost_usd(ModelConfig(id="openai:x", price={"per_call": 1, "input": 2, "output": 4}), 10**6, 10**6) == 7
    assert cost_usd(ModelConfig(id="openai:gpt-5-mini"), 1000, 1000) > 0
    assert cost_usd(ModelConfig(id="openai:no-such-model"), 1000, 1000) is None
    assert cost_usd(ModelConfig(id="hf:any"), 1000, 1000) == 0
