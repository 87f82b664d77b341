"""Runs the examples in the docs."""

import ast
import re
from pathlib import Path

import pytest
from shop import rows

from stackelberg_core.metrics.scorer import Scorer
from stackelberg_core.search.spec import load_spec
from stackelberg_core.store.schema import TABLES

DOCS = Path(__file__).parents[2] / "docs"


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (DOCS / page).read_text(encoding="utf-8"), re.DOTALL)


@pytest.mark.parametrize("code", blocks("commands.md", "python"), ids=["from a file", "in memory", "own parts"])
async def test_python_examples(code, shop, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shop.write_spec(tmp_path)
    names = {"rows": rows(), "models": {name: shop.model(name) for name in ("task", "reflection")}}
    await eval(compile(code, "example", "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT), names)
    assert names["result"].verdict == "improved"


async def test_spec_and_metric_examples(tmp_path):
    (tmp_path / "spec.yaml").write_text(*blocks("spec.md", "yaml"))
    (tmp_path / "score.py").write_text(*blocks("spec.md", "python"))
    assert load_spec(tmp_path / "spec.yaml").graph.order == ["topic", "team"]
    assert (await Scorer(f"{tmp_path / 'score.py'}:fn", "answer", []).score("a", {"answer": "a b"}, None)).value == 0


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


async def test_sql_examples(optimize, sql):
    await optimize(cost_limit={"tokens": 1000})
    assert all(sql(query) for query in blocks("results.md", "sql"))
    assert all(sql(f"SELECT * FROM {table}") for table in TABLES)


def test_every_column_is_documented():
    lines = (DOCS / "results.md").read_text(encoding="utf-8").splitlines()
    for table, columns in TABLES.items():
        (line,) = (line for line in lines if line.startswith(f"| `{table}` |"))
        assert [column for column in columns if f"`{column}`" not in line] == ["run_id"]
