"""Distills the program that run.py left in a home: from all labelled rows, and from random few of them.

python benchmarks/tasks/distill.py --data FOLDER --home HOME [--labels 30 60 120] [--draws 5]
"""

import argparse
import asyncio
import json
import random
from pathlib import Path

import numpy as np
import yaml
from programs import read

from stackelberg_core import distill
from stackelberg_core.report.wording import interval
from stackelberg_core.store.home import Home
from stackelberg_core.store.tables import load_table


async def main(options):
    home, program = options.home, load_table(Home.at(options.home), "runs")["program"][0]
    done = await distill(program, home=home)
    print(f"all rows: {done.scores}, saving {done.saving:.1%}, gain {interval(done.gain)}, {done.verdict}")
    spec, rows = (
        yaml.safe_load((home / "spec.yaml").read_text()),
        read(options.data, "train") + read(options.data, "val"),
    )
    spec["data"] = {"train": "few.json", "test": spec["data"]["test"]}
    (home / "few.yaml").write_text(yaml.safe_dump(spec))
    for count in options.labels:
        results = []
        for draw in range(options.draws):
            (home / "few.json").write_text(json.dumps(random.Random(draw).sample(rows, count)))
            done = await distill(program, home / "few.yaml", home=home)
            results.append([done.scores.program, done.scores.network, done.scores.hybrid, done.saving])
        wins = sum(hybrid > max(parts) for *parts, hybrid, _ in results)
        means = "program {:.3f}, network {:.3f}, hybrid {:.3f}, saving {:.0%}".format(*np.mean(results, axis=0))
        print(f"{count} rows: {means}; the hybrid beats both in {wins} of {options.draws} draws", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--home", type=Path, required=True)
    parser.add_argument("--labels", type=int, nargs="*", default=[30, 60, 120])
    parser.add_argument("--draws", type=int, default=5)
    asyncio.run(main(parser.parse_args()))
