import json
import re

import dspy
import mlflow
import numpy as np
import pandas as pd
import polars as pl
import pytest
from shop import HARD, INSTRUCTION, KINDS, answer, rows
from sklearn.base import clone
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from stackelberg_core import OptimizerConfig, StackelbergEstimator, StackelbergOptimizer, UserError, from_dspy
from stackelberg_core.report.publishing import register
from stackelberg_core.search.optimizer import search
from stackelberg_core.search.orders import Order
from stackelberg_core.search.spec import load_spec
from stackelberg_core.store.home import Home
from stackelberg_core.store.registry import Registry

MODULES = {"shelve": {"instruction": INSTRUCTION}}


@pytest.fixture
def config(shop):
    models = {name: shop.model(name) for name in ("task", "reflection")}
    return OptimizerConfig(models=models, budget={"calls": 500}, search={"demos": 0})


class Sorter(dspy.Module):
    def __init__(self):
        self.steps = [
            dspy.Predict("parcel, weight: int -> note"),
            dspy.ChainOfThought(dspy.Signature("note -> answer", INSTRUCTION)),
        ]

    def forward(self, parcel, weight):
        return self.steps[1](note=self.steps[0](parcel=parcel, weight=weight + 1).note)


def in_dspys_format(body):
    if "<parcel>" in (last := body["messages"][-1]["content"]):
        return f"<note>{re.search(r'parcel[0-9]+ of [a-z]+', last)[0]}</note>"
    said = ([*re.findall(r"<answer>\s*(shelf-\w+)", turn["content"]), turn["content"]][0] for turn in body["messages"])
    return f"<plan>By kind.</plan><answer>{answer({'messages': [{'content': text} for text in said]})}</answer>"


def test_from_dspy_returns_a_program_that_sends_the_prompts_that_were_tested(shop, config, sql):
    shop.models["task"] = in_dspys_format
    examples = [
        dspy.Example(parcel=row["input"], weight=1, answer=row["answer"]).with_inputs("parcel", "weight")
        for row in rows()
    ]
    lm = dspy.LM("openai/task", api_base=shop.url, api_key="none", model_type="chat", cache=False)
    config = config.model_copy(
        update={
            "budget": config.budget.model_copy(update={"calls": 1400}),
            "search": config.search.model_copy(update={"demos": 3}),
        }
    )
    with dspy.context(lm=lm):
        tuned = from_dspy(original := Sorter(), examples, config)
        assert (tuned.result.verdict, tuned.result.best.score) == ("improved", 1)
        tested = {json.dumps(body["messages"]) for body in shop.requests}
        shop.requests.clear()
        asked = str(sql("SELECT inputs FROM rollouts JOIN rows USING (row_id) WHERE challenger"))
        assert len(held_out := [example for example in examples if example.parcel in asked]) > 20
        assert all(tuned(**example.inputs()).answer == example.answer for example in held_out)
    assert sum(json.dumps(body["messages"]) in tested for body in shop.requests) == len(shop.requests)
    assert original.steps[1].predict.signature.instructions == INSTRUCTION


def test_from_dspy_takes_dspys_own_model(shop):
    shop.models["task"] = in_dspys_format
    data = [{"parcel": row["input"], "weight": 1, "answer": row["answer"]} for row in rows()]
    config = OptimizerConfig(budget={"calls": 100}, search={"demos": 0, "mutation_rate": 0})
    with dspy.context(lm=dspy.LM("openai/task", api_base=shop.url)):
        assert 0 < from_dspy(Sorter(), data, config).result.best.score < 1
    with pytest.raises(UserError, match="no model"):
        from_dspy(Sorter(), data, config)


@pytest.mark.parametrize("frame", [pl.DataFrame, pd.DataFrame])
async def test_frames_and_the_sync_form_inside_a_running_loop(config, frame):
    data = frame([row | {"note": None} for row in rows()])
    result = StackelbergOptimizer(
        MODULES, data, config=config.model_copy(update={"metric": "contains"})
    ).optimize_sync()
    assert result.best.predict(data[:2]) == ["shelf-books", "shelf-shoes"]
    assert result.verdict == "improved"


def test_a_metric_may_be_any_function(config):
    config = OptimizerConfig(**dict(config) | {"metric": lambda answer, row: 2 * (answer == row["answer"])})
    assert StackelbergOptimizer(MODULES, rows(), config=config).optimize_sync().best.score == 2


def test_in_a_scikit_learn_pipeline(shop, config):
    shop.models["task"] = lambda body: str(KINDS.index(said[6:])) if (said := answer(body)) != "no idea" else "0"
    texts, labels = np.array([row["input"].upper() for row in rows()]), np.arange(240) % 6
    pipeline = clone(make_pipeline(FunctionTransformer(np.char.lower), StackelbergEstimator(MODULES, config=config)))
    predicted = pipeline.fit(texts, labels).predict(texts[:12])
    assert (predicted.dtype, predicted.tolist()) == (labels.dtype, labels[:12].tolist())
    assert (pipeline.score(texts[:12], labels[:12]), pipeline[-1].result_.verdict) == (1, "improved")


async def test_prompts_go_to_and_come_from_mlflows_registry(shop, tmp_path):
    text = "Name the shelf. Never write {{ secret }} or {% raw %}, only {json}."
    async with Order(str(shop.write_spec(tmp_path, modules={"shelve": {"instruction": text}}))).run().opened() as run:
        register(run, result := await search(run))
    spec = load_spec(shop.write_spec(tmp_path, modules={"m": {"instruction": "prompts:/shop.shelve@champion"}}))
    assert spec.modules["m"].instruction == result.best.modules["shelve"].instruction
    (registry := Registry(Home.at())).save_prompts({"shop.shelve": spec.modules["m"].instruction}, "again")
    stored = mlflow.MlflowClient(registry.uri, registry.uri).load_prompt(
        "prompts:/shop.shelve@champion", cache_ttl_seconds=0
    )
    assert (int(stored.version), stored.format()) == (1, spec.modules["m"].instruction)
    with pytest.raises(UserError, match="There is no prompts:/gone/1"):
        load_spec(shop.write_spec(tmp_path, modules={"m": {"instruction": "prompts:/gone/1"}}))


async def test_exported_messages_need_none_of_our_code(optimize, cli, shop):
    from openai import OpenAI

    exported = json.loads(cli("export", (await optimize(search={"portable": True})).program))
    *earlier, last = exported["modules"]["shelve"]["messages"]
    messages = [*earlier, last | {"content": last["content"].format(input=f"a box of {HARD[1]}")}]
    reply = OpenAI(base_url=shop.url, api_key="none").chat.completions.create(model="task", messages=messages)
    assert (reply.choices[0].message.content, exported["beyond_messages"]) == (f"shelf-{HARD[1]}", [])
    nearest = json.loads(cli("export", (await optimize(search={"demos": 2, "mutation_rate": 0})).program))
    assert (len(nearest["beyond_messages"]), len(nearest["modules"]["shelve"]["pool"]) > 100) == (1, True)
