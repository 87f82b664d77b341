"""The ways in which optimizers fail their users."""

import asyncio
import json
import random
import time
from itertools import count

import pytest
from shop import HARD, INSTRUCTION, answer, reflect, rows, rule, shown_instruction

from stackelberg_core import UserError
from stackelberg_core.errors import ModelError
from stackelberg_core.search import finishing


def instructions_run(shop):
    return {body["messages"][0]["content"] for body in shop.asked("task")}


@pytest.mark.parametrize(
    "reply",
    [
        {"text": f"```\n{rule('glassware')}\n```", "finish": "length", "tokens": 10**4},
        {"text": f"```\n{rule('glassware')} And also"},
        {"text": f"<think>```\n{rule('glassware')}\n```"},
    ],
)
async def test_a_cut_reflection_is_never_run(optimize, shop, reply):
    shop.models["reflection"] = lambda _: reply
    assert (await optimize()).verdict == "unchanged"
    assert instructions_run(shop) == {INSTRUCTION}


async def test_braces_in_a_rewrite_stay_text_and_templates_are_out_of_reach(optimize, shop):
    braces = 'Never write {"input": {answer}}.'
    shop.models["reflection"] = lambda body: reflect(body).replace("\n```", f" {braces}\n```")
    result = await optimize()
    assert any(braces in instruction for instruction in instructions_run(shop))
    assert (result.verdict, result.best.modules["shelve"].template) == ("improved", "{input}")


async def test_prompts_neither_grow_without_end_nor_quote_rows(optimize, shop):
    def reflection(body):
        quoted = body["messages"][0]["content"].partition("Input: ")[2].partition("\n")[0]
        return reflect(body).replace("\n```", f" Remember {quoted}. Consider aspect {body['seed']}.\n```")

    shop.models["reflection"] = reflection
    wordy = [row | {"input": f"this is the {row['input']}"} for row in rows()]
    await optimize(
        data_rows=wordy, modules={"shelve": {"instruction": INSTRUCTION, "constraints": {"max_characters": 150}}}
    )
    assert len(instructions_run(shop)) > 3
    assert all(len(text) <= 150 and "parcel" not in text for text in instructions_run(shop))


async def test_a_row_that_fails_is_not_scored_and_shifts_no_other(optimize, shop, sql, waits, tmp_path):
    (tmp_path / "score.py").write_text(
        "def score(answer, row):\n"
        "    if '7 of' in row['input'] and answer == 'no idea': raise KeyError\n"
        "    return answer == row['answer']"
    )
    shop.models["task"] = lambda body: (503, {}) if "13 of" in body["messages"][-1]["content"] else answer(body)
    assert (await optimize(metric="score.py:score")).verdict == "improved"
    joined = "FROM rollouts JOIN rows USING (row_id)"
    assert set(sql(f"SELECT score, error LIKE '%KeyError%' {joined} WHERE error IS NOT NULL")) == {
        (None, True),
        (None, False),
    }
    assert sql(f"SELECT DISTINCT score = (answer = expected)::INT {joined} WHERE error IS NULL") == [(True,)]


async def test_an_outage_stops_the_run_and_loses_nothing(optimize, shop, waits, tmp_path):
    expected, calls = await optimize({"home": tmp_path / "undisturbed"}), count()
    shop.billed.clear()
    shop.models["task"] = lambda body: answer(body) if next(calls) < 150 else (503, {})
    with pytest.raises(ModelError, match="run the same command again"):
        await optimize()
    shop.models["task"] = answer
    resumed = await optimize()
    assert (resumed.best, resumed.rounds) == (expected.best, expected.rounds)
    assert shop.billed["calls"] == expected.spent.calls


async def test_a_retired_model_name_burns_nothing(optimize, shop):
    with pytest.raises(ModelError, match="openai:retired"):
        await optimize(models={"task": shop.model("retired", concurrency=4)})
    assert len(shop.requests) <= 4


