"""Each server is a real `stackelberg serve` process."""

import os
import signal
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from types import SimpleNamespace

import httpx
import pytest
import schemathesis
from hypothesis import HealthCheck, given, settings
from servers import COMMAND, eventually
from shop import Shop, rule

from stackelberg_core.program.files import program_files
from stackelberg_core.search.spec import load_spec
from stackelberg_core.selfplay.agent import Agent
from stackelberg_core.selfplay.config import AgentConfig, layout_of
from stackelberg_core.selfplay.networks import Network
from stackelberg_core.store.home import Home
from stackelberg_core.store.registry import Entry, Registry
from stackelberg_core.store.sql import query

TOKEN, ORIGIN = "a token for the tests", "https://app.example"


@contextmanager
def serving(folder, *arguments, token=None):
    environment = os.environ | {"STACKELBERG_HOME": str(folder / "home"), "STACKELBERG_SERVER_TOKEN": token or ""}
    command = [COMMAND, "serve", "--port", "0", "--poll-seconds", "0.2", *arguments]
    with (
        (folder / "log").open("w") as log,
        subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, stderr=log, text=True) as process,
    ):
        try:
            line = process.stdout.readline()
            assert line, (folder / "log").read_text()
            headers = {"Authorization": f"Bearer {token}"} if token else {}
            with httpx.Client(base_url=line.split()[1], headers=headers, timeout=120, trust_env=False) as client:
                yield client, process
        finally:
            process.terminate()


def promote(shop, folder, instruction):
    program = load_spec(shop.write_spec(folder / "versions", modules={"shelve": {"instruction": instruction}})).program
    entry = Entry(f"run-{len(instruction)}", "shop", program_files(program), {}, [], {}, "improved", 1, instruction)
    return Registry(Home.at(folder / "home")).register(entry)


def save_agent(folder, **settings):
    config = AgentConfig.model_validate(settings)
    folder.mkdir()
    for name, content in (
        Agent(config, Network(layout_of(config.subject()), config.network).state_dict()).files().items()
    ):
        (folder / name).write_bytes(content)
    return folder


def test_a_champion_is_served_replaced_under_load_and_drained(shop, tmp_path, sql):
    promote(shop, tmp_path, "Name the shelf.")
    usual, gate, answers = shop.models["task"], threading.Event(), []
    shop.models["task"] = lambda body: (gate.wait(60) if "slowly" in str(body) else True) and usual(body)
    with (
        serving(tmp_path, "--max-queue", "6", "--slow-seconds", "1") as (client, process),
        ThreadPoolExecutor(6) as threads,
    ):

        def ask(text="a parcel of batteries"):
            return client.post("/inference", json={"input": text})

        def keep_asking(_):
            while not answers or answers[-1].json().get("version") != 2:
                answers.append(ask())
                time.sleep(0.02)

        load = threads.map(keep_asking, range(4))
        promote(shop, tmp_path, f"Name the shelf. {rule('batteries')}")
        list(load)
        assert {(a.status_code, a.json()["version"], a.json()["output"]) for a in answers} == {
            (200, 1, "no idea"),
            (200, 2, "shelf-batteries"),
        }
        assert client.get("/stats").json()["models"] == {
            "shop": {"version": 2, "calls": len(answers), "calls_saved": 0, "saving": 0}
        }
        assert client.get("/stats", headers={"Host": "elsewhere.example"}).status_code == 400
        assert "access-control-allow-origin" not in client.get("/stats", headers={"Origin": ORIGIN}).headers
        assert (
            client.post("/inference", content='{"input": "x"}', headers={"Content-Type": "text/plain"}).status_code
            == 422
        )

        shop.models["task"], waiting = lambda _: (401, {"message": "secret detail"}), shop.models["task"]
        assert (ask().status_code, "secret" in ask().text) == (502, False)
        shop.models["task"] = waiting
        eventually(lambda: ask().is_success)

        slow = [threads.submit(ask, f"toys, slowly {number}") for number in range(6)]
        eventually(lambda: client.get("/ready").status_code == 503)
        assert ((refused := ask()).status_code, "limit of 6" in refused.text) == (429, True)
        process.send_signal(signal.SIGTERM)
        time.sleep(1.1)
        gate.set()
        assert [answer.result().json()["output"] for answer in slow] == ["shelf-toys"] * 6
        assert process.wait(60) == 0
    assert sql("SELECT count(*) FROM audit WHERE status = 'answered'") == [(shop.billed["calls"],)]
    assert "A request to /inference took" in (tmp_path / "log").read_text()


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("server")
    reasoner = {"width": 16, "depth": 1, "steps": 3}
    agents = [
        save_agent(folder / "noughts", name="noughts", game="tic_tac_toe", network=reasoner | {"kind": "hrm"}),
        save_agent(folder / "sudoku", name="sudoku", game="sudoku", network=reasoner | {"kind": "trm", "tolerance": 0}),
    ]
    with Shop() as shop:
        spec = shop.write_spec(folder)
        options = "--spec", spec, "--cors", ORIGIN, "--max-body-kb", "64", "--max-simulations", "300", "--rate", "100"
        with serving(folder, spec, *agents, *options, token=TOKEN) as (client, _):
            yield SimpleNamespace(client=client, home=Home.at(folder / "home"))
        shop.shutdown()


