"""Optimizes one real task on a local model. The test file is sealed until the verdict.

python benchmarks/tasks/run.py --data FOLDER [--minutes 8] [--two-modules] [--whole-test] [--demos 0]
"""

import argparse
import asyncio
import tempfile
from pathlib import Path

import numpy as np
import yaml
from programs import read, starting_program

from stackelberg_core import StackelbergOptimizer
from stackelberg_core.models.cache import ReplyCache
from stackelberg_core.models.gateway import Gateway
from stackelberg_core.payoff.interval import paired_interval
from stackelberg_core.report.wording import cost_sentence, interval
from stackelberg_core.search.evaluator import Evaluator, counted_scores


async def main(options, home):
    files = {split: str(options.data.resolve() / f"{split}.jsonl") for split in ("train", "val", "test")}
    spec = starting_program(options.data, two_modules=options.two_modules) | {"name": options.data.name}
    spec |= {"data": files, "budget": {"minutes": options.minutes}, "seed": options.seed}
    spec |= {"models": {"task": options.model}, "search": {"demos": options.demos}}
    (home / "spec.yaml").write_text(yaml.safe_dump(spec, sort_keys=False))
    result = await StackelbergOptimizer.from_file(home / "spec.yaml", home=home).optimize()
    print(f"{options.data.name}: {result.verdict}, {result.baseline.score:.3f} to {result.best.score:.3f}", end=" ")
    print(f"on {result.held_out_rows} test rows, gain {interval(result.challenger_gain or result.gain)}")
    print(f"  {cost_sentence(result.spent)}; {result.stop_reason}")
    for change in result.changes:
        print(f"  {change.module}: {change.description}")
    if options.whole_test:
        rows, evaluator = read(options.data, "test"), Evaluator()
        async with Gateway(result.best.language_models(), ReplyCache.at(home / "cache")) as gateway:
            evaluator.attach(result.best, gateway)
            before, after = [counted_scores(await evaluator.evaluate(p, rows)) for p in (result.baseline, result.best)]
        low, high = paired_interval(np.subtract(after, before), [row.get("context", row["input"]) for row in rows], 1)
        print(f"  all {len(rows)} test rows: {np.mean(before):.3f} to {np.mean(after):.3f} ({low:+.3f} to {high:+.3f})")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--model", default="hf:HuggingFaceTB/SmolLM2-360M-Instruct")
    parser.add_argument("--minutes", type=float, default=8)
    parser.add_argument("--demos", type=int, default=40)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--two-modules", action="store_true")
    parser.add_argument("--whole-test", action="store_true", help="then score both programs on every test row")
    parser.add_argument("--home", type=Path, help="keep the run here; the default is a temporary folder")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        (folder := arguments.home or Path(scratch)).mkdir(parents=True, exist_ok=True)
        asyncio.run(main(arguments, folder))
