"""How often a month of nightly runs promotes a challenger, in simulated worlds where nothing can be gained.

python benchmarks/nightly.py --data SIMULATOR [--months 40]

Each night has ten more rows and a new seed, and starts from the champion.
"""

import argparse
import asyncio
import sys
import tempfile
from collections import Counter
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch

from ablation import Simulated

from stackelberg_core.search.champion import Champion
from stackelberg_core.search.intake import fetch_files
from stackelberg_core.search.optimizer import search
from stackelberg_core.search.run import Run
from stackelberg_core.search.spec import load_spec
from stackelberg_core.store.home import Home


async def month(world, write_spec, folder, budget, counts):
    async def open_model(_, config):
        return Simulated(world, "reflection" in config.id)

    with patch("stackelberg_core.models.route.ThisProcess.open", open_model):
        for night in range(30):
            spec = load_spec(
                write_spec(SimpleNamespace(world=world, server_port=1), folder, budget, night, 300 + 10 * night)
            )
            run = Run(spec, fetch_files(spec), Home.at(folder), champion=Champion(spec.program, 1, "first"))
            async with run.opened():
                result = await search(run)
            counts.update(nights=1, challenges=bool(result.challenger_gain), promotions=result.verdict == "improved")
            if result.verdict == "improved":
                return


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--data", required=True)
    parser.add_argument("--months", type=int, default=40)
    parser.add_argument("--budget", type=int, default=600, help="a night, in task calls")
    options = parser.parse_args()
    sys.path.insert(0, options.data)
    from server import Server
    from world import FAMILIES, World

    totals = Counter()
    for number in range(options.months):
        with tempfile.TemporaryDirectory() as scratch:
            asyncio.run(
                month(World(FAMILIES["flat"], 9000 + number), Server.write_spec, Path(scratch), options.budget, totals)
            )
        print(f"{number + 1} months: {dict(totals)}", flush=True)
