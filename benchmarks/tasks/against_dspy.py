"""Stackelberg beside DSPy's GEPA, MIPROv2 and KNNFewShot, on one task and one OpenAI-compatible endpoint.

uv run --with dspy,optuna python benchmarks/tasks/against_dspy.py --data FOLDER --url URL --model NAME --calls 600

Every optimizer gets train.jsonl and val.jsonl, and is scored on test.jsonl by the same metric. Calls and tokens are
those that reached the endpoint while optimizing. Ours include the verdict, on a quarter of train and val.
"""

import argparse
import asyncio
import logging
import os
import tempfile
import time
from pathlib import Path
from statistics import fmean
from typing import Literal

from programs import read, starting_program

from stackelberg_core import OptimizerConfig, StackelbergOptimizer
from stackelberg_core.metrics.builtin import BUILT_IN
from stackelberg_core.models.defaults import DEFAULT_EMBEDDER
from stackelberg_core.models.embeddings import embedder
from stackelberg_core.program.predict import predict

os.environ["LITELLM_LOCAL_MODEL_COST_MAP"] = "True"
import dspy


class MeteredLM(dspy.LM):
    usage = []  # noqa: RUF012  (shared with the copies that optimizers make)

    @property
    def supports_response_schema(self):
        """Unknown models are otherwise sent no schema, and a small model then fails to keep the format."""
        return True

    @property
    def supported_params(self):
        return {*super().supported_params, "response_format"}

    def update_history(self, entry):
        if entry["usage"]:
            self.usage.append(entry["usage"]["total_tokens"])
        super().update_history(entry)


def with_dspy(method, task, splits, options):
    ((_, module),) = task["modules"].items()
    metric, inputs = BUILT_IN[task["metric"]], [name for name in ("context", "input") if name in splits["train"][0]]
    fields = dict.fromkeys(inputs, (str, dspy.InputField()))
    fields["answer"] = (Literal[tuple(module["choices"])] if "choices" in module else str, dspy.OutputField())
    kind = dspy.ChainOfThought if task["metric"] == "numeric" else dspy.Predict
    program = kind(dspy.Signature(fields, module["instruction"]))
    train, val, test = ([dspy.Example(**row).with_inputs(*inputs) for row in rows] for rows in splits.values())

    def score(gold, predicted, *_):
        return metric(str(predicted.answer), gold.answer).value

    def feedback(gold, predicted, trace=None, pred_name=None, pred_trace=None):
        return dspy.Prediction(score=score(gold, predicted), feedback=f"The right answer is {gold.answer}.")

    settings = {"api_base": options.url, "api_key": os.environ.get(options.key_env or "", "none"), "model_type": "chat"}
    writer = MeteredLM(f"openai/{options.model}", temperature=1.0, max_tokens=options.reflection_tokens, **settings)
    worker = MeteredLM(f"openai/{options.model}", temperature=0, max_tokens=module["max_tokens"] + 48, **settings)
    dspy.configure(lm=worker, adapter=dspy.JSONAdapter())
    threads, small_val = {"num_threads": options.concurrency}, val[: max(20, options.calls // 8)]
    if method == "GEPA":
        optimizer = dspy.GEPA(metric=feedback, max_metric_calls=options.calls, reflection_lm=writer, **threads)
        program = optimizer.compile(program, trainset=train, valset=small_val)
    elif method == "MIPROv2":
        optimizer = dspy.MIPROv2(score, writer, auto=None, num_candidates=4, max_labeled_demos=16, **threads)
        trials = max(1, options.calls // len(small_val) - 2)
        program = optimizer.compile(program, trainset=train, valset=small_val, num_trials=trials, minibatch=False)
    elif method == "KNNFewShot":
        vectors = dspy.Embedder(embedder(DEFAULT_EMBEDDER).embed)
        program = dspy.KNNFewShot(5, train + val, vectors, max_bootstrapped_demos=0).compile(program)
    spent = len(MeteredLM.usage), sum(MeteredLM.usage)
    return spent, lambda: dspy.Evaluate(devset=test, metric=score, max_errors=len(test), **threads)(program).score / 100


def with_stackelberg(_, task, splits, options):
    model = {"id": f"openai:{options.model}", "base_url": options.url, "concurrency": options.concurrency}
    models = {"task": model | {"api_key_env": options.key_env}}
    config = OptimizerConfig(metric=task["metric"], models=models, budget={"calls": options.calls})
    with tempfile.TemporaryDirectory() as home:
        optimizer = StackelbergOptimizer(task["modules"], splits["train"] + splits["val"], config=config, home=home)
        result = asyncio.run(optimizer.optimize())

    def score():
        answers = (trace.answer or "" for trace in asyncio.run(predict(result.best, splits["test"])))
        return mean_score(task, answers, splits["test"])

    return (result.spent.calls, result.spent.tokens), score


def with_no_language_model(_, task, splits, __):
    """The answer of the nearest labelled row."""
    known = splits["train"] + splits["val"]
    ours, theirs = (embedder(DEFAULT_EMBEDDER).embed([r["input"] for r in rows]) for rows in (splits["test"], known))
    return (0, 0), lambda: mean_score(task, (known[i]["answer"] for i in (ours @ theirs.T).argmax(1)), splits["test"])


def mean_score(task, answers, rows):
    return fmean(BUILT_IN[task["metric"]](a, row["answer"]).value for a, row in zip(answers, rows, strict=True))


METHODS = {"nearest-label": with_no_language_model, "Stackelberg": with_stackelberg}
METHODS |= dict.fromkeys(("unoptimized", "KNNFewShot", "MIPROv2", "GEPA"), with_dspy)

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--url", required=True)
    parser.add_argument("--model", required=True)
    parser.add_argument("--key-env", help="the environment variable that holds the endpoint's key")
    parser.add_argument("--calls", type=int, default=600, help="each optimizer's budget")
    parser.add_argument("--concurrency", type=int, default=16)
    parser.add_argument("--reflection-tokens", type=int, default=4000)
    parser.add_argument("--test-rows", type=int, help="the first so many; the default is all")
    parser.add_argument("--only", nargs="*", choices=METHODS, default=list(METHODS))
    arguments = parser.parse_args()
    logging.getLogger("dspy").setLevel(logging.CRITICAL)
    data = {split: read(arguments.data, split) for split in ("train", "val", "test")}
    data["test"] = data["test"][: arguments.test_rows]
    for name in arguments.only:
        dspy.configure_cache(enable_disk_cache=False)  # and an empty one in memory for each method
        MeteredLM.usage.clear()
        started = time.perf_counter()
        (calls, tokens), test_score = METHODS[name](name, starting_program(arguments.data), data, arguments)
        seconds = time.perf_counter() - started
        print(
            f"RESULT {name:<14} test {test_score():.3f}  calls {calls:5}  tokens {tokens:8,}  {seconds:5.0f} s",
            flush=True,
        )
