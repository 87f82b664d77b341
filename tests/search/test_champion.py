"""Searching again from the champion, and checking it for drift."""

import re

import pytest
from shop import HARD, INSTRUCTION, KINDS, answer, rows, rule, shown_instruction

from stackelberg_core import UserError, load_program
from stackelberg_core.report.publishing import register
from stackelberg_core.search.champion import find_champion
from stackelberg_core.search.drift import check_champion
from stackelberg_core.search.optimizer import search
from stackelberg_core.search.orders import Order
from stackelberg_core.search.spec import load_spec
from stackelberg_core.store.home import Home


@pytest.fixture
def night(shop, tmp_path):
    async def run(newest=None, before_registering=None, **changes):
        async with Order(str(shop.write_spec(tmp_path, **changes)), True, newest).run().opened() as opened:
            result = await search(opened)
            if before_registering:
                await before_registering()
            return result, register(opened, result).champion

    return run


@pytest.fixture
def check(shop, tmp_path):
    return lambda **changes: check_champion(load_spec(shop.write_spec(tmp_path, **changes)), Home.at())


def rewrites_only(*kinds):
    return lambda body: f"```\n{' '.join([shown_instruction(body), *map(rule, kinds)])}\n```"


async def test_each_night_builds_on_the_champion_and_must_beat_it(night, shop, sql):
    shop.models["reflection"] = rewrites_only(HARD[0])
    first, promoted = await night(data_rows=rows(480))
    assert (first.challenged, promoted) == (None, True)
    idle, promoted = await night(data_rows=rows(480))
    assert (idle.challenged, idle.verdict, promoted, idle.best.modules) == (
        1,
        "unchanged",
        False,
        idle.baseline.modules,
    )
    paid = len(shop.requests)
    assert (await night(data_rows=rows(480)))[0].run_id == idle.run_id
    assert len(shop.requests) == paid

    shop.models["reflection"] = rewrites_only(*HARD[1:])
    better, promoted = await night(data_rows=rows(480), seed=1)
    assert (better.baseline.score, better.best.score, promoted) == (first.best.score, 1, True)
    assert rule(HARD[0]) in load_program("models:/shop@champion").modules["shelve"].instruction
    assert sql("SELECT version FROM champions ORDER BY promoted_at") == [(1,), (3,)]


async def test_a_worse_model_in_the_spec_does_not_unseat_the_champion(night, shop):
    await night()
    shop.models["weak"] = lambda body: "no idea" if "toys" in body["messages"][-1]["content"] else answer(body)
    result, promoted = await night(models={"task": shop.model("weak"), "reflection": shop.model("reflection")})
    assert (result.baseline.score, result.verdict, promoted) == (1, "unchanged", False)
    assert result.challenger_gain.mean < 0
    assert result.best.models["task"].id == "openai:task"


async def test_a_verdict_against_a_champion_that_has_since_changed_promotes_nobody(night, shop):
    shop.models["reflection"] = rewrites_only(HARD[0])
    await night(data_rows=rows(480))
    shop.models["reflection"] = rewrites_only(*HARD[1:])
    result, promoted = await night(
        data_rows=rows(480), seed=1, before_registering=lambda: night(data_rows=rows(480), seed=2)
    )
    assert (result.verdict, promoted, find_champion(Home.at(), "shop").version) == ("improved", False, 2)


async def test_a_changed_model_is_found_past_the_cache_and_its_old_replies_are_dropped(night, check, shop):
    with pytest.raises(UserError, match="no champion"):
        await check()
    await night()
    assert not (await check()).drifted
    shop.models["task"] = lambda body: answer(body) if "Mind the new aisle." in str(body) else "no idea"
    shop.models["reflection"] = lambda body: rewrites_only()(body).replace("\n```", " Mind the new aisle.\n```")
    assert (await check()).drifted == {"model"}
    result, promoted = await night()
    assert (result.baseline.score, result.best.score, promoted) == (0, 1, True)
    assert not (await check()).drifted


async def test_new_rows_are_found_wherever_they_stand_and_flagged_once(night, check, sql):
    await night()
    alike = rows(300)[::-1]
    healthy = await check(data_rows=alike)
    assert (healthy.new_rows, healthy.drifted, len(healthy.checks)) == (60, set(), 2)
    strange = [{"input": f"crate{n} of {KINDS[n % 6]}", "answer": "cellar"} for n in range(120)]
    assert (await check(data_rows=[*strange, *alike])).drifted == {"data"}
    result, _ = await night(newest=120, data_rows=[*strange, *alike])
    assert sql(f"SELECT DISTINCT expected FROM rows WHERE run_id = '{result.run_id}'") == [("cellar",)]
    assert not (await check(data_rows=[*strange, *alike])).drifted


async def test_the_specs_constraints_still_bind(night):
    await night()
    modules = {"shelve": {"instruction": INSTRUCTION, "constraints": {"forbid": ["glassware"]}}}
    result, promoted = await night(modules=modules)
    assert (result.challenger_gain.mean < 0, promoted) == (True, False)


async def test_rows_that_were_always_refused_are_no_drift(night, check, shop):
    refusal = {"text": "", "finish": "content_filter"}
    shop.models["task"] = lambda body: refusal if re.search("of (books|shoes|toys)", str(body)) else answer(body)
    result, promoted = await night(data_rows=rows(480), budget={"calls": 900})
    health = await check(data_rows=rows(720), budget={"calls": 900})
    assert (promoted, health.drifted) == (True, set())
    assert health.checks[-1].before == pytest.approx(result.best.score)
