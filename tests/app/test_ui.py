"""A real Prefect server and worker, with the home on S3 and Redis as the cache."""

import shutil
import signal
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import httpx
import psutil
import pytest
from playwright.sync_api import sync_playwright
from prometheus_client.parser import text_string_to_metric_families
from redis import Redis
from servers import COMMAND, call, eventually, free_port
from shop import answer

from stackelberg_core.store.home import Home

KEY = "sk-that-must-stay-secret"
HOLD_A_GPU = """
import asyncio, time
from stackelberg_tasks.hardware import holding

async def hold(spans):
    async with holding(["cuda:7"]):
        started = time.monotonic()
        await asyncio.sleep(0.5)
        spans.append((started, time.monotonic()))

async def main(spans):
    await asyncio.gather(hold(spans), hold(spans))
    assert spans[0][1] <= spans[1][0]

asyncio.run(main([]))
"""


@pytest.fixture
def ui(bucket, redis, shop, tmp_path, monkeypatch):
    monkeypatch.setenv("SHOP_KEY", KEY)
    monkeypatch.setenv("PREFECT_WORKER_QUERY_SECONDS", "1")
    models = {name: shop.model(name, api_key_env="SHOP_KEY") for name in ("task", "reflection")}
    shop.write_spec(tmp_path, models=models, budget={"calls": 300}, schedule={"optimize": "* * * * *"})
    ports = {"--port": free_port(), "--mlflow-port": free_port(), "--metrics-port": free_port()}
    options = [str(part) for pair in ports.items() for part in pair]
    with subprocess.Popen(
        [COMMAND, "ui", "spec.yaml", *options], cwd=tmp_path, stdout=subprocess.PIPE, text=True
    ) as process:
        try:
            assert any("Ctrl-C" in line for line in process.stdout)
            lines = next(tmp_path.rglob("ui.env")).read_text().splitlines()
            settings = dict(line.removeprefix("export ").split("=", 1) for line in lines)
            api = httpx.Client(
                base_url=settings["PREFECT_API_URL"],
                auth=tuple(settings["PREFECT_API_AUTH_STRING"].split(":")),
                timeout=60,
            )
            prefect, mlflow, metrics = (f"http://127.0.0.1:{port}" for port in ports.values())
            yield SimpleNamespace(
                process=process, settings=settings, api=api, prefect=prefect, mlflow=mlflow, metrics=metrics
            )
        finally:
            process.kill()


def finished(ui, deployment_id):
    def latest():
        query = {"deployments": {"id": {"any_": [deployment_id]}}, "sort": "EXPECTED_START_TIME_ASC"}
        runs = ui.api.post("/flow_runs/filter", json=query).json()
        return next((run for run in runs if run["state_type"] in ("COMPLETED", "FAILED", "CRASHED")), None)

    run = eventually(latest, 400)
    assert run["state_type"] == "COMPLETED", run["state"]["message"]
    return run


def start_from_the_form(ui, deployment_id, spec):
    with sync_playwright() as playwright:
        flags = ["--disable-background-networking", "--disable-component-update"]
        page = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=flags).new_page()
        page.route(
            "**/*", lambda route: route.continue_() if route.request.url.startswith(ui.prefect) else route.abort()
        )
        page.set_default_timeout(90_000)
        page.goto(ui.prefect)
        page.locator("input[type=password]").fill(ui.settings["PREFECT_API_AUTH_STRING"])
        page.keyboard.press("Enter")
        page.wait_for_url("**/dashboard*")
        page.goto(f"{page.url.partition('/dashboard')[0]}/deployments/deployment/{deployment_id}/run")
        page.get_by_role("textbox", name="spec").fill(str(spec))
        page.get_by_role("button", name="Submit").click()
        page.wait_for_url(lambda url: not url.endswith("/run"))


def test_left_alone(ui, shop, redis, tmp_path, sql, monkeypatch):
    deployments = {name: ui.api.get(f"/deployments/name/{name}").json() for name in ("optimize/shop", "monitor/any")}
    assert httpx.post(f"{ui.prefect}/api/deployments/filter").status_code == 401
    assert finished(ui, deployments["optimize/shop"]["id"])["auto_scheduled"]
    ui.api.post(f"/deployments/{deployments['optimize/shop']['id']}/pause_deployment").raise_for_status()
    assert sql("SELECT verdict FROM runs ORDER BY finished_at LIMIT 1") == [("improved",)]
    assert Redis.from_url(redis.url).dbsize() > 100
    artifacts = {
        artifact["type"]: artifact["data"]
        for artifact in ui.api.post("/artifacts/filter", json={"sort": "CREATED_DESC"}).json()
    }
    assert (artifacts["progress"], "improved" in artifacts["markdown"]) == (100, True)
    champion = f"{ui.mlflow}/api/2.0/mlflow/registered-models/alias?name=shop&alias=champion"
    assert [httpx.get(champion, auth=auth).status_code for auth in (None, ("stackelberg", "guess"))] == [401, 401]
    assert ui.api.get(champion).json()["model_version"]["version"] == "1"
    metrics = {family.name for family in text_string_to_metric_families(httpx.get(f"{ui.metrics}/metrics").text)}
    assert metrics >= {
        f"stackelberg_{name}"
        for name in ("score", "diversity", "calls", "cache_hits", "errors", "cost_usd", "memory_bytes")
    }

    shop.models["task"] = lambda body: "no idea" if "parcel" in str(body) else answer(body)
    start_from_the_form(ui, deployments["monitor/any"]["id"], tmp_path / "spec.yaml")
    finished(ui, deployments["monitor/any"]["id"])
    assert sql("SELECT kind, drift FROM checks") == [("model", True)]
    assert sql("SELECT challenged, baseline_score FROM runs ORDER BY finished_at DESC LIMIT 1") == [(1, 0)]

    for name, value in (ui.settings | {"PREFECT_HOME": str(tmp_path / "client")}).items():
        monkeypatch.setenv(name, value)
    call(tmp_path, sys.executable, "-c", HOLD_A_GPU)
    prefect = sys.executable, "-m", "prefect", "--no-prompt"
    call(
        tmp_path,
        *prefect,
        "deployment",
        "run",
        "optimize/any-gpu",
        "-p",
        f"spec={tmp_path / 'spec.yaml'}",
        "-p",
        'budget={"calls": 60}',
    )
    assert finished(ui, ui.api.get("/deployments/name/optimize/any-gpu").json()["id"])["work_queue_name"] == "gpu"
    assert "optimize/shop" in call(tmp_path, COMMAND, "deploy", "spec.yaml").stdout
    shutil.copy(Path(__file__).parents[2] / "prefect.yaml", tmp_path)
    call(tmp_path, *prefect, "deploy", "--all")
    assert ui.api.get("/deployments/name/optimize/nightly").json()["schedules"]

    family = psutil.Process(ui.process.pid).children(recursive=True)
    ui.process.send_signal(signal.SIGINT)
    ui.process.wait(120)
    assert all(child.status() == psutil.STATUS_ZOMBIE for child in psutil.wait_procs(family, timeout=5)[1])
    home = Home.at()
    stored = [
        *(file.read_bytes() for file in tmp_path.rglob("*") if file.is_file()),
        *home.root.fs.cat(home.root.fs.find(home.root.path)).values(),
    ]
    assert f"Bearer {KEY}" in shop.keys
    assert not any(KEY.encode() in content for content in stored)
