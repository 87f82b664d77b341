from contextlib import ExitStack
from dataclasses import replace

import numpy as np
import pytest
import torch
from tiny_models import PACKED, PLAIN, byte_tokenizer, greedy_text, label_logprobs, prompt_of, tiny_model

from stackelberg_core.errors import UserError
from stackelberg_core.models.directions import Direction, Push, Source
from stackelberg_core.models.local.runner import Runner
from stackelberg_core.models.protocol import Message, Request, stimulus_chats

TOKENIZER = byte_tokenizer()
UP = Source(("up", "high above", "sky", "a tall tower"), ("down", "low", "in the cellar", "pit"), cue="So")
HOT = Source(("fire", "the sun", "lava", "oven"), ("ice", "snow falls", "frost", "cold"), method="pca")
BLOCKS = {"gpt2": "transformer.h", "mamba": "backbone.layers", "t5": "decoder.block"}


def blocks_of(model, name):
    return model.get_submodule(BLOCKS.get(name, "model.layers"))


def states_of(output):
    return output[0] if isinstance(output, tuple) else output


@pytest.mark.parametrize("name", [*PACKED, *PLAIN])
def test_rows_of_one_batch_are_steered_as_plain_hooks_would_one_by_one(name):
    reference, runner = tiny_model(name), Runner(tiny_model(name), TOKENIZER, cache_gb=0.002)
    steerings = [(), (Push(UP, 1.0),), (Push(UP, -2.0, (-1,)),), (Push(UP, 1.0), Push(HOT, 1.5, (0,)))]
    chats = [(Message("user", text),) for text in ("the same start", "the same start, and more")]
    asked = [Request(c, 4, labels, steering=s) for c in chats for s in steerings for labels in ((), ("ab", "ac", "b"))]
    replies = runner.answer(asked)
    for request, reply in zip(asked, replies, strict=True):
        with ExitStack() as hooks:
            for push in request.steering:
                for block, offset in zip(
                    blocks_of(reference, name), runner.direction(push.source).offsets(push), strict=True
                ):
                    add = torch.from_numpy(offset)
                    hooks.enter_context(
                        block.register_forward_hook(lambda _, __, out, add=add: [states_of(out).add_(add), out][1])
                    )
            if request.choices:
                assert reply.logprobs == pytest.approx(label_logprobs(reference, TOKENIZER, request), abs=3e-3)
            else:
                assert reply.text == greedy_text(reference, TOKENIZER, request)
    assert len({reply.logprobs for reply in replies if reply.logprobs}) == len(chats) * len(steerings)


@pytest.mark.parametrize("name", ["llama", "gemma3"])
def test_a_direction_is_read_at_each_blocks_last_real_token(name):
    reference, seen = tiny_model(name), []
    for block in blocks_of(reference, name):
        block.register_forward_hook(lambda _, __, out: seen.append(states_of(out)[0, -1].detach()))
    for chat in stimulus_chats(UP):
        reference(torch.tensor([prompt_of(TOKENIZER, Request(chat)) + TOKENIZER.encode(UP.cue)]))
    states = torch.stack(seen).view(8, 2, -1)
    expected = torch.nn.functional.normalize(states[:4].mean(0) - states[4:].mean(0), dim=-1)
    direction = Runner(tiny_model(name), TOKENIZER, cache_gb=0.002).direction(UP)
    np.testing.assert_allclose(direction.unit, expected, atol=1e-4)
    np.testing.assert_allclose(direction.norm, np.median(states.norm(dim=-1), axis=0), rtol=1e-4)


@pytest.mark.parametrize(("slots", "step"), [(110, 512), (4000, 512), (4000, 12)])
def test_twins_share_their_lower_layers_and_answer_as_if_alone(slots, step):
    """With short steps, replies ride along with prompts whose lower layers are skipped."""

    def runner():
        model = tiny_model("llama", num_hidden_layers=6)
        made = Runner(model, TOKENIZER, cache_gb=slots * 6 * 2 * 32 * 4 / 2**30)
        assert made.direction(UP)
        model.model.layers[0].mlp.register_forward_hook(lambda _, __, out: computed.append(out.shape[1]))
        return made

    computed, rng = [], np.random.default_rng(0)
    steerings = [(), *((Push(UP, size),) for size in (-1, 1, 2)), (Push(UP, 2, (1,)),), (Push(UP, 2, (5,)),)]
    chats = [(Message("user", text),) for text in ("one long start", "one long start, and more", "two")]
    asked = [Request(c, 6, labels, steering=s) for c in chats for s in steerings for labels in ((), ("ab", "ac"))]
    together, alone, expected = runner(), runner(), {}
    together.engine.sizes = replace(together.engine.sizes, step_tokens=step)
    for request in asked:
        alone.forget()
        (expected[request],) = alone.answer([request])
    for _ in range(12):
        batch = [asked[at] for at in rng.integers(len(asked), size=7)]
        for request, reply in zip(batch, together.answer(batch), strict=True):
            assert reply.text == expected[request].text
            assert reply.logprobs == pytest.approx(expected[request].logprobs, abs=2e-3)
    together.forget()
    computed.clear()
    together.answer([Request(chats[0], 1, steering=steering) for steering in steerings[:4]])
    assert sum(computed) == len(prompt_of(TOKENIZER, Request(chats[0])))


def test_intensity_zero_is_no_steering_to_the_last_bit():
    request = Request((Message("user", "hello"),), choices=("a", "b"))
    replies = [
        Runner(tiny_model("llama").bfloat16(), TOKENIZER, cache_gb=0.002).answer([replace(request, steering=steering)])
        for steering in ((), (Push(UP, 0.0),), (Push(UP, 0.5),))
    ]
    assert replies[0] == replies[1] != replies[2]


@pytest.mark.parametrize("method", ["mean", "pca"])
@pytest.mark.parametrize("sign", [1, -1])
def test_a_planted_direction_is_found_and_noise_scores_chance(method, sign):
    states = np.random.default_rng(0).normal(size=(100, 2, 60)).astype(np.float32) + 50
    states[:30, 0, 7] += 8 * sign
    direction = Direction.of_states(states, Source(("",) * 30, ("",) * 70, method=method))
    assert direction.unit[0, 7] * sign > 0.9
    assert direction.accuracy.tolist() == pytest.approx([1, 0.5], abs=0.12)


def test_intensity_is_a_share_of_the_residual_over_the_middle_third():
    direction = Direction(np.eye(32, dtype=np.float32), np.full(32, 60, np.float32), np.ones(32, np.float32))
    offsets = Direction.from_bytes(direction.to_bytes(concept="x")).offsets(Push(UP, 0.5))
    assert offsets.any(1).nonzero()[0].tolist() == list(range(10, 22))
    assert offsets.sum() == pytest.approx(30)
    with pytest.raises(UserError, match="0 to 31"):
        direction.offsets(Push(UP, 1, (32,)))
    with pytest.raises(UserError, match="Read it again"):
        Runner(tiny_model("llama"), TOKENIZER, cache_gb=0.002).direction(Source(vector=direction.to_bytes()))
