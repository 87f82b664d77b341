"""Whether directions class held-out texts, and whether steering moves replies towards their concept.

python benchmarks/steering_effect.py --data FOLDER   (with anger.json and so on, each a list of texts)

The judge is a model for textual entailment, which never sees a vector.
"""

import argparse
from dataclasses import replace

import numpy as np
import torch
from transformers import AutoModelForSequenceClassification, AutoTokenizer

from stackelberg_core.models.config import ModelConfig
from stackelberg_core.models.directions import Push, Source
from stackelberg_core.models.in_process import load_runner
from stackelberg_core.models.local.loading import pick_dtype
from stackelberg_core.models.protocol import Message, Request
from stackelberg_core.payoff.interval import paired_interval
from stackelberg_core.program.steering import Concept

EMOTIONS, JUDGE = ("anger", "disgust", "fear", "happiness", "sadness", "surprise"), "facebook/bart-large-mnli"
SUBJECTS = (
    "a walk in the park",
    "a family dinner",
    "a letter",
    "the first day at work",
    "a visit to the market",
    "an old house",
)
SUBJECTS += "a phone call", "a night in a hotel"
PROMPTS = [
    form.format(subject)
    for subject in SUBJECTS
    for form in ("Write two lines of a diary about {}.", "Tell me about {}.")
]


def judged(texts):
    """Each emotion's share, [texts, emotions]."""
    tokenizer = AutoTokenizer.from_pretrained(JUDGE)
    judge = AutoModelForSequenceClassification.from_pretrained(JUDGE, dtype=pick_dtype(torch.device("cpu")))
    claims, shares = [f"This text expresses {emotion}." for emotion in EMOTIONS], []
    for text in texts:
        with torch.inference_mode():
            logits = judge(**tokenizer([text] * len(claims), claims, padding=True, return_tensors="pt")).logits
        shares.append(logits[:, judge.config.label2id["entailment"]].float().softmax(0).numpy())
    return np.array(shares)


def main(options):
    runner, rng, asked = load_runner(ModelConfig(id=options.model)), np.random.default_rng(0), []
    for emotion in EMOTIONS:
        given = {"name": emotion, "texts": f"{emotion}.json", "contrast": "*.json", "cue": "I feel"}
        concept = Concept.model_validate(given, context={"folder": options.data})
        read = runner.direction(concept.source)
        by_pca = runner.direction(replace(concept.source, method="pca"))
        print(
            f"{emotion}: held-out accuracy",
            *(f"{d.accuracy[d.layers()].mean():.2f}" for d in (read, by_pca)),
            "(mean, pca)",
        )
        for prompt in PROMPTS:
            # Like the one that was read, it is much the same in every layer.
            noise = np.tile(rng.normal(size=read.unit.shape[1]), (len(read.unit), 1))
            random = Source(vector=replace(read, unit=noise / np.linalg.norm(noise[0])).to_bytes())
            plain = Request((Message("user", prompt),), 32)
            asked += [replace(plain, steering=(Push(s, options.intensity),)) for s in (concept.source, random)]
            asked += [
                plain,
                replace(plain, messages=(Message("system", Concept(name=emotion).in_words), *plain.messages)),
            ]
    replies = [reply.text for reply in runner.answer(asked)]
    known = dict(zip(distinct := list(dict.fromkeys(replies)), judged(distinct), strict=True))
    shares = np.array([known[reply] for reply in replies]).reshape(len(EMOTIONS), len(PROMPTS), 4, -1)
    own = np.stack([shares[at, :, :, at] for at in range(len(EMOTIONS))])
    print("share of the concept: steered, random vector, neutral, prompt only")
    for name, means in zip((*EMOTIONS, "all"), (*own.mean(1), own.mean((0, 1))), strict=True):
        print(f"  {name:10}", *(f"{mean:.2f}" for mean in means))
    lead = (own[:, :, 0] - own[:, :, 1]).ravel()
    low, high = paired_interval(lead, [str(at) for at in range(len(lead))], 1)
    print(f"steered less random: {lead.mean():+.3f} ({low:+.3f} to {high:+.3f})")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--data", required=True)
    parser.add_argument("--model", default="hf:HuggingFaceTB/SmolLM2-360M-Instruct")
    parser.add_argument("--intensity", type=float, default=1.0)
    main(parser.parse_args())
