"""Times the local engine beside transformers and llama.cpp, each starting with an empty prefix cache.

python benchmarks/engine/run.py --data FOLDER [--llama-url URL] [--round FILE] [--random 8b]

FOLDER holds banking10/ and xquad_en/, each with train.jsonl and val.jsonl.
"""

import argparse
import copy
import resource
import time
from pathlib import Path

import peers
import torch
import transformers
import workloads

from stackelberg_core.models.local.loading import load_language_model, pick_device, pick_dtype
from stackelberg_core.models.local.runner import Runner

# The published shapes of Llama 3.2 1B and Llama 3.1 8B.
SHAPES = {
    "1b": {"hidden_size": 2048, "intermediate_size": 8192, "num_hidden_layers": 16, "tie_word_embeddings": True},
    "8b": {"hidden_size": 4096, "intermediate_size": 14336, "num_hidden_layers": 32},
}


def load(options):
    if not options.random:
        return load_language_model(options.model, dtype=options.dtype)
    torch.manual_seed(0)
    shared = {"vocab_size": 128256, "num_attention_heads": 32, "num_key_value_heads": 8}
    config = transformers.LlamaConfig(**SHAPES[options.random], **shared, max_position_embeddings=8192)
    with pick_device() as device:
        model = transformers.AutoModelForCausalLM.from_config(config, dtype=pick_dtype(device, options.dtype))
    return model.eval(), transformers.AutoTokenizer.from_pretrained(options.model)


def timed(work):
    wait = torch.cuda.synchronize if torch.cuda.is_available() else lambda: None
    wait()
    start = time.perf_counter()
    result = work()
    wait()
    return result, time.perf_counter() - start


def product_limit(model):
    """The best FLOP/s of plain matrix products with this model's widest weights."""
    weight = model.model.layers[0].mlp.up_proj.weight.detach()
    rates = []
    for rows in (256, 512, 1024, 8192):
        inputs = torch.randn(rows, weight.shape[1], dtype=weight.dtype, device=weight.device)
        for _ in range(3):
            _, seconds = timed(lambda x=inputs: [torch.nn.functional.linear(x, weight).shape for _ in range(10)])
            rates.append(20 * rows * weight.numel() / seconds)
    return max(rates)


def ours(runner, requests):
    runner.forget()
    size, ordered = runner.batch_requests, sorted(range(len(requests)), key=lambda index: requests[index].messages)
    texts = {}
    for start in range(0, len(ordered), size):
        batch = ordered[start : start + size]
        texts.update(zip(batch, (r.text for r in runner.answer([requests[i] for i in batch])), strict=True))
    return [texts[index] for index in range(len(requests))]


def report(name, texts, seconds, our_texts, our_rate):
    rate, same = len(texts) / seconds, sum(a.strip() == b.strip() for a, b in zip(texts, our_texts, strict=False))
    print(
        f"  {name:<42}{rate:9.2f} rows/s   we are {our_rate / rate:5.1f}x   same text {same}/{len(texts)}", flush=True
    )


def compare(name, requests, runner, model, tokenizer, limit, options):
    ours(runner, requests[: options.warm_rows])
    before = runner.engine.computed_tokens
    texts, seconds = timed(lambda: ours(runner, requests))
    rate, tokens = len(requests) / seconds, runner.engine.computed_tokens - before
    weights = sum(p.numel() for p in model.model.layers.parameters())
    print(f"{name}: {len(requests)} rows, {rate:.2f} rows/s, {tokens / seconds:,.0f} new tokens/s,", end=" ")
    print(f"{2 * weights * tokens / seconds / limit:.0%} of the product limit in the layers' weights alone", flush=True)
    few = requests[: options.generate_rows]
    for size in options.generate_batches:
        if model.device.type == "cuda":
            peers.transformers_generate(model, tokenizer, few[:size], size)
        result = timed(lambda size=size: peers.transformers_generate(model, tokenizer, few, size))
        report(f"transformers generate, batch {size}", *result, texts, rate)
    if options.llama_url:
        report("llama.cpp", *timed(lambda: peers.llama_cpp(options.llama_url, tokenizer, requests)), texts, rate)
    if name == "generation":
        few = requests[: options.continuous_rows]
        for size in options.continuous_tokens:
            for graphs in (False, True):
                steps = peers.transformers_continuous(
                    model, tokenizer, few, max_batch_tokens=size or None, use_cuda_graph=graphs
                )
                next(steps)
                label = f"continuous batching, {size} tokens{', graphs' * graphs}"
                report(label, *timed(lambda steps=steps: next(steps)), texts, rate)
                steps.close()


def peak_memory(runner, data):
    for rows in (300, 3000):
        ours(runner, workloads.choices(data, rows))
        on_device = torch.cuda.max_memory_allocated() if torch.cuda.is_available() else 0
        host = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
        print(f"peak memory after {rows} rows: host {host / 2**30:.2f} GiB, device {on_device / 2**30:.2f} GiB")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-360M-Instruct")
    parser.add_argument("--random", choices=SHAPES, help="random weights of this size, with --model's tokenizer")
    parser.add_argument("--dtype", default="auto")
    parser.add_argument("--cache-gb", type=float)
    parser.add_argument("--rows", type=int, default=150)
    parser.add_argument("--warm-rows", type=int, default=4)
    parser.add_argument("--only", nargs="*", default=["choices", "nearest", "generation"])
    parser.add_argument("--round", type=Path, help="requests saved by record_round.py")
    parser.add_argument("--llama-url")
    parser.add_argument("--generate-rows", type=int, default=24, help="its speed does not depend on their number")
    parser.add_argument("--generate-batches", type=int, nargs="*", default=[8])
    parser.add_argument("--continuous-tokens", type=int, nargs="*", default=[], help="0 is its default")
    parser.add_argument("--continuous-rows", type=int)
    parser.add_argument("--memory", action="store_true", help="measure peak memory instead")
    options = parser.parse_args()
    transformers.logging.set_verbosity_error()
    model, tokenizer = load(options)
    if options.memory:
        return peak_memory(Runner(model, tokenizer, cache_gb=options.cache_gb), options.data)
    runner, limit = Runner(copy.deepcopy(model), tokenizer, cache_gb=options.cache_gb), product_limit(model)
    versions = f"torch {torch.__version__}, transformers {transformers.__version__}"
    print(f"{model.device}, {model.dtype}, {versions}; product limit {limit / 1e9:,.0f} GFLOP/s")
    work = {name: getattr(workloads, name)(options.data, options.rows) for name in options.only}
    for name, requests in (work | ({"round": workloads.recorded(options.round)} if options.round else {})).items():
        compare(name, requests, runner, model, tokenizer, limit, options)
    return None


if __name__ == "__main__":
    main()
