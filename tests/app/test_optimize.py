"""The whole pipeline in real processes: the CLI, Prefect, MLflow and a real model."""

import csv
import json
import signal
import sqlite3
import subprocess
import sys
import threading
from contextlib import closing
from itertools import count
from pathlib import Path

import mlflow
import psutil
import pytest
import yaml
from servers import COMMAND, call
from shop import HARD, answer, rule

from stackelberg_core import StackelbergOptimizer

DEMO = Path(__file__).parents[2] / "data"


async def test_the_flow_equals_the_library_and_leaves_whole_records(shop, tmp_path, home, sql):
    spec = shop.write_spec(tmp_path)
    done = call(tmp_path, COMMAND, "optimize", "spec.yaml", "--json")
    found, calls = json.loads(done.stdout), len(shop.requests)
    assert all(line.startswith("[") for line in done.stderr.splitlines()), done.stderr
    assert (found["verdict"], found["champion"], found["spent"]["calls"]) == ("improved", True, calls)
    assert rule(HARD[0]) in Path(found["report"]).read_text()
    assert {path.name for path in tmp_path.iterdir()} == {"home", "rows.jsonl", "spec.yaml"}
    assert sql("SELECT run_id, verdict, best_score FROM runs") == [(found["run_id"], "improved", 1)]

    with closing(sqlite3.connect(home / "prefect/prefect.db")) as prefect:
        assert prefect.execute("SELECT state_type FROM flow_run").fetchall() == [("COMPLETED",)]
        stages = {name.rpartition("-")[0] for (name,) in prefect.execute("SELECT name FROM task_run")}
        assert stages >= {"ingest", "validate", "generate_population", "evaluate", "solve", "checkpoint", "verify"}
    client = mlflow.MlflowClient(*[f"sqlite:///{home}/mlflow/mlflow.db"] * 2)
    logged = client.get_run(client.get_model_version_by_alias("shop", "champion").run_id)
    assert (logged.data.params["budget.calls"], logged.data.metrics["best_score"]) == ("500", 1)
    assert len(client.get_metric_history(logged.info.run_id, "estimate")) == len(found["rounds"])
    assert rule(HARD[0]) in next(home.rglob("prompts/best/shelve.txt")).read_text()
    assert not list(home.rglob("*.pkl"))

    again = call(tmp_path, COMMAND, "optimize", "spec.yaml").stdout
    assert "Next: stackelberg run models:/shop@champion" in again
    assert "already finished" in again
    assert len(shop.requests) == calls

    script = (
        f"import mlflow, pandas; mlflow.set_tracking_uri({client.tracking_uri!r});"
        "model = mlflow.pyfunc.load_model('models:/shop@champion');"
        "print(model.predict(pandas.DataFrame({'input': ['seedlings']})), model.predict([{'input': 'toys'}]),"
        "model.predict({'input': ['books']}), model.predict('batteries'))"
    )
    predicted = call(tmp_path, sys.executable, "-c", script).stdout
    assert predicted == "['shelf-seedlings'] ['shelf-toys'] ['shelf-books'] ['shelf-batteries']\n"

    assert "Same rows  no drift" in call(tmp_path, COMMAND, "monitor", "spec.yaml").stdout
    assert next(home.rglob("mlflow/**/report.html")).read_text() == Path(found["report"]).read_text()

    direct = (await StackelbergOptimizer.from_file(spec, home=tmp_path / "other").optimize()).summary()
    for name in ("run_id", "verdict", "best", "gain", "rounds", "changes"):
        assert direct[name] == found[name]


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL], ids=["Ctrl-C", "kill"])
def test_a_stopped_run_leaves_no_server_and_resumes(shop, tmp_path, home, how):
    shop.write_spec(tmp_path, models={name: shop.model(name, concurrency=4) for name in ("task", "reflection")})
    midway, stopped, calls = threading.Event(), threading.Event(), count()

    def stalling(body):
        if next(calls) >= 120:
            midway.set()
            stopped.wait(120)
        return answer(body)

    shop.models["task"] = stalling
    with subprocess.Popen([COMMAND, "optimize", "spec.yaml"], cwd=tmp_path, stderr=subprocess.PIPE, text=True) as first:
        assert midway.wait(300)
        children = psutil.Process(first.pid).children()
        first.send_signal(how)
        assert "Traceback" not in first.communicate(timeout=60)[1]
    stopped.set()
    assert children
    assert all(child.status() == psutil.STATUS_ZOMBIE for child in psutil.wait_procs(children, timeout=15)[1])
    found = json.loads(call(tmp_path, COMMAND, "optimize", "spec.yaml", "--json").stdout)
    assert found["verdict"] == "improved"
    assert len(shop.requests) - len({json.dumps(body) for body in shop.requests}) <= 4
    with closing(sqlite3.connect(home / "prefect/prefect.db")) as prefect:
        assert "RUNNING" not in str(prefect.execute("SELECT state_type FROM flow_run").fetchall())
    assert len(shop.requests) <= found["spent"]["calls"] <= 500


def test_a_stage_is_retried_and_then_cached(shop, tmp_path):
    script = """
import asyncio
from stackelberg_app.prefect_server import prefect_server
from stackelberg_core.errors import UserError
from stackelberg_core.search.intake import fetch_files
from stackelberg_core.search.run import Run
from stackelberg_core.search.spec import load_spec
from stackelberg_core.store.home import Home

spec, tries = load_spec("spec.yaml"), []

def flaky(run: Run, number: int) -> tuple[int, ...]:
    tries.append(number)
    if number < 0:
        raise UserError
    if len(tries) == 1:
        raise OSError
    return (number,)

with prefect_server(Home.at(), lambda: None):
    from prefect import flow
    from stackelberg_tasks.stage import stage

    @flow
    async def twice():
        async with Run(spec, fetch_files(spec), Home.at()).opened() as run:
            print([await stage(flaky)(run, number) for number in (1, 1, 2)])
            try:
                await stage(flaky)(run, -1)
            except UserError:
                print(tries)

    asyncio.run(twice())
"""
    shop.write_spec(tmp_path)
    assert call(tmp_path, sys.executable, "-c", script).stdout == "[(1,), (1,), (2,)]\n[1, 1, 2, -1]\n"


async def test_the_demo_improves_on_the_smallest_real_model(tmp_path):
    with (DEMO / "helpdesk.csv").open() as file:
        (tmp_path / "rows.json").write_text(json.dumps(list(csv.DictReader(file))[:200]))
    spec = yaml.safe_load((DEMO / "helpdesk.yaml").read_text())
    spec |= {"data": "rows.json", "budget": {"calls": 700}, "search": {"demos": 4}}
    spec["models"]["task"]["id"] = "hf:HuggingFaceTB/SmolLM2-135M-Instruct"
    (tmp_path / "spec.yaml").write_text(yaml.safe_dump(spec, sort_keys=False))
    result = await StackelbergOptimizer.from_file(tmp_path / "spec.yaml").optimize()
    assert result.verdict == "improved"
    assert result.spent.usd == pytest.approx(0)
    assert result.best("The kitchen tap is dripping.") in spec["modules"]["team"]["choices"]
