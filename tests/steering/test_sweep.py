import asyncio
import csv
import json
import subprocess
from pathlib import Path

import polars as pl
import pytest
import yaml
from servers import COMMAND, eventually
from tiny_models import byte_tokenizer, tiny_model

from stackelberg_core import StackelbergOptimizer, UserError, load_program, steer
from stackelberg_core.models.gateway import Gateway
from stackelberg_core.program.steering import Concept
from stackelberg_core.search.scoring import held_out_rows, score_rows
from stackelberg_core.search.spec import load_spec
from stackelberg_core.steering.summary import summarize
from stackelberg_core.steering.sweep import Sweep

UP = {"name": "up", "texts": ["up", "high above", "sky", "a tall tower"], "contrast": ["down", "low", "cellar", "pit"]}
LABELS = ["a", "b", "c", "d", "e", "f"]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    for part in (tiny_model("llama"), byte_tokenizer()):
        part.save_pretrained(folder)
    return {"id": f"hf:{folder}", "dtype": "float32", "cache_gb": 0.01}


@pytest.fixture
def write(model, tmp_path):
    def write(rows=None, **changes):
        rows = rows or [{"input": f"row {number}", "answer": LABELS[number % 6]} for number in range(12)]
        (tmp_path / "rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
        given = {
            "name": "sweep",
            "data": "rows.jsonl",
            "models": {"task": model},
            "modules": {"m": {"choices": LABELS}},
        }
        given |= {"steering": {"concepts": [UP], "intensities": [-3, 0, 3]}} | changes
        (path := tmp_path / "experiment.yaml").write_text(
            yaml.safe_dump({k: v for k, v in given.items() if v is not None})
        )
        return path

    return write


def details(findings):
    return json.loads((Path(findings.folder) / "results.json").read_text())["details"]


async def test_a_sweep_exports_everything_and_can_be_rerun_from_its_export(write, tmp_path, sql):
    rows = [{"input": f"row {n}", "answer": "=1+1"} for n in range(5)] + [{"input": "long " * 200, "answer": "x"}] * 2
    settings = {"modules": {"m": {}}, "generation": {"max_tokens": 3}, "limit": 6}
    found = await steer(write(rows, **settings), str(out := tmp_path / "out"))
    assert [(line.condition, line.intensity) for line in found.summary] == [
        ("neutral", 0),
        ("prompt", None),
        ("steered", -3),
        ("steered", 3),
    ]
    assert {(line.count, line.failed) for line in found.summary} == {(5, 1)}
    answers = pl.DataFrame(details(found)).filter(row_index=0)["answer"]
    assert answers.n_unique() == 4
    assert sql("SELECT count(*), count(score), max(tokens) < 100 FROM sweeps") == [(24, 20, True)]
    written = list(csv.DictReader((out / "details.csv").read_text("utf-8-sig").splitlines(keepends=True)))
    assert (len(written), written[0]["expected"], written[-1]["score"]) == (24, "'=1+1", "")
    assert len((out / "summary.csv").read_text().splitlines()) == 5
    assert (out / "dose_response.png").read_bytes().startswith(b"\x89PNG")
    again = await steer(out / "rerun.yaml", home=tmp_path / "another")
    assert (details(again), again.accuracy) == (details(found), found.accuracy)


def test_a_failed_row_is_in_no_figure_and_pairs_need_both_sides():
    scores = {"neutral": [1, 1, None, 0], "steered": [0, None, 1, 0]}
    results = pl.DataFrame(
        {
            "condition": kind,
            "concept": None,
            "intensity": 1.0,
            "row_index": at,
            "source": str(at),
            "task": "ab"[at // 2],
            "score": s,
        }
        for kind, own in scores.items()
        for at, s in enumerate(own)
    )
    _, steered, *by_task = summarize(results)
    assert (steered.count, steered.failed, steered.min, steered.max, steered.difference) == (3, 1, 0, 1, -0.5)
    assert (steered.mean, steered.deviation) == pytest.approx((1 / 3, 3**-0.5))
    assert steered.low < -0.5 < 0 < steered.high
    assert [(line.task, line.difference) for line in by_task] == [("a", None), ("a", -1), ("b", None), ("b", 0)]


def test_the_command_survives_a_kill_and_asks_nothing_twice(write, home, cli, sql):
    path = write(
        data=None, modules=None, benchmark={"name": "passkey", "length": 60, "rows": 200}, generation={"max_tokens": 4}
    )
    with subprocess.Popen([COMMAND, "steer", path], stderr=subprocess.DEVNULL) as process:
        eventually(lambda: list(home.glob("tables/sweeps/*.parquet")) or process.poll() is not None)
        process.kill()
    assert 0 < sql("SELECT count(*) FROM sweeps")[0][0] < 800
    asyncio.run(steer(path))
    assert [line["count"] for line in cli("steer", path, "--json")["summary"]] == [200] * 4
    assert sql("SELECT count(*) - count(DISTINCT key), count(*) > 790 FROM audit") == [(0, True)]
    assert "Against neutral" in cli("steer", path)


async def test_the_search_finds_the_steering_that_the_labels_came_from(write):
    inputs = [f"item {number * 7919 % 1000}" for number in range(120)]
    hidden = {"m": {"choices": LABELS, "steer": {"concept": UP, "intensity": 3}}}
    answers = load_program(write(modules=hidden, steering=None)).predict(inputs)
    module = {"choices": LABELS, "steering": {"concepts": UP, "intensities": [-3, 3]}}
    rows = [{"input": text, "answer": answer} for text, answer in zip(inputs, answers, strict=True)]
    search = {"demos": 0, "mutation_rate": 0}
    path = write(rows, modules={"m": module}, steering=None, search=search, budget={"calls": 600})
    result = await StackelbergOptimizer.from_file(path).optimize()
    assert (result.verdict, result.best.score, result.changes[0].description) == ("improved", 1, "steer: up at 3")
    assert await load_program(result.program).acall(inputs[0]) == answers[0]

    spec = load_spec(
        write(
            rows, modules=hidden, steering=None, robust={"steering": {"concepts": UP, "intensities": -3}}, search=search
        )
    )
    async with Gateway(spec.language_models()) as gateway:
        found = await score_rows(spec.program, held_out_rows(spec.program, spec), gateway)
    assert found.moves["as given"] == 1 > found.moves["steered to up at -3"] == found.score


async def test_the_search_answers_an_adversary_who_steers(write):
    rows = [{"input": f"item {number}", "answer": "a"} for number in range(80)]
    robust = {"steering": {"concepts": [UP], "intensities": [2]}}
    path = write(rows, steering=None, robust=robust, search={"demos": 3, "mutation_rate": 0}, budget={"calls": 300})
    result = await StackelbergOptimizer.from_file(path).optimize()
    assert [m.name for m in result.objectives if m.kind == "move"] == ["as given", "steered to up at 2"]


def test_stimuli_are_read_from_files_of_any_kind(tmp_path):
    (folder := tmp_path / "odd [1]").mkdir()
    (folder / "joy.json").write_text(json.dumps(["a", "b", "c", "d", "d"]))
    (folder / "rest.txt").write_bytes(b"\xef\xbb\xbfe\r\n\r\nf\r\n")
    (folder / "more.csv").write_text("Text;note\ng;1\nh;2\n")
    source = Concept.model_validate(
        {"name": "joy", "texts": "joy.json", "contrast": "*"}, context={"folder": str(folder)}
    ).source
    assert (source.texts, source.contrast) == (tuple("abcd"), tuple("ghef"))
    assert (len(Concept.model_validate("Fear").source.texts), len(Concept.model_validate("anger").source.contrast)) == (
        20,
        100,
    )


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"steering": {"concepts": ["hapiness"]}}, "Did you mean 'happiness'"),
        ({"steering": {"concepts": [UP | {"contrast": UP["texts"]}]}}, "0 others in contrast"),
        ({"steering": {"concepts": ["fear", "fear"]}}, "one name"),
        ({"steering": {"concepts": ["rows.safetensors"]}}, "not a safetensors file that Stackelberg saved"),
        ({"models": {"task": "openai:gpt-5-mini"}}, "only hf: and vllm: models"),
        (
            {"models": {"task": "openai:gpt-5-mini"}, "modules": {"m": {"steering": {"concepts": "fear"}}}},
            "modules.m: only hf:",
        ),
    ],
)
def test_a_mistake_is_named_before_any_model_loads(write, tmp_path, changes, message):
    (tmp_path / "rows.safetensors").write_text("not one")
    with pytest.raises(UserError, match=message):
        Sweep.from_file(write(**changes))
