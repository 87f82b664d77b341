"""How often bfloat16 changes an answer, for us and for plain transformers.

python benchmarks/engine/agreement.py --data FOLDER

The reference is our engine in float32, which the tests hold equal to plain transformers.
"""

import argparse
from pathlib import Path

import peers
import workloads

from stackelberg_core.models.local.loading import load_language_model
from stackelberg_core.models.local.runner import Runner

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-360M-Instruct")
    parser.add_argument("--choice-rows", type=int, default=150)
    parser.add_argument("--generation-rows", type=int, default=40)
    options = parser.parse_args()
    work = {
        "choices": workloads.choices(options.data, options.choice_rows),
        "generation": workloads.generation(options.data, options.generation_rows),
    }
    texts = {}
    for dtype in ("float32", "bfloat16"):
        runner = Runner(*load_language_model(options.model, dtype=dtype))
        texts |= {(name, dtype): [reply.text for reply in runner.answer(requests)] for name, requests in work.items()}
    plain = load_language_model(options.model, dtype="bfloat16")
    texts["generation", "transformers in bfloat16"] = peers.transformers_generate(*plain, work["generation"], 8)
    for (name, kind), found in texts.items():
        same = sum(a == b for a, b in zip(found, texts[name, "float32"], strict=True))
        print(f"{name}, {kind}: {same} of {len(found)} as in float32")
