import json
import os
import re
import subprocess
import sys
import tomllib
from pathlib import Path

import kubernetes_validate
import pytest
import yaml
from prometheus_client import generate_latest
from servers import answers, eventually, free_port
from typer.main import get_command

from stackelberg_app import tethered
from stackelberg_app.cli import app
from stackelberg_app.server.meters import Meters
from stackelberg_core import SystemCandidate, UserError, load_program
from stackelberg_core.program.files import program_files
from stackelberg_core.program.trace import Trace
from stackelberg_core.store.gauges import COUNTERS, GAUGES, write_metrics
from stackelberg_core.store.home import Home
from stackelberg_core.store.registry import Entry, Registry

ROOT = Path(__file__).parents[2]
FOLDER = ROOT / "deployments"
COMPOSE = FOLDER / "compose" / "compose.yaml"
MANIFESTS = [m for file in sorted(FOLDER.glob("kubernetes/*.yaml")) for m in yaml.safe_load_all(file.read_text())]
OBJECTS = [manifest for manifest in MANIFESTS if manifest["kind"] != "Kustomization"]


@pytest.mark.parametrize("manifest", OBJECTS, ids=lambda m: f"{m['kind']} {m['metadata']['name']}")
def test_manifests_fit_the_kubernetes_schemas(manifest):
    assert kubernetes_validate.validate(manifest, "1.33", strict=True)


def test_compose_fits_its_schema_and_publishes_only_on_loopback():
    subprocess.run(
        [sys.executable, "-m", "check_jsonschema", "--builtin-schema", "vendor.compose-spec", COMPOSE], check=True
    )
    services = yaml.safe_load(COMPOSE.read_text())["services"].values()
    assert all(port.startswith("127.0.0.1:") for service in services for port in service.get("ports", ()))
    mounted = [volume.partition(":")[0] for service in services for volume in service.get("volumes", ())]
    assert all((COMPOSE.parent / path).exists() for path in mounted if path.startswith("."))


def test_composes_mlflow_keeps_programs_for_those_with_its_password(tmp_path, monkeypatch):
    port, command = free_port(), yaml.safe_load(COMPOSE.read_text())["services"]["mlflow"]["command"]
    _, *arguments = (word.replace("/state", str(tmp_path)).replace("0.0.0.0", "127.0.0.1") for word in command)
    settings = {"TRACKING_USERNAME": "user", "TRACKING_PASSWORD": "right", "SERVER_ENABLE_JOB_EXECUTION": "false"}
    for name, value in settings.items():
        monkeypatch.setenv(f"MLFLOW_{name}", value)
    with tethered.start("mlflow", [*arguments, f"--port={port}"], tmp_path / "log", dict(os.environ)):
        eventually(lambda: answers(port))
        monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://127.0.0.1:{port}")
        files = program_files(SystemCandidate(modules={"m": {"instruction": "Kept."}}))
        assert Registry(Home.at()).register(Entry("run", "p", files, {}, [], {}, "improved", 1, "")) == (1, True)
        assert load_program("models:/p@champion", tmp_path / "elsewhere").modules["m"].instruction == "Kept."
        monkeypatch.setenv("MLFLOW_TRACKING_PASSWORD", "wrong")
        with pytest.raises(UserError, match="401"):
            load_program("models:/p@champion")


def test_the_image_holds_every_package_and_the_servers_commands_parse():
    dockerfile, project = (FOLDER / "Dockerfile").read_text(), tomllib.loads((ROOT / "pyproject.toml").read_text())
    copied = {
        name for names in re.findall(r"^COPY (?!--)(.*) \S+$", dockerfile, re.MULTILINE) for name in names.split()
    }
    assert copied == set(re.findall(r"^!(.*)", (FOLDER / "Dockerfile.dockerignore").read_text(), re.MULTILINE))
    assert copied > set(project["tool"]["setuptools"]["package-dir"].values())
    assert set(re.findall(r"--extra (\w+)", dockerfile)) < set(project["project"]["optional-dependencies"])
    (pod,) = (
        m["spec"]["template"]["spec"]
        for m in OBJECTS
        if (m["kind"], m["metadata"]["name"]) == ("Deployment", "stackelberg-server")
    )
    in_compose = yaml.safe_load(COMPOSE.read_text())["services"]["server"]["command"]
    for _, name, *arguments in (json.loads(dockerfile.partition("CMD ")[2]), pod["containers"][0]["args"], in_compose):
        assert get_command(app).commands[name].make_context(name, arguments).params["host"] == "0.0.0.0"


def test_the_dashboard_and_the_alerts_use_only_metrics_that_the_server_shows(tmp_path):
    write_metrics(tmp_path, "shop", dict.fromkeys(COUNTERS | GAUGES, 1))
    meters = Meters(None, 1, tmp_path)
    meters.count_request("/inference", 200, 0.1)
    meters.count_trace("shop", Trace())
    shown = set(re.findall(r"^\w+", generate_latest(meters.registry).decode(), re.MULTILINE))
    asked = (FOLDER / "compose/grafana/dashboard.json").read_text() + (FOLDER / "alerts.yml").read_text()
    assert len(used := set(re.findall(r"(?:stackelberg|process)_\w+", asked))) > 10
    assert used < shown
