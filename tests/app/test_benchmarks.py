"""Benchmarks through the commands and the search."""

import re
from pathlib import Path

import pytest
import yaml
from published import as_lines, dialogue, longbench

from stackelberg_core import StackelbergOptimizer
from stackelberg_core.datasets.formats.registry import FORMATS
from stackelberg_core.search.spec import load_spec


@pytest.fixture
def write(shop, tmp_path):
    def spec(benchmark, records=None, **changes):
        models = {name: shop.model(name) for name in ("task", "reflection", "judge")}
        (tmp_path / "published.jsonl").write_text(as_lines(records or []), encoding="utf-8")
        settings = {"benchmark": benchmark, "models": models, "data": records and "published.jsonl"}
        (tmp_path / "spec.yaml").write_text(yaml.safe_dump(settings | changes))
        return tmp_path / "spec.yaml"

    return spec


def last(body):
    return body["messages"][-1]["content"]


def test_a_generator_is_tuned_and_the_saved_program_reads_a_published_file(shop, write, cli, tmp_path):
    def find(body):
        return re.search(r"\d+", last(body))[0] if "Look twice." in body["messages"][0]["content"] else "no idea"

    shop.models |= {"task": find, "reflection": lambda _: "```\nLook twice.\n```"}
    options = {"name": "passkey", "length": 60, "rows": 60, "context_tokens": 90, "truncate": "right"}
    spec = write(options, budget={"calls": 200}, search={"demos": 0})
    assert cli("validate", spec, "--json")["rows"] == 60
    result = StackelbergOptimizer.from_file(spec).optimize_sync()
    assert result.verdict == "improved"
    assert [cli("evaluate", result.program, "--limit", 3, "--json")[key] for key in ("score", "rows")] == [1, 3]
    contexts = "It is 5." + " Hay." * 200, "Hay. " * 200 + "It is 5."
    (tmp_path / "own.jsonl").write_text(as_lines({"context": text, "input": "?", "answer": 5} for text in contexts))
    shop.models["task"] = lambda body: "5" * ("5" in last(body))
    assert cli("evaluate", result.program, "--data", "own.jsonl", "--json")["tasks"] == {"passkey": 0.5}


def test_code_keeps_its_indentation(shop, write, cli):
    shop.models["task"] = lambda _: "\n    return x\n"
    assert (
        cli("evaluate", write("longbench/lcc", [longbench("lcc")]), "--data", "published.jsonl", "--json")["score"] == 1
    )


def test_a_dialogue_is_played_on_the_golden_history_and_scores_its_worst_turn(shop, write, cli):
    shop.models["task"] = lambda body: f"mine {last(body)[4]}"
    shop.models["judge"] = lambda body: f"[[{ {'1': 2, '2': 9, '3': 6}[last(body)[-1]] }]]"
    tasks = list(FORMATS["mtbench101"].tasks)
    spec = write("mtbench101", [dialogue(task, task) for task in tasks])
    found = cli("evaluate", spec, "--data", "published.jsonl", "--json")
    assert found["tasks"] == {task: 0.6 if task in ("CM", "AR", "CR", "FR", "SC", "SA") else 0.2 for task in tasks}
    chats = [[said["content"] for said in body["messages"][1:]] for body in shop.asked("task")]
    assert ["ask 1 of GR", "gold 1", "ask 2 of GR", "gold 2", "ask 3 of GR"] in chats
    shown = [last(body) for body in shop.asked("judge") if "gold 3" in last(body)]
    assert sorted(re.search(r"of (\w+)", case)[1] for case in shown) == ["GR", "MR"]
    assert cli("run", spec, "--data", "published.jsonl", "--json")["outputs"][0] == '["mine 2", "mine 3"]'
    assert cli("run", spec, "ask 7", "--json")["outputs"] == ["mine 7"]


def test_a_failed_turn_or_judgement_is_no_zero(shop, write, cli, waits):
    shop.models["task"] = lambda body: (500, {}) if last(body) == "ask 2 of 0" else "Hello."
    shop.models["judge"] = lambda body: "Quite good." if "ask 3 of 1" in last(body) else "[[8]]"
    spec = write("mtbench101", [dialogue("PI", number) for number in range(3)])
    found = cli("evaluate", spec, "--data", "published.jsonl", "--json")
    assert (found["score"], found["rows"], found["failed"]) == (0.8, 1, 2)


async def test_dialogues_are_tuned_within_the_budget(shop, write):
    shop.models["task"] = lambda body: "kind" if "Be kind." in body["messages"][0]["content"] else "curt"
    shop.models["judge"] = lambda body: "[[10]]" if last(body).endswith("kind") else "Too curt. [[1]]"
    shop.models["reflection"] = lambda body: "```\nBe kind.\n```" if "Too curt." in last(body) else "?"
    spec = write(
        "mtbench101/cm",
        [dialogue("CM", number) for number in range(60)],
        budget={"calls": 500},
        search={"portable": True},
    )
    result = await StackelbergOptimizer.from_file(spec).optimize()
    assert (result.verdict, shop.billed["calls"] <= 500) == ("improved", True)


def test_the_manuals_examples_load(tmp_path):
    manual = (Path(__file__).parents[2] / "docs/formats.md").read_text(encoding="utf-8")
    names = []
    for example in re.findall(r"```yaml\n(.*?)```", manual, re.DOTALL):
        (tmp_path / "spec.yaml").write_text(example)
        names.append(load_spec(tmp_path / "spec.yaml").benchmark.name)
    assert names == ["longbench", "passkey"]
    assert [task for own in FORMATS.values() for task in own.tasks if f"`{task}`" not in manual] == []
