"""The search with one part taken out at a time, on simulated worlds whose true scores are known.

python benchmarks/ablation.py --data FOLDER [--rollouts 750] [--seeds 10]

FOLDER holds `world.py` and `server.py`, which define the worlds. They are called directly, with no HTTP between.
"""

import argparse
import asyncio
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path
from statistics import fmean
from types import SimpleNamespace
from unittest.mock import patch

import torch

from stackelberg_core import StackelbergOptimizer
from stackelberg_core.models.protocol import Reply
from stackelberg_core.payoff.linear import LinearPosterior


class Simulated:
    def __init__(self, world, reflects):
        self.world, self.reflects = world, reflects

    async def complete(self, request):
        texts = [message.content for message in request.messages]
        if self.reflects:
            return Reply(self.world.reflect("\n".join(texts), request.seed))
        return Reply(self.world.respond(texts[0], texts[-1]))

    async def close(self):
        pass


class AdditiveEdits:
    """In place of the edit model: each edit shifts every row alike, and rows are picked at random."""

    def __init__(self, data):
        edits, self.units = data.present.shape[1], len(data.prompted)
        features = torch.cat([torch.ones(len(data.score), 1), data.present], dim=1).double()
        family, spread = torch.tensor([0] + [1] * edits), torch.tensor([0.6, 0.03]).double()
        self.fit = LinearPosterior(data.unit, data.score, features, family, spread)
        self.unedited_score, self.clashes = max(0.05, float(self.fit.mean[0])), len(data.clashes)

    def draw(self, count, generator):
        return self.fit.draw(count, generator)[:, 1:] / self.unedited_score, torch.zeros(count, self.clashes).double()

    def forecast(self, present, _):
        noise = torch.rand(len(present), self.units, generator=torch.Generator().manual_seed(int(present.sum())))
        return torch.full_like(noise, 0.5), noise


VARIANTS = {
    "whole": {},
    "without the edit model": {"search.beliefs.EditPosterior": AdditiveEdits},
    "without follower response": {
        "search.beliefs.screen_clashes": lambda *_: torch.zeros(0, 2, dtype=torch.long),
        "search.beliefs.reshaping_edits": lambda _: {},
    },
}


def true_score(world, write_spec, rollouts, changes):
    async def open_model(_, config):
        return Simulated(world, "reflection" in config.id)

    with tempfile.TemporaryDirectory() as folder, ExitStack() as patches:
        for name, stand_in in (changes | {"models.route.ThisProcess.open": open_model}).items():
            patches.enter_context(patch(f"stackelberg_core.{name}", stand_in))
        spec = write_spec(
            SimpleNamespace(world=world, server_port=1), Path(folder), rollouts * world.p.steps, world.seed
        )
        best = asyncio.run(StackelbergOptimizer.from_file(spec, home=folder).optimize()).best
    return world.true_score({name: module.instruction for name, module in best.modules.items()})


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--data", required=True)
    parser.add_argument("--rollouts", type=int, default=750)
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--first-seed", type=int, default=0)
    options = parser.parse_args()
    sys.path.insert(0, options.data)
    from server import Server
    from world import FAMILIES, World

    for family, params in FAMILIES.items():
        worlds = [World(params, options.first_seed + seed) for seed in range(options.seeds)]
        for variant, stand_ins in VARIANTS.items():
            score = fmean(true_score(world, Server.write_spec, options.rollouts, stand_ins) for world in worlds)
            print(f"{family:<9}{variant:<28}{score:.3f}", flush=True)
