"""The same retrieval in DSPy. python examples/retrieval_dspy.py"""

import dspy
from fault_log import MANUAL, ROWS

from stackelberg_core import OptimizerConfig, from_dspy


class Router(dspy.Module):
    def __init__(self):
        self.route = dspy.Predict(
            dspy.Signature("entry -> answer", "Pick plumbing, electrical, caretaker or office."), max_tokens=24
        )

    def forward(self, message):
        words = set(message.strip(".?").split())
        return self.route(entry=next(entry for code, entry in MANUAL.items() if code in words))


dspy.configure(adapter=dspy.ChatAdapter())
examples = [dspy.Example(**row).with_inputs("message") for row in ROWS]
config = OptimizerConfig(
    models={"task": "hf:HuggingFaceTB/SmolLM2-135M-Instruct"},  # leave it out to use DSPy's own model
    budget={"calls": 380},
    search={"demos": 8, "mutation_rate": 0},
)
tuned = from_dspy(Router(), examples, config)
result = tuned.result
print(f"{result.verdict}: {result.baseline.score:.2f} to {result.best.score:.2f} on held-out rows")
print(f"{len(tuned.route.demos)} demos are in place")
