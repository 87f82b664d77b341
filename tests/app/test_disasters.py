"""Whatever goes wrong, the run ends with the program of an undisturbed one, and repeats only calls in flight."""

import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from itertools import count

import psutil
import pytest
from servers import COMMAND, call
from shop import answer

from stackelberg_core import StackelbergOptimizer

IN_FLIGHT = 2
SEARCH = "import asyncio, stackelberg_core as s; asyncio.run(s.StackelbergOptimizer.from_file('spec.yaml').optimize())"


@pytest.fixture
async def check(shop, tmp_path, monkeypatch):
    """Compares a result with an undisturbed run's. Calls to `at` say what happens during which request."""
    spec = shop.write_spec(tmp_path, models={n: shop.model(n, concurrency=IN_FLIGHT) for n in ("task", "reflection")})
    with monkeypatch.context() as alone:
        alone.delenv("STACKELBERG_REDIS_URL", raising=False)
        expected = await StackelbergOptimizer.from_file(spec, home=tmp_path / "undisturbed").optimize()
    shop.requests.clear()
    events, calls = {}, count()
    shop.models["task"] = lambda body: (events.get(next(calls), lambda: None)(), answer(body))[1]

    async def compare(repeats):
        result = await StackelbergOptimizer.from_file(spec).optimize()
        assert (result.best, result.rounds) == (expected.best, expected.rounds)
        assert len(shop.requests) - len(set(map(json.dumps, shop.requests))) <= repeats
        assert len(shop.requests) <= result.spent.calls <= 500

    compare.at = events.__setitem__
    return compare


async def test_kill_9_with_no_cache_to_fall_back_on(check, tmp_path, home, sql):
    for number in (20, 140, 260):
        process = subprocess.Popen([sys.executable, "-c", SEARCH], cwd=tmp_path)
        check.at(number, process.kill)
        assert process.wait(300) < 0
        for file in (home / "cache/v1").glob("cache.db*"):
            file.unlink()
    await check(repeats=3 * IN_FLIGHT)
    assert 3 <= sql("SELECT count(*) FROM audit WHERE status = 'interrupted'")[0][0] <= 3 * IN_FLIGHT


async def test_a_full_disk(check, tmp_path):
    # Past this size every write fails, after writing what still fits.
    limit = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (60_000, 60_000));"
    done = subprocess.run([sys.executable, "-B", "-c", limit + SEARCH], cwd=tmp_path, capture_output=True, check=False)
    assert b"File too large" in done.stderr
    await check(repeats=IN_FLIGHT)


async def test_a_redis_outage(redis, check):
    check.at(50, redis.stop)
    await check(repeats=0)


async def test_a_killed_dask_worker_and_cut_files(check, tmp_path, home, sql):
    def kill_a_worker():
        spawned = (child for child in psutil.Process(process.pid).children() if "spawn_main" in str(child.cmdline()))
        next(spawned).kill()

    family = []
    check.at(40, kill_a_worker)
    check.at(250, lambda: (family.extend(psutil.Process(process.pid).children(recursive=True)), process.kill()))
    process = subprocess.Popen([COMMAND, "optimize", "spec.yaml", "--workers", "2"], cwd=tmp_path)
    assert process.wait(600) < 0
    assert all(child.status() == psutil.STATUS_ZOMBIE for child in psutil.wait_procs(family, timeout=20)[1])
    for file in (*home.glob("runs/*/checkpoints/*"), *home.glob("runs/*/tasks/*")):
        file.write_bytes(file.read_bytes()[:40])
    logs = subprocess.run(
        [COMMAND, "optimize", "spec.yaml"],
        cwd=tmp_path,
        env=os.environ | {"STACKELBERG_LOG_FORMAT": "json"},
        capture_output=True,
        check=True,
    ).stderr
    assert any(line["message"] == "the verdict is improved" for line in map(json.loads, logs.splitlines()))
    await check(repeats=4 * IN_FLIGHT)
    assert sql("SELECT count(*) > 0 FROM audit WHERE error LIKE '%was lost%'") == [(True,)]


def test_five_commands_at_once_on_a_new_home(shop, tmp_path, sql):
    specs = [shop.write_spec(tmp_path / str(n), seed=n % 4, budget={"calls": 300}) for n in range(5)]
    with ThreadPoolExecutor(5) as threads:
        outputs = threads.map(lambda spec: call(tmp_path, COMMAND, "optimize", spec, "--json").stdout, specs)
        found = list(map(json.loads, outputs))
    assert {(result["run_id"], result["spent"]["calls"]) for result in found} == set(
        sql("SELECT run_id, sum(audit.calls) FROM runs JOIN audit USING (run_id) GROUP BY ALL")
    )
    assert len({result["model"] for result in found}) == 4
    assert sql("SELECT sum(calls) FROM runs") == [(len(shop.requests),)]
