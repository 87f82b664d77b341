import random
from dataclasses import replace

import pytest
import torch
from tiny_models import PACKED, PLAIN, byte_tokenizer, greedy_text, label_logprobs, tiny_model

from stackelberg_core.errors import ContextError, ModelError, UserError
from stackelberg_core.models.local.packed import PackedEngine, Sizes
from stackelberg_core.models.local.runner import Runner
from stackelberg_core.models.protocol import Message, Request

NO_CUDA = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
DEVICES = ["cpu", pytest.param("cuda", marks=NO_CUDA)]
LABELS = ("card", "card lost", "cash", "refund")
TOKENIZER = byte_tokenizer()
CRAMPED = Sizes(step_tokens=23, rows=3, prefill_block=5, decode_block=2, keys_at_once=64, guessed_tokens=6)


def requests(count, **options):
    """Requests that share prefixes to every degree, exact repeats included."""
    rng = random.Random(0)
    made = []
    for _ in range(count):
        system = Message("system", rng.choice(["Be brief.", "Be brief and kind.", "Sort it."]))
        demo = [Message("user", "hello"), Message("assistant", "card")] * rng.randrange(2)
        text = " ".join(rng.choices(["my", "card", "is", "gone"], k=rng.randrange(1, 7)))
        made.append(Request((system, *demo, Message("user", text)), max_tokens=rng.randrange(1, 9), **options))
    return [*made, made[0]]


def runner_for(name="llama", device="cpu", **options):
    return Runner(tiny_model(name, device), TOKENIZER, **{"cache_gb": 0.002} | options)


def texts(replies):
    return [reply.text for reply in replies]


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("name", [*PACKED, *PLAIN])
def test_answers_equal_plain_transformers(name, device):
    reference, runner = tiny_model(name, device), runner_for(name, device)
    assert isinstance(runner.engine, PackedEngine) == (name in PACKED)
    to_write, to_choose = requests(10), requests(10, choices=LABELS)
    replies = runner.answer(to_write + to_choose)
    assert texts(replies[: len(to_write)]) == [greedy_text(reference, TOKENIZER, request) for request in to_write]
    for request, reply in zip(to_choose, replies[len(to_write) :], strict=True):
        expected = label_logprobs(reference, TOKENIZER, request)
        assert reply.logprobs == pytest.approx(expected, abs=2e-3)
        assert reply.text == LABELS[expected.index(max(expected))]


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("options", [{}, {"choices": LABELS}, {"temperature": 1.0, "seed": 3}])
def test_batch_and_cache_size_change_nothing(options, device):
    asked = requests(40, **options)
    alone = runner_for(device=device)
    expected = [alone.answer([request])[0].text for request in asked]
    cramped = runner_for(device=device, cache_gb=200 * 512 / 2**30)
    cramped.engine.sizes = CRAMPED
    assert texts(runner_for(device=device).answer(asked)) == expected
    assert texts(cramped.answer(asked)) == expected
    assert texts(cramped.answer(asked[::-1])) == expected[::-1]


def test_guessed_tokens_save_steps_and_change_nothing():
    model, steps = tiny_model("llama"), []
    model.lm_head.weight.data[4:] = 0  # so few tokens are left that the reply must repeat itself
    request = replace(requests(1)[0], max_tokens=60)
    expected = greedy_text(model, TOKENIZER, request)
    runner = Runner(model, TOKENIZER, cache_gb=0.002)
    model.register_forward_pre_hook(lambda *_: steps.append(1))
    assert texts(runner.answer([request])) == [expected]
    assert len(steps) < 55


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("name", PACKED)
def test_fused_layers_stay_close_in_bfloat16(name, device):
    asked = requests(20, choices=LABELS)
    runner = Runner(tiny_model(name, device).bfloat16(), TOKENIZER, cache_gb=0.002)
    pairs = zip(runner.answer(asked), runner_for(name, device).answer(asked), strict=True)
    gaps = torch.tensor([[low.logprobs, exact.logprobs] for low, exact in pairs]).exp().diff(dim=1).abs()
    assert gaps.mean() < 0.03


