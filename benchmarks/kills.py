"""Kills `stackelberg optimize` at random moments, against a simulated endpoint that also fails a tenth of requests.

python benchmarks/kills.py --data SIMULATOR [--kills 20] [--concurrency 4] [--signal INT]
"""

import argparse
import json
import os
import random
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path


def optimize(spec, home):
    environment = os.environ | {"STACKELBERG_HOME": str(home)}
    command = ["stackelberg", "optimize", str(spec), "--json"]
    return subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)


def main(options, folder):
    from server import Server
    from world import FAMILIES, World

    server, rng = Server(World(FAMILIES["chain"], options.seed), latency=0.01).start(), random.Random(options.seed)
    spec = server.write_spec(folder, options.budget, options.seed)
    spec.write_text(spec.read_text().replace("concurrency: 32", f"concurrency: {options.concurrency}"))
    expected, cost = json.loads(optimize(spec, folder / "undisturbed").communicate()[0]), server.meter["cost"]
    server.meter.clear()
    server.answered.clear()
    server.faults, killed = 0.1, 0
    # A moment is an amount of work done, and then up to 0.3 s, so that kills also land between calls.
    for moment in sorted(rng.uniform(0, 0.97 * cost) for _ in range(options.kills)):
        process, before = optimize(spec, folder / "home"), server.meter["cost"]
        while server.meter["cost"] < max(moment, before + 1) and process.poll() is None:
            time.sleep(0.002)
        time.sleep(rng.uniform(0, 0.3) * rng.getrandbits(1))
        if process.poll() is None:
            process.send_signal(getattr(signal, f"SIG{options.signal}"))
            killed += 1
        process.communicate()
    found = json.loads(optimize(spec, folder / "home").communicate()[0])
    query = ["stackelberg", "sql", "SELECT count(*) AS n FROM audit WHERE status = 'interrupted'", "--json"]
    audit = subprocess.run(
        query, env=os.environ | {"STACKELBERG_HOME": str(folder / "home")}, capture_output=True, check=True
    )
    print(f"{killed} times SIG{options.signal}, {server.meter['faults']} faults; verdict {found['verdict']}")
    print(
        f"billed {server.meter['cost']} of {options.budget} (undisturbed: {cost}); our account {found['spent']['usd']}"
    )
    print(f"{server.meter['repeated_calls']} calls repeated, {json.loads(audit.stdout)['rows'][0]['n']} were in flight")
    ours, undisturbed = found["best"], expected["best"]
    print(f"the same program: {ours == undisturbed} ({ours['score']:.3f} against {undisturbed['score']:.3f})")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--data", required=True)
    parser.add_argument("--kills", type=int, default=20)
    parser.add_argument("--signal", choices=["KILL", "INT"], default="KILL")
    parser.add_argument("--budget", type=int, default=6000, help="in task calls")
    parser.add_argument("--concurrency", type=int, default=4)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    sys.path.insert(0, arguments.data)
    with tempfile.TemporaryDirectory() as scratch:
        main(arguments, Path(scratch))
