import asyncio
import json
import random

import pytest
from shop import EASY, HARD, INSTRUCTION, answer, rows, rule, shown_instruction

from stackelberg_core import OptimizerConfig, StackelbergOptimizer, load_program, reporting_to

CHAIN = {
    "describe": {"instruction": "Describe the parcel.", "constraints": {"frozen": True}},
    "shelve": {"instruction": INSTRUCTION, "template": "{describe}"},
}


async def test_finds_the_rules_and_proves_it(optimize, shop, sql):
    result = await optimize()
    assert result.verdict == "improved"
    assert 0 < result.gain.low < result.gain.mean == pytest.approx(result.best.score - result.baseline.score)
    assert result.best.score == 1
    assert all(rule(kind) in result.best.modules["shelve"].instruction for kind in HARD)
    assert all(change.effect.low > 0 for change in result.changes)
    assert (result.spent.calls, result.spent.tokens) == (shop.billed["calls"], shop.billed["tokens"])
    assert result.spent.usd == pytest.approx(result.spent.calls * 0.001)
    assert sql("SELECT count(*) FROM calls") == [(result.spent.calls,)]
    assert sql("SELECT count(*) FROM calls WHERE purpose = 'verdict'")[0][0] <= 100
    assert result.rounds[-1].stability > 0.9
    assert [p.tokens for p in result.pareto_front] == sorted(p.tokens for p in result.pareto_front)
    assert (
        load_program(result.program)({"input": "parcel of seedlings"})
        == result.best("parcel of seedlings")
        == "shelf-seedlings"
    )


async def test_rows_in_memory_give_the_same_result(optimize, shop, tmp_path):
    models = {name: shop.model(name) for name in ("task", "reflection")}
    config = OptimizerConfig(name="shop", budget={"calls": 500}, models=models, search={"demos": 0})
    optimizer = StackelbergOptimizer(
        {"shelve": {"instruction": INSTRUCTION}}, rows()[::-1], config=config, home=tmp_path / "other"
    )
    first, second = await optimizer.optimize(), await optimize()
    assert (first.best, first.rounds, first.gain) == (second.best, second.rounds, second.gain)


@pytest.mark.parametrize("budget", [{"calls": 40}, {"usd": 0.15}, {"tokens": 20_000}, {"calls": 900, "usd": 0.2}])
async def test_budget_holds(optimize, shop, budget):
    await optimize(budget=budget, search={"demos": 8})
    billed = {**shop.billed, "usd": shop.billed["calls"] / 1000}
    assert all(billed[unit] <= limit for unit, limit in budget.items())


async def test_a_budget_in_minutes_ends_with_a_verdict(optimize):
    assert (await optimize(budget={"minutes": 2})).verdict == "improved"


async def test_held_out_rows_reach_no_prompt_but_their_own_verdict(optimize, shop, sql):
    result = await optimize(modules=CHAIN, search={"demos": 8}, budget={"calls": 900})
    sealed = {json.loads(text)["input"].split()[0] + " " for (text,) in sql("SELECT inputs FROM rows WHERE held_out")}
    assert shop.asked("reflection") or any(len(body["messages"]) > 2 for body in shop.requests)
    for body in shop.requests:
        context = body["messages"] if body["model"] == "reflection" else body["messages"][:-1]
        assert not any(parcel in json.dumps(context) for parcel in sealed)
    assert not any(parcel in result.best.model_dump_json() for parcel in sealed)
    assert sql("SELECT DISTINCT split FROM rollouts JOIN rows USING (row_id) WHERE held_out") == [("held_out",)]


async def test_a_frozen_leader_is_computed_once_a_row(optimize, shop):
    result = await optimize(modules=CHAIN, budget={"calls": 900})
    led = [body["messages"][-1]["content"] for body in shop.asked("task") if "Describe" in str(body)]
    assert len(led) == len(set(led))
    assert (result.verdict, result.best.modules["describe"]) == ("improved", result.baseline.modules["describe"])


async def test_demos_win_where_reflection_is_useless_and_that_is_found_out_cheaply(optimize, shop):
    shop.models["reflection"] = lambda _: "I cannot help."
    result = await optimize(search={"demos": 8}, budget={"calls": 1500})
    module = result.best.modules["shelve"]
    assert (result.verdict, result.best.score, module.instruction) == ("improved", 1, INSTRUCTION)
    assert 0 < len(module.demos) + module.nearest <= 8
    assert len(shop.asked("reflection")) < 25


@pytest.mark.parametrize("seed", range(3))
async def test_a_small_budget_still_tries_nearest_demos(optimize, shop, sql, seed):
    shop.models["task"] = lambda body: body["messages"][-2]["content"]  # copies the last demo
    result = await optimize(search={"demos": 40}, budget={"calls": 200}, seed=seed)
    assert result.best.modules["shelve"].nearest
    assert sql("SELECT count(*) FROM rollouts WHERE round = 1 AND list_contains(changes, 0)")[0][0] >= 10