def test_fused_layers_still_show_their_weights():
    model = tiny_model("llama").bfloat16()
    expected = model.lm_head.weight.clone()
    Runner(model, TOKENIZER, cache_gb=0.002)
    assert torch.equal(model.lm_head.weight, expected)


def test_sampling_follows_the_seed_and_the_distribution():
    runner, request = runner_for(), replace(requests(1)[0], max_tokens=1, temperature=1.0)
    drawn = texts(runner.answer([replace(request, seed=seed) for seed in range(1500)]))
    logits = tiny_model("llama")(torch.tensor(runner.encoder.encode(request.messages))[None].long()).logits[0, -1]
    likeliest = TOKENIZER.decode([int(logits.argmax())])
    chance = sum(p for token, p in enumerate(logits.softmax(0).tolist()) if TOKENIZER.decode([token]) == likeliest)
    assert drawn.count(likeliest) / len(drawn) == pytest.approx(chance, abs=0.04)
    assert len(set(drawn)) > 5


def test_a_shared_prefix_is_computed_once_across_calls():
    runner, system = runner_for(), Message("system", "x" * 300)
    runner.answer([Request((system, Message("user", text)), choices=("a", "b")) for text in "pq"])
    first = runner.engine.computed_tokens
    runner.answer([Request((system, Message("user", "r")), choices=("a", "b"))])
    assert 300 < first < 350
    assert runner.engine.computed_tokens - first == len("r") + len("\nassistant\n") + 2


@pytest.mark.parametrize("name", ["llama", "mistral"])
def test_stop_string_ends_the_reply(name):
    runner, request = runner_for(name), replace(requests(1)[0], max_tokens=40)
    whole = runner.answer([request])[0]
    stop = next(letter for letter in whole.text[3:] if letter.isalnum())
    cut = runner.answer([replace(request, stop=(stop,))])[0]
    assert cut.text == whole.text[: whole.text.index(stop)]
    assert cut.output_tokens < whole.output_tokens
    assert (whole.truncated, cut.truncated) == (True, False)


def test_input_over_the_context_fails_alone():
    long = Request((Message("user", "a" * 600),), max_tokens=4)
    refused, answered = runner_for().answer([long, requests(1)[0]])
    assert isinstance(refused, ContextError)
    assert "at most 512" in str(refused)
    assert answered.output_tokens > 0


@pytest.mark.parametrize(
    ("side", "kept"), [("left", "b" * 488), ("right", "a" * 488), ("middle", "a" * 244 + "b" * 244)]
)
def test_truncation_drops_the_named_side(side, kept):
    runner = runner_for(truncate=side)
    long, short = (Request((Message("user", text),), max_tokens=5) for text in ("a" * 600 + "b" * 600, kept))
    assert len(runner.encoder.encode(short.messages)) == 507
    cut, expected = runner.answer([long, short])
    assert cut == expected


def test_request_larger_than_the_cache_names_the_setting():
    with pytest.raises(UserError, match="cache_gb"):
        runner_for(cache_gb=1e-5).answer(requests(1))


@pytest.mark.parametrize("name", ["llama", "mistral"])
@pytest.mark.parametrize("options", [{}, {"choices": LABELS}])
def test_backs_off_when_memory_runs_out(name, options):
    model, failures = tiny_model(name), []
    runner = Runner(model, TOKENIZER, cache_gb=0.002)

    def run_out(_module, inputs):
        if inputs[0].numel() > 150:
            failures.append(inputs[0].numel())
            raise torch.OutOfMemoryError("CUDA out of memory")

    model.get_input_embeddings().register_forward_pre_hook(run_out)
    asked = requests(20, **options)
    assert texts(runner.answer(asked)) == texts(runner_for(name).answer(asked))
    assert failures


def test_gives_up_when_nothing_fits():
    model = tiny_model("llama")
    runner = Runner(model, TOKENIZER, cache_gb=0.002)
    model.register_forward_pre_hook(lambda *_: torch.empty(2**60, dtype=torch.uint8))
    with pytest.raises(ModelError, match="out of memory"):
        runner.answer(requests(1))
