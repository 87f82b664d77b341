"""Retrieval in plain Python: a message is routed by the fault code that it names. python examples/retrieval.py"""

from fault_log import MANUAL, ROWS

from stackelberg_core import OptimizerConfig, StackelbergOptimizer

MODULES = {
    "route": {
        "instruction": "Say which team should deal with the fault.",
        "template": "The manual says: {entry}",
        "choices": sorted({row["answer"] for row in ROWS}),
    }
}


def retrieve(message):
    words = set(message.strip(".?").split())
    return next(entry for code, entry in MANUAL.items() if code in words)


def program(row, call):
    return call("route", entry=retrieve(row["message"]))


config = OptimizerConfig(
    models={"task": "hf:HuggingFaceTB/SmolLM2-135M-Instruct"},
    budget={"calls": 280},
    search={"demos": 8, "mutation_rate": 0},  # a model this small writes poor instructions
)
result = StackelbergOptimizer(MODULES, ROWS, program, config).optimize_sync()
print(f"{result.verdict}: {result.baseline.score:.2f} to {result.best.score:.2f} on held-out rows")
