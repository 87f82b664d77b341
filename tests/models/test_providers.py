"""Each provider's real client, against a server in that provider's format."""

import asyncio
import time
from email.utils import formatdate

import providers as happens
import pytest
from providers import DIALECTS, READ, Provider, Says

from stackelberg_core.errors import CallError, ContextError, ModelError
from stackelberg_core.models.config import ModelConfig
from stackelberg_core.models.gateway import Gateway
from stackelberg_core.models.protocol import Message, Request

KEY = "secret-of-this-provider"


@pytest.fixture(params=DIALECTS)
def server(request, monkeypatch, waits):
    for name in (*(dialect.key_variable for dialect in DIALECTS.values()), "ANTHROPIC_AUTH_TOKEN", "GOOGLE_API_KEY"):
        monkeypatch.setenv(name, "never-to-be-sent")
    monkeypatch.setenv("OWN_KEY", KEY)
    with Provider(request.param) as provider:
        yield provider
        provider.shutdown()
    assert "never-to-be-sent" not in str(list(map(dict, provider.headers)))


def gateway(server, **settings):
    settings = {"id": f"{server.name}:m", "base_url": server.url, "price": {"input": 1e6, "output": 2e6}} | settings
    return Gateway({"m": ModelConfig(**settings)})


def ask(opened, text="hello", **options):
    return opened.complete("m", Request((Message("system", "Be brief."), Message("user", text)), 20, **options))


def in_turn(*events):
    remaining = iter(events)
    return lambda *_: next(remaining)


async def test_answer_usage_price_and_key(server):
    async with gateway(server, api_key_env="OWN_KEY") as opened:
        assert (await ask(opened)).text == "fine"
    assert (opened.account.billed.tokens, opened.account.billed.usd) == (READ + 3, READ + 6)
    assert server.dialect.asked(server.bodies[0]) == (20, 0, None, "Be brief.")
    assert KEY in server.headers[0][server.dialect.key_header]


async def test_a_temperature_is_kept_within_the_providers_range(server):
    async with gateway(server) as opened:
        await ask(opened, temperature=1.5)
    assert server.dialect.asked(server.bodies[0])[1] == (None if server.name == "anthropic" else 1.5)


async def test_choices(server):
    server.script = lambda _, __, schema, ___: Says(f'{{"answer": "{schema["properties"]["answer"]["enum"][1]}"}}')
    async with gateway(server) as opened:
        assert (await ask(opened, choices=("a", "b"))).text == "b"


async def test_rate_limit_and_overload_are_waited_out_by_us_alone(server, waits):
    server.script = in_turn(happens.LIMITED, happens.BUSY, Says())
    async with gateway(server) as opened:
        assert (await ask(opened)).text == "fine"
    assert [attempt.status for attempt in opened.account.attempts] == ["failed", "failed", "answered"]
    assert (len(server.bodies), opened.account.billed.calls) == (3, 1)
    assert waits[1] < 7
    assert waits[0] >= 7 or server.name == "ollama"  # whose client drops the headers


@pytest.mark.parametrize("server", ["openai", "anthropic"], indirect=True)
async def test_retry_after_as_a_date(server, waits):
    server.script, server.retry_after = in_turn(happens.LIMITED, Says()), formatdate(time.time() + 100, usegmt=True)
    async with gateway(server) as opened:
        await ask(opened)
    assert 30 < waits[0] < 102


@pytest.mark.parametrize("failure", [happens.BAD_KEY, happens.BROKE, happens.NO_MODEL])
async def test_permanent_errors_stop_at_once_and_hide_the_key(server, failure):
    server.script = lambda *_: failure
    async with gateway(server, api_key_env="OWN_KEY") as opened:
        for text in "ab":
            with pytest.raises(ModelError) as caught:
                await ask(opened, text)
    assert len(server.bodies) == 1
    assert KEY not in f"{caught.value} {opened.account.attempts}"


@pytest.mark.parametrize(("failure", "error"), [(happens.TOO_LONG, ContextError), (happens.ODD_ROW, CallError)])
async def test_one_bad_row_fails_alone(server, failure, error):
    server.script = in_turn(failure, Says())
    async with gateway(server) as opened:
        with pytest.raises(error):
            await ask(opened)
        assert (await ask(opened, "next")).text == "fine"


async def test_a_request_that_is_always_bad_stops_the_run(server):
    server.script = lambda *_: happens.ODD_ROW
    async with gateway(server, concurrency=1) as opened:
        outcomes = await asyncio.gather(*(ask(opened, str(n)) for n in range(30)), return_exceptions=True)
    assert (type(outcomes[-1]), len(server.bodies)) == (ModelError, 8)


@pytest.mark.parametrize("server", sorted(DIALECTS.keys() - {"ollama"}), indirect=True)
async def test_a_refusal_is_billed_and_not_asked_again(server):
    server.script = lambda *_: Says("I cannot", "refusal")
    async with gateway(server) as opened:
        reply = await ask(opened)
    assert (reply.refused, reply.text, len(server.bodies), opened.account.billed.tokens) == (True, "", 1, READ + 3)


@pytest.mark.parametrize("first", [Says("", wrote=0), Says("ha", "length")], ids=["empty", "cut"])
async def test_an_empty_or_cut_reply_is_billed_and_asked_again(server, first):
    server.script = in_turn(first, Says())
    async with gateway(server) as opened:
        assert (await ask(opened)).text == "fine"
    assert opened.account.billed.calls == 2


async def test_a_reasoning_model_gets_room_to_think_and_no_temperature(server):
    def thinker(limit, temperature, *_):
        if temperature is not None:
            return happens.NO_TEMPERATURE
        return Says(thought=500) if limit > 500 else Says("", "length", thought=limit, wrote=0)

    server.script = thinker
    async with gateway(server) as opened:
        replies = [await ask(opened, text) for text in "ab"]
    assert [(reply.text, reply.output_tokens) for reply in replies] == [("fine", 503)] * 2
    assert len(server.bodies) == 4


async def test_reasoning_effort_is_passed_on(server):
    async with gateway(server) as plain, gateway(server, reasoning_effort="low") as effortful:
        await ask(plain), await ask(effortful)
    before, after = (str(body).lower() for body in server.bodies)
    assert any(word in after and word not in before for word in ("low", "budget"))


@pytest.mark.parametrize("server", ["ollama"], indirect=True)
async def test_ollama_is_given_a_context_that_holds_the_prompt(server):
    async with gateway(server) as opened:
        await ask(opened), await ask(opened, "word " * 6000), await ask(opened, "short")
    assert [body["options"]["num_ctx"] for body in server.bodies] == [4096, 16384, 16384]


@pytest.mark.parametrize("server", ["openai"], indirect=True)
@pytest.mark.parametrize("limit", [{"requests_per_minute": 1200}, {"tokens_per_minute": 30_000}])
async def test_rate_limits_hold_requests_back(server, limit):
    async with gateway(server, **limit) as opened:
        await asyncio.gather(*(ask(opened, f"number {n:04}") for n in range(12)))
    starts = sorted(attempt.started_at for attempt in opened.account.attempts)
    assert starts[-1] - starts[0] >= 0.4  # twenty a second, less the first burst


@pytest.mark.parametrize(
    "name", ["anthropic:claude-haiku-4-5", "gemini:gemini-2.5-flash", "openrouter:openai/gpt-4o-mini"]
)
def test_listed_prices(name):
    from stackelberg_core.models.prices import cost_usd

    assert 0 < cost_usd(ModelConfig(id=name), 1000, 0) < cost_usd(ModelConfig(id=name), 1000, 1000) < 0.1