def check_agents(client):
    def ask(route="/inference", **fields):
        return client.post(route, json=fields)

    position = {"model": "noughts", "moves": [0, 3, 1, 4]}
    direct, searched = ask("/policy-value", **position).json(), ask(**position, simulations=200, decompose=True).json()
    assert (searched["action"], searched["value"] > 0.5, direct["policy"][0]) == (2, True, 0)
    assert searched["decomposition"][-1]["policy"] == pytest.approx(direct["policy"], abs=1e-5)
    assert 0 < searched["decomposition"][0]["halt"] < 1
    refined = ask(model="sudoku", grid=[[1, 0, 0, 0]] * 4, steps=5, decompose=True).json()
    assert (len(refined["decomposition"]), len(refined["solution"])) == (5, 4)
    with ThreadPoolExecutor(9) as threads:
        together = list(threads.map(lambda cell: ask(model="noughts", moves=[cell]).json()["policy"], range(9)))
    assert [policy[cell] for cell, policy in enumerate(together)] == [0] * 9
    for fields, status, words in [
        (position | {"simulations": 301}, 422, "limit of 300"),
        (position | {"moves": [0, 0]}, 422, "Move 2 is 0"),
        (position | {"input": "x"}, 422, "is an agent"),
        ({"model": "shop", "input": {"text": "x"}}, 422, "no column 'input'"),
        ({"model": "shop"}, 422, "is a program"),
        ({"model": "shops", "input": "x"}, 404, "Did you mean 'shop'"),
        ({"input": "x"}, 404, "Say which"),
    ]:
        assert ((refused := ask(**fields)).status_code, words in refused.text) == (status, True), refused.text


def check_guards(client):
    for headers in ({"Authorization": ""}, {"Authorization": "Bearer wrong"}, {"Authorization": "Bearer é".encode()}):
        assert {client.get(path, headers=headers).status_code for path in ("/stats", "/metrics", "/optimize/1")} == {
            401
        }
    assert client.get("/health", headers={"Authorization": ""}).json().keys() >= {"device", "memory_bytes"}
    assert client.get("/stats", headers={"Origin": ORIGIN}).headers["access-control-allow-origin"] == ORIGIN
    assert "limit of 64 KiB" in client.post("/inference", json={"input": "x" * 70_000}).text
    as_json = {"Content-Type": "application/json"}
    assert client.post("/inference", content=iter([b" " * 40_000] * 2), headers=as_json).status_code == 413
    for body in (rb'{"model": "shop", "input": "\ud800"}', rb'{"\ud800": NaN}', b"[" * 50_000, b"\xff"):
        assert client.post("/inference", content=body, headers=as_json).status_code in (400, 422), body[:50]
    assert [
        client.post("/optimize", json={"spec": name}).status_code for name in ("spec.yaml", "../spec", "s3://a/b")
    ] == [404, 422, 422]
    assert eventually(lambda: [r for r in [client.get("/optimize/1") for _ in range(300)] if r.status_code == 429])[
        0
    ].headers["retry-after"]
    eventually(lambda: 'stackelberg_server_requests_total{route="other",status="429"}' in client.get("/metrics").text)


def check_openapi(client):
    """No request gets a 5xx, whether it fits the schema or not."""
    schema = schemathesis.openapi.from_dict(client.get("/openapi.json").json())
    statuses = set()
    for operation in (found.ok() for found in schema.get_all_operations()):
        for mode in (
            schemathesis.GenerationMode if operation.method == "post" else [schemathesis.GenerationMode.POSITIVE]
        ):

            @given(operation.as_strategy(generation_mode=mode))
            @settings(max_examples=15, suppress_health_check=list(HealthCheck))
            def call(case):
                for model in ("shop", "noughts", "sudoku") if isinstance(case.body, dict) else [None]:
                    case.body = case.body | {"model": model} if model and "spec" not in case.body else case.body
                    response = case.call(base_url=str(client.base_url), headers={"Authorization": f"Bearer {TOKEN}"})
                    case.validate_response(response, checks=[schemathesis.checks.not_a_server_error])
                    statuses.add(response.status_code)

            call()
    assert {200, 404, 422} <= statuses


def test_agents_guards_and_a_run_on_one_server(server):
    """One test, since each would otherwise wait for a server of its own."""
    client = server.client
    started, again = (client.post("/optimize", json={"spec": "shop"}) for _ in range(2))
    assert (started.status_code, started.json()["id"]) == (202, again.json()["id"])
    check_agents(client)
    check_openapi(client)
    check_guards(client)
    done = eventually(
        lambda: (job := client.get(started.headers["location"]).json()).get("state") in ("completed", "failed") and job
    )
    assert (done["state"], done["result"]["verdict"]) == ("completed", "improved")
    assert query(server.home, "SELECT run_id FROM runs")[1] == [(done["result"]["run_id"],)]


def test_other_machines_are_never_served_without_a_good_token(cli, monkeypatch):
    assert "needs a token" in cli("serve", "--host", "0.0.0.0", status=2)
    monkeypatch.setenv("STACKELBERG_SERVER_TOKEN", "short")
    assert "16 or more" in cli("serve", status=2)
