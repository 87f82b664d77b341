import asyncio
import json

import pytest
from shop import KINDS, rows

from stackelberg_core import StackelbergOptimizer, UserError, distill, load_program
from stackelberg_core.distillation import job
from stackelberg_core.distillation.threshold import lowest_threshold

SHELVES = [f"shelf-{kind}" for kind in KINDS]
MODULES = {"shelve": {"instruction": "Name the shelf.", "choices": SHELVES}}


def test_a_tuned_program_becomes_a_hybrid_like_any_other_program(shop, cli, sql, tmp_path):
    spec = shop.write_spec(tmp_path, modules=MODULES)
    tuned = asyncio.run(StackelbergOptimizer.from_file(spec).optimize())
    done = cli("distill", tuned.program, "--max-loss", "0.15", "--json")
    assert (done["verdict"], done["model"], done["champion"]) == ("improved", "models:/shop-hybrid/1", True)
    assert done["scores"]["hybrid"] == 1
    assert done["saving"] > 0.9
    assert done["confidence"] == pytest.approx(1 - 0.05 / 4)  # the search has had one look at these rows
    assert sql("SELECT saving FROM hybrids") == [(done["saving"],)]
    asked = len(shop.requests)
    assert "of the model's calls" in cli("distill", tuned.program, "--max-loss", "0.15")
    scored = cli("evaluate", "models:/shop-hybrid@champion", "--spec", spec, "--json")
    assert (scored["score"], scored["calls"]) == (1, round((1 - done["saving"]) * scored["rows"]))
    hybrid = load_program(done["program"])
    assert (hybrid("parcel9000 of seedlings"), len(shop.requests)) == ("shelf-seedlings", asked)
    hybrid("Who won the battle of Hastings?")
    assert len(shop.requests) == asked + 1


async def test_rows_that_only_the_model_can_answer_fall_back_to_it(shop, tmp_path):
    """A code's shelf depends on arithmetic, which an embedding cannot see. The model knows codes and half the kinds."""
    usual = shop.models["task"]
    coded = [{"input": f"sealed crate, code {n * 7919}", "answer": SHELVES[n * 7919 % 6]} for n in range(160)]
    known = {row["input"]: row["answer"] for row in coded}
    shop.models["task"] = lambda body: known.get(body["messages"][-1]["content"]) or usual(body)
    done = await distill(shop.write_spec(tmp_path, rows(160) + coded, modules=MODULES))
    assert done.scores.hybrid > 0.97 > 0.85 > max(done.scores.program, done.scores.network)
    assert (done.verdict, round(done.saving, 1)) == ("improved", 0.5)


async def test_a_network_that_cannot_learn_the_task_is_not_kept(shop, tmp_path):
    coded = [{"input": f"code {n * 7919}", "answer": SHELVES[n * 7919 % 6]} for n in range(120)]
    shop.models["task"] = lambda body: SHELVES[int(body["messages"][-1]["content"].split()[1]) % 6]
    done = await distill(shop.write_spec(tmp_path, coded, modules=MODULES))
    assert (done.verdict, done.program, done.scores.program) == ("unchanged", None, 1)


async def test_an_inner_module_learns_from_rollouts_and_never_from_held_out_rows(
    shop, optimize, sql, tmp_path, monkeypatch
):
    shop.models["kinds"] = lambda body: body["messages"][-1]["content"].split()[-1]
    modules = {
        "kind": {"choices": list(KINDS), "model": "kinds"},
        "shelve": MODULES["shelve"] | {"template": "It is of {kind}"},
    }
    models = {name: shop.model(name) for name in ("task", "reflection", "kinds")}
    tuned, learnt, real = await optimize(modules=modules, models=models), [], job.examples.examples_for
    monkeypatch.setattr(job, "VALIDATION_ROWS", 20)
    monkeypatch.setattr(job.examples, "examples_for", lambda *given: learnt.append(real(*given)) or learnt[-1])
    # This spec would search on the rows that the first one sealed.
    (tmp_path / "test.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows(300)[240:]))
    other = shop.write_spec(
        tmp_path, data={"train": "rows.jsonl", "test": "test.jsonl"}, modules=modules, models=models
    )
    done = await distill(tuned.program, other)
    sealed = {json.loads(inputs)["input"] for (inputs,) in sql("SELECT inputs FROM rows WHERE held_out")}
    assert len(learnt[0]) > 40
    assert sealed.isdisjoint(example.message for example in learnt[0])
    assert all(KINDS[example.label] in example.message for examples in learnt for example in examples)
    assert done.scores.hybrid >= done.scores.program
    assert done.saving > 0.7


def test_the_threshold_spends_the_allowed_loss_and_no_more():
    rows = [(0.99, 1, 1), (0.98, 1, 0), (0.97, 1, 0), (0.97, 0, 1), (0.9, 0, 1)]
    assert [lowest_threshold(rows, loss) for loss in (0, 0.19, 0.2)] == [0.97, 0.97, 0.9]
    assert lowest_threshold([(0.9, 0, 1), (0.5, 1, 1)], 0) is lowest_threshold([], 0) is None


def test_an_unsure_student_needs_many_rows_to_be_believed():
    rows = [(0.95, 1, 1)] * 8 + [(0.3, 1, 0), (0.3, 1, 1)]
    assert (lowest_threshold(rows, 0), lowest_threshold(rows * 20, 0)) == (0.95, 0.3)


async def test_mistakes_are_named_and_a_low_limit_loses_nothing(shop, tmp_path):
    with pytest.raises(UserError, match="No module of this program has choices"):
        await distill(shop.write_spec(tmp_path))
    with pytest.raises(UserError, match="higher --calls"):
        await distill(spec := shop.write_spec(tmp_path, rows(60), modules=MODULES), calls=20)
    assert len(shop.requests) == 20
    assert (await distill(spec)).calls == len(shop.requests) == 60
