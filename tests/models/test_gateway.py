import asyncio
import threading
from itertools import count

import pytest

from stackelberg_core.errors import BudgetError, CallError, ContextError, ModelError
from stackelberg_core.models.budget import Account, Budget, Usage
from stackelberg_core.models.cache import ReplyCache
from stackelberg_core.models.config import ModelConfig
from stackelberg_core.models.gateway import ATTEMPTS, Gateway
from stackelberg_core.models.prices import cost_usd
from stackelberg_core.models.protocol import Message, Request


def ask(text="books", **options):
    return Request((Message("user", text),), **options)


@pytest.fixture
def gateway(shop, tmp_path):
    def make(budget=None, name="task", **settings):
        account = Account(budget and Budget(**budget), tmp_path / "bills")
        return Gateway({"m": ModelConfig(**shop.model(name, **settings))}, ReplyCache(tmp_path / "cache"), account)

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
    crashed = Account(Budget(calls=1), tmp_path / "bills")
    await crashed.reserve(Usage(1), durable=True)
    crashed.close()
    with (tmp_path / "bills").open("a") as journal:
        journal.write("\n[1, 2")
    resumed = Account(Budget(calls=1), tmp_path / "bills")
    with pytest.raises(BudgetError):
        await resumed.reserve(Usage(1), durable=True)
    resumed.close()


async def test_deadline_ends_a_call(gateway, shop):
    release = threading.Event()
    shop.models["task"] = lambda _: release.wait(30) and "late"
    async with gateway({"minutes": 0.005}) as opened:
        with pytest.raises(BudgetError):
            await opened.complete("m", ask())
    release.set()


async def test_transient_failures_are_retried_and_not_billed(gateway, shop, waits):
    script = iter([(429, {}), (500, {}), "fine"])
    shop.models["task"] = lambda _: next(script)
    async with gateway() as opened:
        assert (await opened.complete("m", ask())).text == "fine"
        assert opened.account.billed.calls == 1
    assert waits[0] >= 7 > waits[1]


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


async def test_long_prompt_fails_alone(gateway, shop):
    too_long = 400, {"message": "This model's maximum context length is 8 tokens", "code": "context_length_exceeded"}
    shop.models["task"] = lambda body: too_long if "long" in body["messages"][0]["content"] else "fine"
    async with gateway(concurrency=1) as opened:
        long, short = await ask_all(opened, [ask("long"), ask("short")])
    assert (type(long), short.text) == (ContextError, "fine")


async def test_refused_parameter_is_dropped(gateway, shop, waits):
    shop.models["task"] = lambda body: (400, {"param": "temperature"}) if "temperature" in body else "fine"
    async with gateway() as opened:
        assert [(await opened.complete("m", ask(text))).text for text in "ab"] == ["fine", "fine"]
    assert len(shop.requests) == 3


async def test_reply_cut_short_is_billed_and_asked_again(gateway, shop, waits):
    script = iter([{"text": "half", "finish": "length"}, "whole"])
    shop.models["task"] = lambda _: next(script)
    async with gateway() as opened:
        assert (await opened.complete("m", ask())).text == "whole"
        assert opened.account.billed.calls == 2


@pytest.mark.parametrize("text", ['{"answer": "Card lost"}', "card lost.", "**Card lost**"])
async def test_choices_are_sent_as_a_schema_and_read_back(gateway, shop, text):
    shop.models["task"] = lambda _: text
    async with gateway() as opened:
        assert (await opened.complete("m", ask(choices=("Card", "Card lost"), max_tokens=1))).text == "Card lost"
    (sent,) = shop.requests
    assert sent["response_format"]["json_schema"]["schema"]["properties"]["answer"]["enum"] == ["Card", "Card lost"]
    assert sent["max_completion_tokens"] > 10


async def test_a_key_goes_only_where_it_is_named_and_into_no_message(gateway, shop, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-provider")
    monkeypatch.setenv("OWN_KEY", "sk-own")
    async with gateway() as opened:
        await opened.complete("m", ask())
    assert "sk-provider" not in str(shop.keys)
    shop.models["task"] = lambda _: (401, {"message": "Wrong key sk-own"})
    async with gateway(api_key_env="OWN_KEY") as opened:
        with pytest.raises(ModelError) as caught:
            await opened.complete("m", ask("toys"))
    assert "Bearer sk-own" in shop.keys
    assert "sk-own" not in str(caught.value)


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
