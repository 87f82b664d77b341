"""Times each command, Python form, deployment and endpoint, on a small input and on ten times the usual one.

python benchmarks/interfaces.py [--ways command python deployment endpoint] [--only optimize …] [--sizes small large]

The models answer at once, so what is timed is Stackelberg's own work. Each way and size starts with an empty home.
"""

import argparse
import asyncio
import json
import os
import re
import shlex
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from types import SimpleNamespace
from zlib import crc32

import aiohttp
import httpx
import numpy as np
import polars as pl
import psutil
import yaml

sys.path.append(str(Path(__file__).parents[1] / "tests/support"))
from servers import free_port
from shop import INSTRUCTION, KINDS, Shop, answer, rows

SIZES = {
    "small": SimpleNamespace(rows=240, calls=500, strategies=10, drafts=3, ideas=2, sweep=2, games=64, letters=40),
    "large": SimpleNamespace(
        rows=10_000, calls=20_000, strategies=1000, drafts=30, ideas=100, sweep=200, games=5120, letters=10_000
    ),
}
CHAMPION, HYBRID = "models:/shop@champion", "models:/shop-hybrid/1"
COMMANDS = [
    "--help",
    "init rows.csv --out drafted.yaml",
    "validate spec.yaml",
    "optimize spec.yaml",
    f"evaluate {CHAMPION} --data rows.csv --no-cache",
    f"run {CHAMPION} --data rows.csv --csv answers.csv --no-cache",
    "report",
    f"export {CHAMPION}",
    "sql 'FROM rollouts'",
    "monitor spec.yaml",
    f"distill {CHAMPION} --max-loss 0.1",
    "generate shelving --count {size.drafts}",
    "batch ideas.txt",
    "search shelves",
    "solve game.json",
    "steer sweep.yaml",
    "train train.yaml",
]
PYTHON = {
    "optimize": "result = s.StackelbergOptimizer.from_file('spec.yaml').optimize_sync()",
    "run": "import polars; s.load_program(PROGRAM).predict(polars.read_csv('rows.csv'))",
    "distill": "asyncio.run(s.distill(PROGRAM, max_loss=0.1))",
    "solve": "s.solve(**json.load(open('game.json')))",
    "steer": "asyncio.run(s.steer('sweep.yaml'))",
    "train": "asyncio.run(s.train('train.yaml'))",
}
PREAMBLE = "import asyncio, glob, json, stackelberg_core as s; PROGRAM = min(glob.glob('.s*/runs/*/program') or [0]);"
DEPLOYMENTS = {
    "optimize": {"spec": "spec.yaml"},
    "monitor": {"spec": "spec.yaml"},
    "distill": {"program": CHAMPION, "max_loss": 0.1},
    "batch": {"file": "ideas.txt"},
    "steer": {"experiment": "sweep.yaml"},
    "train": {"config": "train.yaml"},
}


def careless(body):
    """Wrong on a fifth of its prompts, so that the search never runs out of failures."""
    text = body["messages"][-1]["content"]
    if "response_format" not in body:
        return f"{INSTRUCTION} Variant {body['seed']}."
    if "correct" in str(body["response_format"]):
        return "correct"
    return answer(body) if crc32(f"{text}{len(str(body))}".encode()) % 5 else "shelf-toys"


def write_inputs(shop, size, tiny):
    module = {"instruction": INSTRUCTION, "choices": [f"shelf-{kind}" for kind in KINDS]}
    search = {"convergence_threshold": 0}
    shop.write_spec(Path(), data="rows.csv", modules={"shelve": module}, budget={"calls": size.calls}, search=search)
    pl.DataFrame(rows(size.rows)).write_csv("rows.csv")
    Path("settings.toml").write_text(f'model = {{id = "openai:task", base_url = "{shop.url}"}}')
    Path("ideas.txt").write_text("\n".join(f"shelve parcels in aisle {number}" for number in range(size.ideas)))
    leader, follower = np.random.default_rng(0).random((2, size.strategies, size.strategies)).round(4).tolist()
    Path("game.json").write_text(json.dumps({"leader": leader, "follower": follower}))
    sweep = {"data": "rows.csv", "limit": size.sweep, "models": {"task": f"hf:{tiny}"}, "modules": {"m": module}}
    steering = {"concepts": ["anger", "fear", "happiness"], "intensities": [0.25, 0.5, 1]}
    Path("sweep.yaml").write_text(yaml.safe_dump(sweep | {"steering": steering}))
    Path("train.yaml").write_text(yaml.safe_dump({"game": "tic_tac_toe", "play": {"games": size.games}, "rounds": 2}))


def peak_until(ended, pid, *, since=0.0):
    """In MiB, of the largest process that the one given has started, or of itself."""
    peak, family, looked = 0, [], 0.0
    while not ended():
        with suppress(psutil.Error):
            if time.monotonic() - looked > 1:
                everyone, looked = [psutil.Process(pid), *psutil.Process(pid).children(True)], time.monotonic()
                family = [process for process in everyone if process.create_time() >= since]
            peak = max([peak, *(process.memory_info().rss for process in family)])
        time.sleep(0.01)
    return peak / 2**20


def timed(*command):
    started = time.perf_counter()
    with tempfile.TemporaryFile() as log, subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=log) as process:
        peak = peak_until(lambda: process.poll() is not None, process.pid)
        log.seek(0)
        assert not process.returncode, log.read().decode()
    return f"{time.perf_counter() - started:.2f} s, {peak:,.0f} MiB"


