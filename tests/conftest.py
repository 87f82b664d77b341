import json
import logging
import os
import sys
import uuid

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")

os.environ |= {"LANGSMITH_TRACING": "false", "OMP_NUM_THREADS": "1"}  # test processes share the cores
os.environ |= {"AWS_EC2_METADATA_DISABLED": "true", "AWS_ACCESS_KEY_ID": "test", "AWS_SECRET_ACCESS_KEY": "test"}
sys.dont_write_bytecode = False
for name in (
    "PYTHONDONTWRITEBYTECODE",  # or every process that a test starts would compile Prefect and MLflow again
    "PREFECT_API_URL",
    "MLFLOW_TRACKING_URI",
    "AWS_PROFILE",
    "AWS_SESSION_TOKEN",
    *(n for n in os.environ if n.startswith("STACKELBERG_")),
):
    os.environ.pop(name, None)


def pytest_collection_modifyitems(config, items):
    """Each worker starts with one of the longest tests. Run last, they would leave a core idle for minutes."""
    longest = [item for item in items if "improve" in item.name and "smallest_real_model" in item.name]
    share = len(items) // getattr(config, "workerinput", {}).get("workercount", 1)
    items[:] = [item for item in items if item not in longest]
    for turn, item in enumerate(longest):
        items.insert(turn * share + 2, item)


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("STACKELBERG_HOME", str(tmp_path / "home"))
    monkeypatch.setenv("STACKELBERG_SETTINGS", str(tmp_path / "settings.toml"))
    return tmp_path / "home"


@pytest.fixture
def shop():
    from shop import Shop

    with Shop() as server:
        yield server
        server.shutdown()


@pytest.fixture
def waits(monkeypatch):
    """Skips the waits between retries, and collects how long each would have been."""
    from stackelberg_core.models import gateway

    seconds, real = [], gateway._wait
    monkeypatch.setattr(gateway, "_wait", lambda state: seconds.append(real(state)) or 0)
    return seconds


@pytest.fixture
def optimize(shop, tmp_path):
    """Runs the search on the shop's task, with changes to its spec."""
    from stackelberg_core import StackelbergOptimizer

    def run(parts=None, **changes):
        return StackelbergOptimizer.from_file(shop.write_spec(tmp_path, **changes), **(parts or {})).optimize()

    return run


@pytest.fixture
def sql():
    from stackelberg_core.store.home import Home
    from stackelberg_core.store.sql import query

    return lambda text: query(Home.at(), text)[1]


@pytest.fixture
def cli(monkeypatch, capsys, tmp_path):
    """Runs a command in this process, through the real entry point."""
    from stackelberg_app.cli import main

    monkeypatch.chdir(tmp_path)

    def run(*arguments, status=0):
        monkeypatch.setattr(sys, "argv", ["stackelberg", *map(str, arguments)])
        with pytest.raises(SystemExit) as ended:
            main()
        out, err = capsys.readouterr()
        assert ended.value.code == status, err
        return err if status == 2 else json.loads(out) if "--json" in arguments else out

    return run


@pytest.fixture
def redis(tmp_path, monkeypatch):
    from servers import Redis

    server = Redis(tmp_path)
    monkeypatch.setenv("STACKELBERG_REDIS_URL", server.url)
    yield server
    server.stop()


@pytest.fixture(scope="session")
def s3_endpoint():
    from moto.server import ThreadedMotoServer

    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    os.environ["AWS_ENDPOINT_URL"] = f"http://127.0.0.1:{server.get_host_and_port()[1]}"
    yield
    server.stop()


@pytest.fixture
def bucket(s3_endpoint, tmp_path, monkeypatch):
    """A new bucket's address. It holds the home, and this machine's part of that goes to a temporary folder."""
    import boto3

    name = f"bucket-{uuid.uuid4().hex}"
    boto3.client("s3", region_name="us-east-1").create_bucket(Bucket=name)
    monkeypatch.setenv("STACKELBERG_HOME", f"s3://{name}/home")
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    return f"s3://{name}"
