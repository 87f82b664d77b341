"""The engines that we are measured against. Each takes requests and returns their texts."""

import json
from concurrent.futures import ThreadPoolExecutor
from itertools import groupby
from urllib.request import Request as Post
from urllib.request import urlopen

import torch
from transformers import ContinuousBatchingConfig, GenerationConfig


def prompts_of(tokenizer, requests):
    chats = [[message._asdict() for message in request.messages] for request in requests]
    return tokenizer.apply_chat_template(chats, add_generation_prompt=True, return_dict=False)


def transformers_generate(model, tokenizer, requests, batch_size):
    """Batches of similar length, with choices enforced by a mask on the logits."""
    prompts, texts = prompts_of(tokenizer, requests), {}
    order = sorted(range(len(requests)), key=lambda i: (requests[i].choices, requests[i].max_tokens, len(prompts[i])))
    for (choices, max_tokens), alike in groupby(order, lambda i: (requests[i].choices, requests[i].max_tokens)):
        indices = list(alike)
        for start in range(0, len(indices), batch_size):
            batch = indices[start : start + batch_size]
            inputs = tokenizer.pad({"input_ids": [prompts[i] for i in batch]}, padding_side="left", return_tensors="pt")
            width = inputs["input_ids"].shape[1]
            written = model.generate(
                **inputs.to(model.device),
                max_new_tokens=max_tokens,
                do_sample=False,
                eos_token_id=tokenizer.eos_token_id,
                pad_token_id=tokenizer.eos_token_id,
                logits_processor=[_only_choices(tokenizer, choices, width)] if choices else None,
            )
            texts.update(zip(batch, tokenizer.batch_decode(written[:, width:], skip_special_tokens=True), strict=True))
    return [texts[index] for index in range(len(requests))]


def _only_choices(tokenizer, choices, width):
    end = tokenizer.eos_token_id
    labels = [[*tokenizer.encode(choice, add_special_tokens=False), end] for choice in choices]

    def mask(ids, logits):
        allowed = []
        for row, so_far in enumerate(ids[:, width:].tolist()):
            following = [label[len(so_far)] for label in labels if label[:-1][: len(so_far)] == so_far]
            allowed += [(row, token) for token in following or [end]]
        rows, tokens = torch.tensor(allowed, device=ids.device).T
        return torch.full_like(logits, -torch.inf).index_put_((rows, tokens), logits[rows, tokens])

    return mask


def transformers_continuous(model, tokenizer, requests, **settings):
    """`generate_batch`: paged attention with prefix sharing. It cannot enforce choices."""
    config = GenerationConfig(
        max_new_tokens=requests[0].max_tokens,
        do_sample=False,
        eos_token_id=tokenizer.eos_token_id,
        pad_token_id=tokenizer.eos_token_id,
    )
    with model.continuous_batching_context_manager(
        generation_config=config, continuous_batching_config=ContinuousBatchingConfig(**settings)
    ) as manager:
        # Start-up, graph capture and compilation are left out, as they are for us.
        yield
        ids = [manager.add_request(prompt) for prompt in prompts_of(tokenizer, requests)]
        done = {}
        while len(done) < len(ids):
            result = manager.get_result(timeout=120)
            if result.is_finished():
                done[result.request_id] = result.generated_tokens
        yield tokenizer.batch_decode([done[name] for name in ids], skip_special_tokens=True)


def llama_cpp(url, tokenizer, requests):
    """Fills every slot of the server, after emptying each. Start it with `--slot-save-path` and `--cache-ram 0`."""

    def post(path, body):
        with urlopen(Post(url + path, json.dumps(body).encode(), {"Content-Type": "application/json"})) as reply:
            return json.load(reply)

    def complete(request, prompt):
        body = {"prompt": prompt, "n_predict": request.max_tokens, "temperature": 0, "cache_prompt": True}
        if request.choices:
            body["grammar"] = "root ::= " + " | ".join(map(json.dumps, request.choices))
        return post("/completion", body)["content"]

    with urlopen(url + "/slots") as reply:
        slots = len(json.load(reply))
    for slot in range(slots):
        post(f"/slots/{slot}?action=erase", {})
    # Sorted, so that its prefix cache sees alike prompts one after another.
    prompts = prompts_of(tokenizer, requests)
    order = sorted(range(len(prompts)), key=prompts.__getitem__)
    with ThreadPoolExecutor(slots) as pool:
        texts = dict(zip(order, pool.map(lambda i: complete(requests[i], prompts[i]), order), strict=True))
    return [texts[index] for index in range(len(requests))]
