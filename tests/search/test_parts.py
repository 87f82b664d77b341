"""The parts that users replace, and the mutators that come built in."""

import json
import math

import numpy as np
import pytest
from shop import HARD, INSTRUCTION, rule

from stackelberg_core import (
    BaseEquilibriumFinder,
    BaseEvaluator,
    BaseMutator,
    Equilibrium,
    Rollout,
    TreeSearch,
    default_mutators,
)
from stackelberg_core.search import table


class RuleWriter(BaseMutator):
    async def mutate(self, candidate, feedback):
        kind = feedback.cases[0].expected.removeprefix("shelf-")
        instruction = candidate.modules[feedback.module].instruction
        return candidate.with_module(feedback.module, instruction=f"{instruction} {rule(kind)}")


class Babbler(BaseMutator):
    async def mutate(self, candidate, feedback):
        return candidate.with_module(feedback.module, instruction=candidate.modules[feedback.module].instruction)


class HalfMarks(BaseEvaluator):
    async def evaluate(self, candidate, data):
        rollouts = [await self.rollout(candidate, row) for row in data]
        return [Rollout(rollout.trace, rollout.score / 2) for rollout in rollouts]


class WorstCell(BaseEquilibriumFinder):
    def find_equilibrium(self, game):
        return Equilibrium((int(game.payoffs.argmin()),), float(game.payoffs.min()))


async def test_own_mutator(optimize, shop, sql):
    result = await optimize({"mutators": [RuleWriter()]})
    assert (result.best.score, shop.asked("reflection")) == (1, [])
    assert sql("SELECT DISTINCT author FROM changes") == [("rulewriter",)]


async def test_calls_move_to_the_mutator_that_pays(optimize, home):
    await optimize({"mutators": [Babbler(), RuleWriter()]}, budget={"calls": 600})
    proposals = json.loads(max(home.glob("runs/*/checkpoints/*.json")).read_text())["proposals"]
    later = [proposal["author"] for proposal in proposals if proposal["round"] > 1]
    assert later.count("rulewriter") > 3 * later.count("babbler")


async def test_own_evaluator(optimize):
    assert (await optimize({"evaluator": HalfMarks()})).best.score == 0.5


async def test_own_equilibrium_finder(optimize):
    assert (await optimize({"equilibrium_finder": WorstCell()})).verdict == "unchanged"


async def test_a_game_too_large_to_list_goes_to_tree_search(optimize, monkeypatch, sql):
    shapes, usual = [], TreeSearch.find_equilibrium
    monkeypatch.setattr(table, "_MOST_CELLS", 4)
    monkeypatch.setattr(TreeSearch, "find_equilibrium", lambda own, game: shapes.append(game.shape) or usual(own, game))
    modules = {"note": {"instruction": "Describe it."}, "sort": {"instruction": INSTRUCTION, "template": "{note}"}}
    assert (await optimize(modules=modules, budget={"calls": 900})).best.score == 1
    assert min(map(math.prod, shapes)) > 4
    assert all(np.size(json.loads(game)["payoffs"]) <= 4 for (game,) in sql("SELECT game FROM equilibria"))


@pytest.mark.parametrize("mutator", default_mutators(), ids=lambda mutator: mutator.name)
async def test_each_built_in_mutator_can_win(optimize, shop, mutator):
    better = " ".join([INSTRUCTION, *map(rule, HARD)])
    shop.models["reflection"] = lambda _: f"```\n{better}\n```"
    result = await optimize({"mutators": [mutator]})
    assert result.best.modules["shelve"].instruction == better