@contextmanager
def running(*arguments, until):
    with subprocess.Popen(["stackelberg", *map(str, arguments)], stdout=subprocess.PIPE, text=True) as process:
        try:
            started = time.perf_counter()
            assert any(until in line for line in process.stdout)
            yield process, f"{time.perf_counter() - started:.2f} s to start"
        finally:
            process.terminate()


def command(size, wanted):
    for name, *arguments in (shlex.split(line.format(size=size)) for line in COMMANDS):
        if wanted(name):
            yield name, timed("stackelberg", name, *arguments)


def python(size, wanted):
    for name in filter(wanted, PYTHON):
        yield name, timed(sys.executable, "-c", PREAMBLE + PYTHON[name])


def deployment(size, wanted):
    """From the moment that a worker takes the run."""
    ports = "--port", free_port(), "--mlflow-port", free_port(), "--metrics-port", free_port()
    with running("ui", *ports, until="Ctrl-C") as (ui, start):
        yield "ui", start
        url, login = re.findall("=(.*)", Path(".stackelberg/prefect/ui.env").read_text())
        api = httpx.Client(base_url=url, auth=tuple(login.split(":")), timeout=60, trust_env=False)
        for name in filter(wanted, DEPLOYMENTS):
            given = {k: str(Path(v).resolve()) if Path(str(v)).exists() else v for k, v in DEPLOYMENTS[name].items()}
            deployed = api.get(f"/deployments/name/{name}/any").json()["id"]
            run = api.post(f"/deployments/{deployed}/create_flow_run", json={"parameters": given}).json()["id"]

            def wait_while(*states, run=run):
                while (state := api.get(f"/flow_runs/{run}").json()["state"])["type"] in states:
                    time.sleep(0.25)
                return state

            since, _, started = time.time() - 1, wait_while("SCHEDULED"), time.perf_counter()
            with ThreadPoolExecutor(1) as thread:
                ending = thread.submit(wait_while, "PENDING", "RUNNING")
                peak = peak_until(ending.done, ui.pid, since=since)
            assert ending.result()["type"] == "COMPLETED", ending.result()
            yield name, f"{time.perf_counter() - started:.2f} s, {peak:,.0f} MiB"


async def median_ms(url, bodies):
    async with aiohttp.ClientSession() as session:
        seconds = []
        for body in bodies:
            started = time.perf_counter()
            async with session.request("GET" if body is None else "POST", url, json=body) as response:
                assert response.ok, await response.text()
                await response.read()
            seconds.append(time.perf_counter() - started)
    return f"{np.median(seconds) * 1000:.1f} ms"


def endpoint(size, wanted):
    """One client. It serves what the commands have left in their home."""
    served = CHAMPION, HYBRID, "models:/agent@champion", "--spec", "spec.yaml", "--port", (port := free_port())
    texts = [f"{number} toys, {'handle with care ' * size.letters}"[: size.letters] for number in range(50)]
    simulations = min(size.games, 2000)
    with running("serve", *served, until="Serving") as (server, start):
        yield "serve", start
        for name, bodies in {
            "/inference, program": [{"model": "shop", "input": text} for text in texts],
            "/inference, hybrid": [{"model": "shop-hybrid", "input": f"{text}."} for text in texts],
            "/inference, agent": [{"model": "agent", "moves": [n % 9], "simulations": simulations} for n in range(20)],
            "/policy-value": [{"model": "agent", "moves": [n % 9]} for n in range(50)],
            "/optimize": [{"spec": "shop"}] * 5,
            **{path: [None] * 50 for path in ("/health", "/ready", "/stats", "/metrics")},
        }.items():
            if wanted(path := name.partition(",")[0]):
                latency = asyncio.run(median_ms(f"http://127.0.0.1:{port}{path}", bodies))
                yield name, f"{latency}, {psutil.Process(server.pid).memory_info().rss / 2**20:,.0f} MiB"


def main(options, scratch):
    saving = "import tiny_models as t, sys; [p.save_pretrained(sys.argv[1]) for p in (t.tiny_model('llama'), t.byte_tokenizer())]"  # noqa: E501
    subprocess.run([sys.executable, "-c", saving, scratch / "tiny"], cwd=sys.path[-1], check=True, capture_output=True)
    os.environ |= {"STACKELBERG_HOME": ".stackelberg", "STACKELBERG_SETTINGS": "settings.toml"}
    os.environ["PREFECT_WORKER_QUERY_SECONDS"] = "1"
    (shop := Shop()).models["task"] = careless
    for size in options.sizes:
        for way in options.ways:
            (folder := scratch / size / way.replace("endpoint", "command")).mkdir(parents=True, exist_ok=True)
            os.chdir(folder)
            if not Path("spec.yaml").exists():
                write_inputs(shop, SIZES[size], scratch / "tiny")
            for name, figures in globals()[way](SIZES[size], lambda name: not options.only or name in options.only):
                print(f"{size:6}{way:11}{name:21}{figures}, {len(shop.requests):,} calls", flush=True)
                shop.requests.clear()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--ways", nargs="+", default=["command", "endpoint", "python", "deployment"])
    parser.add_argument("--only", nargs="+")
    parser.add_argument("--sizes", nargs="+", default=list(SIZES))
    parser.add_argument("--keep", type=Path, help="a new folder for the inputs and the homes")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        main(arguments, (arguments.keep or Path(temporary)).resolve())
