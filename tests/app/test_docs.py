"""Runs the examples in the docs."""

import ast
import re
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import duckdb
import pytest
from shop import rows

from stackelberg_core.metrics.scorer import Scorer
from stackelberg_core.models.defaults import default_model
from stackelberg_core.report.publishing import register
from stackelberg_core.search.optimizer import search
from stackelberg_core.search.orders import Order
from stackelberg_core.search.spec import load_spec
from stackelberg_core.steering.experiment import Experiment
from stackelberg_core.store.gauges import COUNTERS, GAUGES
from stackelberg_core.store.schema import TABLES

DOCS = Path(__file__).parents[2] / "docs"


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (DOCS / page).read_text(encoding="utf-8"), re.DOTALL)


@pytest.mark.parametrize(
    "code", blocks("python.md", "python"), ids=["file", "memory", "own code", "sklearn", "own parts"]
)
async def test_python_examples(code, shop, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shop.write_spec(tmp_path)
    names = {"rows": rows(), "models": {name: shop.model(name) for name in ("task", "reflection")}}
    if awaitable := eval(compile(code, "example", "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT), names):
        await awaitable
    assert names["result"].verdict == "improved"


async def test_spec_and_metric_examples(tmp_path):
    (tmp_path / "spec.yaml").write_text(*blocks("spec.md", "yaml"))
    (tmp_path / "score.py").write_text(*blocks("spec.md", "python"))
    assert load_spec(tmp_path / "spec.yaml").graph.order == ["topic", "team"]
    assert (await Scorer(f"{tmp_path / 'score.py'}:fn", "answer", []).score("a", {"answer": "a b"}, None)).value == 0


def test_settings_example(tmp_path):
    (tmp_path / "settings.toml").write_text(*blocks("library.md", "toml"))
    assert [default_model(role).id for role in ("wording", "judge")] == ["openai:gpt-5-mini", "ollama:llama3.2"]


def test_game_examples(cli, tmp_path):
    (tmp_path / "game.json").write_text(*blocks("games.md", "json"))
    assert cli("solve", "game.json", "--json")["value"] == 3.5
    exec(*blocks("games.md", "python"))


def test_objective_examples(tmp_path):
    (tmp_path / "spec.yaml").write_text("".join(blocks("objectives.md", "yaml")))
    spec = load_spec(tmp_path / "spec.yaml")
    assert (len(spec.robust.perturb), spec.cost_limit.usd, spec.modules["reply"].token_penalty) == (4, 0.002, 0.5)
    plain, robust = (load_spec(DOCS.parent / f"data/{name}.yaml") for name in ("plain", "robust"))
    assert plain == robust.model_copy(update={"name": plain.name, "robust": None})


async def test_sql_examples_also_while_a_run_is_writing(shop, sql, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("STACKELBERG_HOME")
    spec, seen = shop.write_spec(tmp_path, cost_limit={"tokens": 1000}), []

    def read(_):
        while not done.is_set():
            if Path(".stackelberg/tables/equilibria").exists():
                exec(*blocks("sql.md", "python"), names := {})
                seen.append(len(names["by_round"]))
            done.wait(0.05)

    with ThreadPoolExecutor(1) as thread:
        reader = thread.submit(read, done := threading.Event())
        try:
            async with Order(str(spec)).run().opened() as run:
                register(run, await search(run))
        finally:
            done.set()
        reader.result()
    assert seen == sorted(seen)
    assert seen[0] < seen[-1]
    assert all(sql(query) and duckdb.sql(query).fetchall() is not None for query in blocks("sql.md", "sql")[:2])
    assert all(sql(query) for query in blocks("sql.md", "sql"))
    assert all(
        sql(f"SELECT * FROM {table}")
        for table in TABLES.keys() - {"checks", "library", "hybrids", "sweeps", "training"}
    )


def test_schedule_example_and_metrics(tmp_path):
    (tmp_path / "spec.yaml").write_text("modules: {m: {}}\n" + blocks("operations.md", "yaml")[0])
    assert load_spec(tmp_path / "spec.yaml").schedule.timezone == "Europe/Paris"
    assert all(f"`{name}" in (DOCS / "operations.md").read_text() for name in COUNTERS | GAUGES)


def test_steering_examples(tmp_path):
    sweep, concepts, in_search = blocks("steering.md", "yaml")
    for name in ("formal", "casual"):
        (tmp_path / f"{name}.txt").write_text("\n".join(f"{name} {number}" for number in range(4)))
    grids = []
    for text in (sweep, (DOCS.parent / "data/emotions.yaml").read_text(), "benchmark: passkey\n" + concepts):
        (tmp_path / "spec.yaml").write_text(text)
        grids.append(len(load_spec(tmp_path / "spec.yaml", kind=Experiment).steering.grid))
    assert grids == [9, 9, 4]
    (tmp_path / "spec.yaml").write_text(in_search)
    assert len(load_spec(tmp_path / "spec.yaml").modules["reply"].settings_to_try) == 4


async def test_self_play_examples(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "train.yaml").write_text(*blocks("selfplay.md", "yaml"))
    usage, game = blocks("selfplay.md", "python")
    await eval(compile(usage, "example", "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT), names := {})
    assert names["done"].champion
    assert game.partition("@dataclass")[2] in (DOCS.parent / "tests/support/nim.py").read_text()


def test_every_column_is_documented():
    lines = (DOCS / "results.md").read_text(encoding="utf-8").splitlines()
    for table, columns in TABLES.items():
        (line,) = (line for line in lines if line.startswith(f"| `{table}` |"))
        assert [column for column in columns if f"`{column}`" not in line] == ["run_id"]