@pytest.mark.parametrize("stop_at", [30, 130, 230])
async def test_an_interrupted_run_retraces_its_steps(optimize, shop, home, tmp_path, sql, stop_at):
    models = {name: shop.model(name, concurrency=4) for name in ("task", "reflection")}
    expected = await optimize({"home": tmp_path / "undisturbed"}, models=models)
    shop.billed.clear()
    running, loop, calls = asyncio.ensure_future(optimize(models=models)), asyncio.get_running_loop(), count()

    def interrupting(body):
        if next(calls) == stop_at:
            loop.call_soon_threadsafe(running.cancel)
        return answer(body)

    shop.models["task"] = interrupting
    with pytest.raises(asyncio.CancelledError):
        await running
    for latest in sorted(home.glob("runs/*/checkpoints/*.json"))[-1:]:
        latest.write_bytes(latest.read_bytes()[:50])
    resumed = await optimize(models=models)
    assert (resumed.best, resumed.rounds) == (expected.best, expected.rounds)
    assert shop.billed["calls"] == resumed.spent.calls == expected.spent.calls
    assert sql("SELECT count(*) FROM calls") == [(expected.spent.calls,)]


async def test_huge_traces_are_cut_to_fit(optimize, shop):
    huge = [row | {"input": f"{row['input']} {'padding ' * 3000}"} for row in rows(80)]
    result = await optimize(data_rows=huge, budget={"calls": 200})
    assert result.best.score > result.baseline.score
    assert max(len(body["messages"][0]["content"]) for body in shop.asked("reflection")) < 15_000


async def test_a_refusal_counts_as_the_worst_score(optimize, shop, sql):
    shop.models["task"] = lambda body: (
        {"text": "", "finish": "content_filter"} if "of toys" in str(body) else answer(body)
    )
    assert 0.7 < (await optimize()).best.score < 0.95
    assert sql("SELECT DISTINCT error FROM rollouts WHERE score IS NULL") == [("shelve: the model refused to answer",)]


async def test_a_reflection_model_with_a_small_context_is_asked_for_little(optimize, shop):
    too_long = 400, {"message": "maximum context length is 2048 tokens", "code": "context_length_exceeded"}
    shop.models["reflection"] = lambda body: too_long if body["max_completion_tokens"] > 1200 else reflect(body)
    assert (await optimize()).verdict == "improved"


async def test_a_tiny_budget_is_refused_before_spending(optimize, shop):
    with pytest.raises(UserError, match=r"budget\.calls: 10 is too small.*at least 32"):
        await optimize(budget={"calls": 10})
    with pytest.raises(UserError, match="price of openai:task is unknown"):
        await optimize(budget={"usd": 5}, models={"task": shop.model(price=None)})
    assert not shop.requests


async def test_a_proposer_with_nothing_new_ends_the_run(optimize, shop):
    shop.models["reflection"] = lambda body: f"```\n{shown_instruction(body)}\n```"
    result = await optimize(budget={"calls": 3000})
    assert (result.verdict, result.stop_reason) == ("unchanged", "nothing new was proposed")
    assert result.spent.calls < 400


async def test_the_search_stops_once_converged(optimize):
    result = await optimize(budget={"calls": 3000})
    assert result.best.score == 1
    assert result.spent.calls < 2000


@pytest.mark.parametrize("seconds_left", [-1, 1])
async def test_a_verdict_that_runs_out_of_time_keeps_its_rows(optimize, shop, monkeypatch, seconds_left):
    usual, compare = shop.models["task"], finishing.compare

    def late(run, state):
        run.gateway.account._started = time.monotonic() - 3600 + seconds_left
        shop.models["task"] = lambda body: time.sleep(0.6) or usual(body)
        return compare(run, state)

    monkeypatch.setattr(finishing, "compare", late)
    result = await optimize(budget={"calls": 300, "minutes": 60})
    assert 4 <= result.held_out_rows < 30


async def test_a_lucky_score_does_not_win(optimize, shop, tmp_path):
    def coin(body):
        lucky = random.Random(json.dumps(body["messages"])).random() < 0.5
        return "shelf-" + body["messages"][-1]["content"].split()[-1] if lucky else "no idea"

    shop.models["task"] = coin
    results = [await optimize({"home": tmp_path / str(seed)}, seed=seed, budget={"calls": 200}) for seed in range(8)]
    assert any(result.challenger_gain for result in results)
    assert "improved" not in {result.verdict for result in results}


async def test_a_gain_on_the_searched_rows_alone_is_not_shipped(optimize, shop, tmp_path):
    unseen = [{"input": f"parcel{n} of {HARD[n % 3]}", "answer": "no idea"} for n in range(1000, 1030)]
    (tmp_path / "test.json").write_text(json.dumps(unseen))
    result = await optimize(data={"train": "rows.jsonl", "test": "test.json"})
    assert result.challenger_gain.high < 0
    assert (result.verdict, result.best) == ("unchanged", result.baseline)