async def test_a_module_without_labels_gets_demos_from_its_successes(optimize, shop):
    def model(body):
        if "Describe" not in body["messages"][0]["content"]:
            return "shelf-" + body["messages"][-1]["content"].split()[-1]
        message = body["messages"][-1]["content"]
        return message if len(body["messages"]) > 2 or message.split()[-1] in EASY else "a box"

    shop.models["task"] = model
    modules = {"describe": {"instruction": "Describe."}, "shelve": CHAIN["shelve"] | {"constraints": {"frozen": True}}}
    result = await optimize(modules=modules, search={"demos": 4}, budget={"calls": 1200})
    leader = result.best.modules["describe"]
    assert result.best.score == 1
    assert {demo.output == demo.input for demo in (*leader.demos, *leader.pool)} == {True}


async def test_chooses_among_alternative_models(optimize, shop):
    shop.models["large"] = lambda body: "shelf-" + body["messages"][-1]["content"].split()[-1]
    shop.models["reflection"] = lambda _: "No."
    models = {name: shop.model(name) for name in ("task", "reflection", "large")}
    module = {"instruction": INSTRUCTION, "alternatives": [{"max_tokens": 9}, {"model": "large"}]}
    result = await optimize(models=models, modules={"shelve": module})
    assert (result.verdict, result.best.modules["shelve"].model) == ("improved", "large")


async def test_finds_a_leaders_change_that_pays_only_once_its_follower_adapts(optimize, shop):
    def model(body):
        instruction, message = body["messages"][0]["content"], body["messages"][-1]["content"]
        if "Describe" in instruction:
            return message + " barcoded" * ("Print barcodes." in instruction)
        kind = message.split()[2]
        knows = "Scan barcodes." in instruction if "barcoded" in message else kind in EASY
        return f"shelf-{kind}" if knows else "no idea"

    def reflection(body):
        shown = shown_instruction(body)
        added = "Print barcodes." if "Describe" in shown else "Scan barcodes." * ("barcoded" in str(body))
        return f"```\n{shown} {added if added not in shown else ''}\n```"

    shop.models |= {"task": model, "reflection": reflection}
    result = await optimize(modules=CHAIN | {"describe": {"instruction": "Describe it."}}, budget={"calls": 1500})
    assert (result.verdict, result.best.score) == ("improved", 1)
    assert result.rounds[-1].coupling > 0.05


async def test_a_listener_hears_each_stage_while_it_listens(optimize):
    heard = []
    with reporting_to(heard.append):
        result = await optimize(budget={"calls": 100})
    await optimize(budget={"calls": 90})
    assert (heard[0].stage, heard[-1].figures["calls"]) == ("reading the data", result.spent.calls)
    assert [now.done for now in heard] == sorted(now.done for now in heard)


async def test_the_ledger_tightens_later_looks_at_the_same_rows(optimize):
    first = await optimize()
    second = await optimize(modules={"shelve": {"instruction": "Name its shelf."}})
    assert [(r.look, r.confidence) for r in (first, second)] == [(1, 0.95), (2, 0.9875)]
    assert second.gain.low < first.gain.low


async def test_a_finished_run_is_reused_and_any_change_starts_another(optimize, shop, tmp_path):
    (tmp_path / "score.py").write_text("def score(answer, row): return answer == row['answer']")
    first, calls = await optimize(metric="score.py:score"), len(shop.requests)
    assert (await optimize(metric="score.py:score")).summary() == first.summary()
    assert len(shop.requests) == calls
    changed_data = await optimize(metric="score.py:score", data_rows=rows(241))
    (tmp_path / "score.py").write_text("def score(answer, row): return 100 * (answer == row['answer']) - 50")
    changed_metric = await optimize(metric="score.py:score")
    assert len({first.run_id, changed_data.run_id, changed_metric.run_id}) == 3
    assert (changed_metric.verdict, changed_metric.best.score) == ("improved", 50)


async def test_two_requests_for_one_run_pay_once(optimize, shop):
    first, second = await asyncio.gather(optimize(), optimize())
    assert first.summary() == second.summary()
    assert shop.billed["calls"] == first.spent.calls


async def test_judging_counts_against_the_budget(optimize, shop, sql):
    shop.models["judge"] = lambda body: "incorrect" if "no idea" in body["messages"][1]["content"] else "correct"
    models = {name: shop.model(name) for name in ("task", "reflection", "judge")}
    result = await optimize(metric="judge", models=models, budget={"calls": 700})
    assert result.verdict == "improved"
    assert sql("SELECT count(*) FROM calls WHERE purpose = 'judge'") == [(len(shop.asked("judge")),)]
    assert result.spent.calls == shop.billed["calls"] <= 700


async def test_harmless_and_harmful_edits_are_left_out(optimize, shop):
    def reflection(body):
        rng = random.Random(body["seed"])
        return f"```\n{shown_instruction(body)} {rng.choice(['Ignore', 'Admire'])} {rng.choice(EASY)}.\n```"

    def model(body):
        kind = body["messages"][-1]["content"].split()[-1]
        return "no idea" if f"Ignore {kind}" in body["messages"][0]["content"] else answer(body)

    shop.models |= {"task": model, "reflection": reflection}
    result = await optimize(budget={"calls": 900})
    assert (result.verdict, result.best.modules, result.gain.mean) == ("unchanged", result.baseline.modules, 0)
