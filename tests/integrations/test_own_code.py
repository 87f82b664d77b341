"""Programs written as functions."""

import asyncio
import sys
from pathlib import Path
from typing import TypedDict

import pytest
from langgraph.graph import END, START, StateGraph
from servers import call as run_command
from shop import HARD, INSTRUCTION, answer, rows, rule

from stackelberg_core import OptimizerConfig, StackelbergOptimizer, UserError, load_program
from stackelberg_core.errors import ModelError

SHELVE = {"shelve": {"instruction": INSTRUCTION, "template": "{label}"}}
NOTE = {"note": {"instruction": "Describe it.", "template": "{text}"}}


@pytest.fixture
def tune(shop):
    def run(modules, function, data=None, search=None, calls=600, **settings):
        models = {name: shop.model(name) for name in ("task", "reflection")}
        config = OptimizerConfig(models=models, budget={"calls": calls}, search=search or {"demos": 0}, **settings)
        return StackelbergOptimizer(modules, data or rows(), function, config).optimize_sync()

    return run


def looping(row, call):
    text = row["input"]
    while text.count("It is") < 2:
        text = call("note", text=text)
    return call("shelve", label=text)


async def branching(row, call):
    first, _ = await asyncio.gather(call("note", text=row["input"]), call("note", text="nothing"))
    return await call("shelve", label=first)


class State(TypedDict):
    text: str
    call: object


_builder = StateGraph(State)
_builder.add_node("note", lambda state: {"text": state["call"]("note", text=state["text"])})
_builder.add_node("shelve", lambda state: {"text": state["call"]("shelve", label=state["text"])})
_builder.add_conditional_edges(START, lambda state: "shelve" if "toys" in state["text"] else "note")
GRAPH = _builder.add_edge("note", "shelve").add_edge("shelve", END).compile()


async def with_langgraph(row, call):
    return (await GRAPH.ainvoke({"text": row["input"], "call": call}))["text"]


@pytest.mark.parametrize("function", [looping, branching, with_langgraph])
def test_sync_and_async_code_is_traced_and_improved(tune, shop, function):
    result = tune(NOTE | SHELVE, function, calls=1400)
    assert (result.verdict, result.best.score, result.spent.calls) == ("improved", 1, len(shop.requests))
    assert result.best("parcel of seedlings") == "shelf-seedlings"
    with pytest.raises(UserError, match="Pass it to load_program"):
        load_program(result.program)("toys")
    assert load_program(result.program, task_executor=function)("batteries") == "shelf-batteries"


@pytest.mark.parametrize(
    "search", [{"demos": 0}, {"demos": 3, "mutation_rate": 0, "portable": True}], ids=["edits", "demos"]
)
def test_a_branch_that_one_row_in_twenty_takes_still_improves(tune, search):
    kinds = ["books"] * 19 + [HARD[0]]
    data = [{"input": f"parcel{n} of {kinds[n % 20]}", "answer": f"shelf-{kinds[n % 20]}"} for n in range(1000)]
    modules = {"usual": {"instruction": INSTRUCTION}, "fragile": {"instruction": "Name the padded shelf."}}
    result = tune(
        modules, lambda row, call: call("fragile" if "glass" in row["input"] else "usual"), data, search, 2500
    )
    assert (result.verdict, result.best.score, {change.module for change in result.changes}) == (
        "improved",
        1,
        {"fragile"},
    )


def test_the_code_never_sees_the_answer_and_a_changed_helper_is_never_reused(tune, shop):
    seen, suffix = set(), [""]

    def program(row, call):
        seen.update(row)
        return call("shelve", label=row["input"]) + suffix[0]

    first, paid = tune(SHELVE, program), len(shop.requests)
    assert (tune(SHELVE, program).best.modules, len(shop.requests), seen) == (first.best.modules, paid, {"input"})
    suffix[0] = " broken"
    assert tune(SHELVE, program).best.score == 0


def test_an_exception_costs_its_row_and_a_swallowed_outage_is_not_scored(tune, shop, sql, waits):
    def program(row, call):
        if "7 of" in row["input"]:
            raise KeyError("no such parcel")
        try:
            return call("shelve", label=row["input"])
        except Exception:
            return "fallback"

    shop.models["task"] = lambda body: (503, {}) if "13 of" in body["messages"][-1]["content"] else answer(body)
    assert tune(SHELVE, program).best.score < 1
    assert sql("SELECT count(*) FROM rollouts WHERE answer = 'fallback'") == [(0,)]
    assert set(sql("SELECT error LIKE '%KeyError%', signal < 0 FROM rollouts WHERE error IS NOT NULL")) == {
        (True, True),
        (False, None),
    }
    shop.models.clear()
    with pytest.raises(ModelError):
        tune(SHELVE, program, [row | {"input": f"new {row['input']}"} for row in rows()])


async def forgets_to_await(row, call):
    return call("shelve", label="x")


def never_ends(row, call):
    while True:
        call("shelve", label="x")


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (lambda row, call: call("shelv"), "Did you mean 'shelve'"),
        (lambda row, call: call("shelve", lable="x"), "do not agree on 'lable'"),
        (lambda row: "x", "TypeError"),
        (forgets_to_await, "did not await"),
        (never_ends, "limit of 100 calls"),
    ],
)
def test_mistakes(tune, function, words):
    with pytest.raises(UserError, match=words):
        tune(SHELVE, function, calls=100)


async def test_an_executor_in_a_spec_travels_with_the_program(optimize, tmp_path):
    (tmp_path / "code.py").write_text("def run(row, call):\n    return call('shelve', label=row['input'])\n")
    result = await optimize(executor="code.py:run", modules=SHELVE, metric="contains")
    (tmp_path / "code.py").unlink()
    assert rule(HARD[0]) in result.best.modules["shelve"].instruction
    assert load_program(result.program)("glassware") == "shelf-glassware"


@pytest.mark.parametrize("name", ["retrieval", "retrieval_dspy"])
def test_examples_improve_on_the_smallest_real_model(name, tmp_path):
    file = Path(__file__).parents[2] / f"examples/{name}.py"
    assert len(file.read_text().splitlines()) < 40
    assert run_command(tmp_path, sys.executable, file).stdout.startswith("improved")
