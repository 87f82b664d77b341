"""Saves the requests that one round of a real search sends to a local model, for `run.py --round`.

python benchmarks/engine/record_round.py SPEC OUT.json [--round 1]
"""

import argparse
import asyncio
import dataclasses
import json
import tempfile
from contextlib import suppress
from pathlib import Path
from unittest.mock import patch

from stackelberg_core import StackelbergOptimizer
from stackelberg_core.models.local.runner import Runner


class RoundOverError(Exception):
    pass


def record(spec, number):
    requests, stages, answer = [], [""], Runner.answer

    def listen(runner, batch):
        requests.extend(batch if stages[-1] == f"round {number}: testing changes" else ())
        return answer(runner, batch)

    def follow(progress):
        stages.append(progress.stage)
        if progress.stage == f"round {number} solved":
            raise RoundOverError

    with tempfile.TemporaryDirectory() as home, patch.object(Runner, "answer", listen), suppress(RoundOverError):
        asyncio.run(StackelbergOptimizer.from_file(spec, home=home).optimize(follow))
    return [dataclasses.asdict(request) for request in requests]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("spec")
    parser.add_argument("out", type=Path)
    parser.add_argument("--round", type=int, default=1)
    options = parser.parse_args()
    options.out.write_text(json.dumps(record(options.spec, options.round)))
