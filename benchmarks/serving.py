"""`stackelberg serve` beside `mlflow models serve` on one registered program, or alone under a long load.

python benchmarks/serving.py models:/NAME@champion --data FOLDER [--seconds 40] [--workers 1 2] [--soak MINUTES]

Inputs are the folder's test.jsonl, each with a number added so that no cache can answer.
"""

import argparse
import asyncio
import itertools
import json
import os
import signal
import socket
import subprocess
import time
from collections import Counter
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import aiohttp
import mlflow
import numpy as np

from stackelberg_core.store.home import Home
from stackelberg_core.store.registry import Registry

CLIENTS, REGISTRY = 32, Registry(Home.at())


@asynccontextmanager
async def started(*command):
    workers = int(command[-1]) if "--workers" in command else 1
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    environment = os.environ | {
        "MLFLOW_TRACKING_URI": REGISTRY.uri,
        "OMP_NUM_THREADS": str(max(1, os.cpu_count() // workers)),
    }
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    process = await asyncio.create_subprocess_exec(
        *command, "--port", str(port), env=environment, start_new_session=True, **quiet
    )
    try:
        async with aiohttp.ClientSession(f"http://127.0.0.1:{port}") as session:
            while process.returncode is None:
                with suppress(aiohttp.ClientError):
                    (await session.get("/health")).close()
                    break
                await asyncio.sleep(0.5)
            yield session
    finally:
        os.killpg(process.pid, signal.SIGTERM)
        await process.wait()


async def load(session, path, body_of, texts, seconds):
    """Prints what came of the requests begun within `seconds`."""
    latencies, outcomes, began = [], Counter(), time.perf_counter()

    async def client():
        while (sent := time.perf_counter()) < began + seconds:
            async with session.post(path, json=body_of(next(texts))) as response:
                outcomes[response.status, (await response.json()).get("version")] += 1
            latencies.append(time.perf_counter() - sent)

    await asyncio.gather(*(client() for _ in range(CLIENTS)))
    p50, p99 = np.quantile(latencies, [0.5, 0.99]) * 1000
    rate = len(latencies) / (time.perf_counter() - began)
    return rate, f"{rate:.1f} a second, p50 {p50:,.0f} ms, p99 {p99:,.0f} ms, (status, version): {dict(outcomes)}"


async def main(options):
    rows = [json.loads(line)["input"] for line in (options.data / "test.jsonl").read_text().splitlines()]

    def texts(start=0):
        return (f"{text} ({number})" for number, text in enumerate(itertools.cycle(rows), start))

    ours = ("stackelberg", "serve", options.model), "/inference", lambda text: {"input": text}
    if options.soak:
        client, (name, first) = mlflow.MlflowClient(REGISTRY.uri, REGISTRY.uri), REGISTRY.resolve(options.model)
        second, inputs = client.copy_model_version(f"models:/{name}/{first}", name).version, texts()
        async with started(*ours[0]) as session:
            for minute in range(options.soak):
                client.set_registered_model_alias(
                    name, options.model.partition("@")[2], (first, second)[minute // 3 % 2]
                )
                _, line = await load(session, *ours[1:], inputs, 60)
                memory = (await (await session.get("/health")).json())["memory_bytes"]
                print(f"minute {minute + 1}: {memory / 2**20:,.0f} MiB, {line}", flush=True)
        return
    peer = "mlflow", "models", "serve", "-m", options.model, "--env-manager", "local", "--workers"
    servers = {"stackelberg": ours}
    servers |= {
        f"mlflow, {n} workers": ((*peer, str(n)), "/invocations", lambda text: {"inputs": [text]})
        for n in options.workers
    }
    rates = []
    for name, (command, *route) in servers.items():
        async with started(*command) as session:
            await load(session, *route, texts(10**6), 3)
            rate, line = await load(session, *route, texts(), options.seconds)
        rates.append(rate)
        print(f"{name}: {line} ({rates[0] / rate:.1f}x)", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("model")
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--seconds", type=float, default=40)
    parser.add_argument("--workers", type=int, nargs="*", default=[1, 2])
    parser.add_argument("--soak", type=int, default=0, help="minutes, in which the alias moves every three")
    asyncio.run(main(parser.parse_args()))
