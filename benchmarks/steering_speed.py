"""The shipped sweep beside steering-vectors on the same grid, and their agreement on the same vector in float32.

uv run --with steering-vectors python benchmarks/steering_speed.py [--rows 20] [--batch 20]
"""

import argparse
import asyncio
import tempfile
import time
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from steering_vectors import SteeringVector

from stackelberg_core.models.in_process import load_runner, warm_up
from stackelberg_core.models.local.loading import load_language_model
from stackelberg_core.program.trace import Trace
from stackelberg_core.search.spec import load_spec
from stackelberg_core.steering.experiment import Experiment, conditions
from stackelberg_core.steering.sweep import Sweep
from stackelberg_core.store.home import Home


def requests_of(condition, rows):
    ((name, module),) = condition.program.modules.items()
    return [module.request(Trace().message(name, module, row), ()) for row in rows]


def patched(model, runner, request):
    for push in request.steering:
        offsets = torch.from_numpy(runner.direction(push.source).offsets(push)).to(model.dtype)
        return SteeringVector({layer: offset for layer, offset in enumerate(offsets) if offset.any()}).apply(model)
    return nullcontext()


@torch.inference_mode()
def theirs(model, tokenizer, runner, requests):
    """Requests with one steering, as one padded batch. Returns the texts, and the logits of each first token."""
    chats = [[message._asdict() for message in request.messages] for request in requests]
    tokenizer.padding_side = "left"
    inputs = tokenizer.apply_chat_template(chats, add_generation_prompt=True, padding=True, return_tensors="pt")
    with patched(model, runner, requests[0]):
        output = model.generate(
            **inputs,
            max_new_tokens=requests[0].max_tokens,
            do_sample=False,
            output_logits=True,
            return_dict_in_generate=True,
        )
    return tokenizer.batch_decode(
        output.sequences[:, inputs["input_ids"].shape[1] :], skip_special_tokens=True
    ), output.logits[0]


async def speed(experiment, home, batch):
    warm_up(config := experiment.first_model)
    model, tokenizer = load_language_model(config.name)
    async with Sweep(experiment, home).opened() as sweep:
        await sweep.read_directions()
        started = time.perf_counter()
        for wave in sweep.waves_left():
            await sweep.evaluate(wave)
        ours, rows, answers = time.perf_counter() - started, list(sweep.rows.values()), []
    planned = [requests_of(condition, rows) for condition in conditions(experiment, experiment.steering)]
    for concept in experiment.steering.concepts:
        load_runner(config).direction(concept.source)
    started = time.perf_counter()
    for requests in planned:
        for start in range(0, len(requests), batch):
            answers += theirs(model, tokenizer, load_runner(config), requests[start : start + batch])[0]
    ours_said = np.reshape(sweep.results()["answer"], (len(rows), -1)).T.ravel()
    peer, same = (
        time.perf_counter() - started,
        np.mean([a.strip() == b for a, b in zip(answers, ours_said, strict=True)]),
    )
    print(f"{len(answers)} answers in {model.dtype}, {same:.0%} the same")
    print(f"ours {ours:.0f} s, steering-vectors {peer:.0f} s ({peer / ours:.2f}x)")
    return planned


def agreement(config, planned):
    runner, (model, tokenizer) = (
        load_runner(config.model_copy(update={"dtype": "float32"})),
        load_language_model(config.name, dtype="float32"),
    )
    requests, labels, same, gaps = [own[0] for own in planned if own[0].steering], ("The", "I", "A", "1"), 0, []
    replies, choices = (runner.answer([replace(request, choices=c) for request in requests]) for c in ((), labels))
    for request, reply, choice in zip(requests, replies, choices, strict=True):
        (text,), (logits,) = theirs(model, tokenizer, runner, [request])
        same += text == reply.text
        gaps.append(
            np.abs(logits[tokenizer.convert_tokens_to_ids(labels)].log_softmax(0).numpy() - choice.logprobs).max()
        )
    print(
        f"float32: {same} of {len(requests)} replies are the same; log-probabilities differ by at most {max(gaps):.1e}"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--experiment", default=Path(__file__).parents[1] / "data" / "emotions.yaml")
    parser.add_argument("--rows", type=int)
    parser.add_argument("--length", type=int, help="of the context, in tokens")
    parser.add_argument("--batch", type=int, default=20, help="the peer's")
    parser.add_argument("--no-agreement", action="store_true")
    options = parser.parse_args()
    experiment = load_spec(options.experiment, kind=Experiment).model_copy(update={"limit": options.rows})
    if options.length:
        benchmark = experiment.benchmark.model_copy(update={"length": options.length})
        experiment = experiment.model_copy(update={"benchmark": benchmark})
    with tempfile.TemporaryDirectory() as scratch:
        grid = asyncio.run(speed(experiment, Home.at(scratch), options.batch))
    if not options.no_agreement:
        agreement(experiment.first_model, grid)
