"""The commands that need no Prefect, through the real entry point."""

import asyncio
import json
from importlib.metadata import version
from pathlib import Path

import openpyxl
import pytest
import yaml
from shop import rows


@pytest.mark.parametrize(
    ("answers", "metric", "has_choices"),
    [
        (["yes", "no", "No"], "exact_match", True),
        ([str(n * 3) for n in range(60)], "numeric", False),
        ([f"name {n}" for n in range(60)], "token_f1", False),
        ([f"{n} " + "word " * 20 for n in range(60)], "rouge_l", False),
        ([json.dumps({"size": n}) for n in range(60)], "json_fields", False),
    ],
)
def test_init_writes_a_spec_that_validates(cli, tmp_path, answers, metric, has_choices):
    data = [{"id": n, "Question?": f"q{n}", "Label": answers[n % len(answers)]} for n in range(60)]
    (tmp_path / "my rows.json").write_text(json.dumps(data))
    assert cli("init", "my rows.json", "-o", "specs/a.yaml", "--json")["inputs"] == ["Question?"]
    spec = yaml.safe_load((tmp_path / "specs/a.yaml").read_text())
    assert (spec["metric"], "choices" in spec["modules"]["respond"]) == (metric, has_choices)
    assert cli("validate", "specs/a.yaml", "--json")["rows"] == 60
    assert "--force" in cli("init", "my rows.json", "-o", "specs/a.yaml", status=2)


def test_init_leaves_out_a_column_that_gives_the_answer_away(cli):
    found = cli("init", Path(__file__).parents[2] / "data/helpdesk.csv", "--json")
    assert (found["inputs"], found["target"]) == (["message"], "team")


def test_init_passes_over_a_sheet_of_notes_and_row_numbers(cli, tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Ask before changing a label."])
    sheet = book.create_sheet("Rows")
    for line in (["Item no.", "Item (€)", "label"], *([n, *row.values()] for n, row in enumerate(rows()))):
        sheet.append(line)
    book.save(tmp_path / "rows.xlsx")
    assert cli("init", "rows.xlsx", "--json")["inputs"] == ["Item (€)"]


def test_help_is_whole_and_the_version_is_the_packages(cli):
    assert "..." not in cli("--help").partition("Commands:")[2]
    assert cli("--version") == f"{version('stackelberg-core')}\n"


def test_validate_estimates_and_calls_no_model(cli, shop, tmp_path):
    found = cli("validate", shop.write_spec(tmp_path), "--rows", "--json")
    assert (found["data"], found["estimate"]["calls"], found["estimate"]["usd"]) == (rows(), 500, pytest.approx(0.5))
    assert found["search_rows"] + found["held_out_rows"] == found["rows"] == 240
    assert "can show a gain of about 0.2" in cli("validate", "spec.yaml")
    assert not shop.requests


@pytest.mark.parametrize("command", ["validate", "optimize"])
def test_a_mistake_exits_2_with_one_message(cli, shop, tmp_path, command):
    spec = shop.write_spec(tmp_path, data_rows=[*rows(), {"input": "x", "answer": ""}])
    assert (
        cli(command, spec, status=2)
        == f"Error: {tmp_path / 'rows.jsonl'}, row 241: 'answer' is empty. Fill it in or delete the row.\n"
    )
    assert "no file" in cli(command, "missing.yaml", status=2)


def test_evaluate(cli, shop, tmp_path):
    spec = shop.write_spec(tmp_path)
    for flag, calls in (("--cache", 240), ("--cache", 240), ("--no-cache", 480)):
        found = cli("evaluate", spec, "--data", "rows.jsonl", flag, "--json")
        assert (found["score"], found["rows"], len(shop.requests)) == (0.5, 240, calls)


async def test_a_saved_program_finds_its_verdicts_answers_in_the_cache(cli, shop, optimize):
    result, paid = await optimize(), len(shop.requests)
    found = await asyncio.to_thread(cli, "evaluate", result.program, "--spec", "spec.yaml", "--json")
    assert (found["score"], len(shop.requests) - paid) == (1, found["rows"] - result.held_out_rows)


def test_run(cli, shop, tmp_path, waits):
    spec = shop.write_spec(tmp_path, modules={"m": {"instruction": "Shelve.", "template": "{size} {kind}"}})
    assert cli("run", spec, "--input", "size=a=b", "--input", "KIND=toys") == "shelf-toys\n"
    assert "Name each input" in cli("run", spec, "toys", status=2)
    (tmp_path / "new.csv").write_text("size;kind\n1;books\n2;broken\n3;shoes\n")
    usual = shop.models["task"]
    shop.models["task"] = lambda body: (500, {}) if "broken" in str(body) else usual(body)
    assert cli("run", spec, "--data", "new.csv", "--json", status=1)["outputs"] == ["shelf-books", None, "shelf-shoes"]


def test_text_cannot_steer_the_terminal(cli, shop, tmp_path):
    shop.models["task"] = lambda _: "\x1b[2J[bold]hi"
    assert cli("run", shop.write_spec(tmp_path), "x") == "\\x1b[2J[bold]hi\n"
    assert "[/red] \\x1b" in cli("sql", "SELECT '[/red] ' || chr(27)")


def test_sql_prints_the_start_of_a_result_without_fetching_the_rest(cli):
    printed = cli("sql", "FROM range(1_000_000_000_000)").splitlines()
    assert (printed[-2].strip(), "first 200 rows" in printed[-1]) == ("199", True)


def test_sql_json_is_valid_for_any_type(cli):
    found = cli("sql", "SELECT 1.5 AS a, 'nan'::DOUBLE AS a, [1] AS b, now() AS c, count(*) AS n FROM runs", "--json")
    assert list(found["rows"][0].values())[:3] == [1.5, None, [1]]
