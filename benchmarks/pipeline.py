"""The pipeline's own speed: CPU time a call, reading and checking rows, and Dask workers.

python benchmarks/pipeline.py --data SIMULATOR [--only rows calls workers]
"""

import argparse
import asyncio
import csv
import json
import random
import resource
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch

import polars as pl
from ablation import Simulated

from stackelberg_core import StackelbergOptimizer
from stackelberg_core.datasets.checking import Needs, check_table
from stackelberg_core.search.intake import fetch_files
from stackelberg_core.search.preparation import ingest, validate
from stackelberg_core.search.run import Run
from stackelberg_core.search.spec import load_spec
from stackelberg_core.store.home import Home


def calls(folder, _):
    """A whole search with its journal, cache and tables. The simulated model's own time is taken off."""
    from server import Server
    from world import FAMILIES, World

    world, inside = World(FAMILIES["chain"], 9000), [0.0]

    class Timed(Simulated):
        async def complete(self, request):
            started = time.thread_time()
            reply = await super().complete(request)
            inside[0] += time.thread_time() - started
            return reply

    async def open_model(_, config):
        return Timed(world, "reflection" in config.id)

    async def score(spec, rows):
        async with Run(spec, {}, Home.at(folder / "plain")).opened() as run:
            await run.parts.evaluator.evaluate(spec.program, rows)

    for budget in (300, 2000, 6000, 20_000):  # the first only warms up the imports
        spec = Server.write_spec(SimpleNamespace(world=world, server_port=1), folder, budget, rows=1000)
        inside[0], started = 0.0, time.process_time()
        with patch("stackelberg_core.models.route.ThisProcess.open", open_model):
            made = asyncio.run(StackelbergOptimizer.from_file(spec, home=folder / str(budget)).optimize()).spent.calls
        if budget > 300:
            print(f"{made:,} calls: {1000 * (time.process_time() - started - inside[0]) / made:.2f} ms of CPU each")
    inside[0], started = 0.0, time.process_time()
    with patch("stackelberg_core.models.route.ThisProcess.open", open_model):
        asyncio.run(score(load_spec(spec), [world.row(case) for case in range(5000)]))
    print(f"rollouts alone, 15,000 calls: {(time.process_time() - started - inside[0]) / 15:.2f} ms of CPU each")


def write_rows(path, count):
    rng = random.Random(0)
    words = ["".join(rng.choices("etaoinshrdlu", k=rng.randint(2, 9))) for _ in range(5000)] + ["café", "so,"] * 20
    rows = ((" ".join(rng.choices(words, k=10)).capitalize(), f"label {n % 20}") for n in range(count))
    with path.open("w", newline="", encoding="utf-8") as file:
        if path.suffix == ".csv":
            csv.writer(file).writerows([("input", "answer"), *rows])
        else:
            file.writelines(json.dumps({"input": text, "answer": label}) + "\n" for text, label in rows)


def time_reading(spec_path):
    async def read(spec):
        async with Run(spec, fetch_files(spec), Home.at(tempfile.mkdtemp(dir=spec_path.parent))).opened() as run:
            ingest(run)
            await validate(run)

    check_table(
        pl.DataFrame({"input": ["a"], "answer": ["b"]}), Needs(["input"], "answer"), ""
    )  # pandera's late imports
    started = time.perf_counter()
    asyncio.run(read(load_spec(spec_path)))
    return time.perf_counter() - started, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20


def rows(folder, _):
    """The median of five new processes, each with a new home."""
    for name, count in (("small.csv", 100_000), ("large.csv", 1_000_000), ("large.jsonl", 1_000_000)):
        write_rows(folder / name, count)
        spec = {"data": name, "modules": {"m": {"choices": [f"label {n}" for n in range(20)]}}}
        (path := folder / f"{name.replace('.', '-')}.yaml").write_text(json.dumps(spec))
        with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as fresh:
            _, _, (seconds, peak), _, _ = sorted(fresh.map(time_reading, [path] * 5))
        print(
            f"{count:,} rows, {name} of {(folder / name).stat().st_size / 1e6:.0f} MB: {seconds:.2f} s, {peak:.2f} GiB"
        )


def workers(folder, simulator):
    """The run's own seconds, which leave out starting Prefect and the cluster."""
    command = [
        sys.executable,
        f"{simulator}/server.py",
        "single",
        "--dir",
        folder,
        "--budget",
        "1500",
        "--latency",
        "0.1",
    ]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        spec = Path(server.stdout.readline().strip())
        spec.write_text(spec.read_text().replace("concurrency: 32", "concurrency: 2"))
        for count in (1, 2):
            (own := folder / str(count)).mkdir()
            started, command = time.perf_counter(), ["stackelberg", "optimize", spec, "--workers", str(count), "--json"]
            spent = json.loads(subprocess.run(command, cwd=own, capture_output=True, check=True).stdout)["spent"]
            whole = time.perf_counter() - started
            print(f"{count} workers: {spent['calls']} calls in {spent['seconds']} s ({whole:.0f} s in all)")
        server.terminate()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--data", required=True)
    parser.add_argument("--only", nargs="*", default=["rows", "calls", "workers"])
    options = parser.parse_args()
    sys.path.insert(0, options.data)
    for part in options.only:
        with tempfile.TemporaryDirectory() as scratch:
            globals()[part](Path(scratch), options.data)
