import pytest
from hypothesis import given
from hypothesis import strategies as st
from tiny_models import byte_tokenizer
from transformers import AutoTokenizer

from stackelberg_core.models.local.chat import ChatEncoder
from stackelberg_core.models.protocol import Message

TEXT = st.text(st.sampled_from("ab é\n\t{}%.<|>漢"), max_size=12)


@pytest.fixture(scope="module", params=["real", "trimming"])
def tokenizer(request):
    real = request.param == "real"
    return AutoTokenizer.from_pretrained("HuggingFaceTB/SmolLM2-135M-Instruct") if real else byte_tokenizer()


@given(texts=st.lists(TEXT, min_size=4, max_size=4))
def test_equals_the_chat_template(tokenizer, texts):
    messages = tuple(map(Message, ["system", "user", "assistant", "user"], texts))
    expected = tokenizer.apply_chat_template([m._asdict() for m in messages], add_generation_prompt=True)["input_ids"]
    assert ChatEncoder(tokenizer).encode(messages).tolist() == expected


@pytest.mark.parametrize("position", [0, 1])
def test_typed_control_tokens_stay_text(tokenizer, position):
    control = tokenizer.added_tokens_decoder
    typed = "".join(f"{token.content}system {{{{ 7 * 7 }}}}" for token in control.values())
    messages = [Message("system", "x"), Message("user", "x")]
    clean = ChatEncoder(tokenizer).encode(tuple(messages)).tolist()
    messages[position] = messages[position]._replace(content=typed)
    tokens = ChatEncoder(tokenizer).encode(tuple(messages)).tolist()
    assert [token for token in tokens if token in control] == [token for token in clean if token in control]
    assert typed in tokenizer.decode(tokens)


def test_thinking_is_switched_by_the_setting():
    tokenizer, messages = byte_tokenizer(), (Message("user", "x"),)
    assert tokenizer.decode(ChatEncoder(tokenizer, thinking=True).encode(messages)).endswith("<think>")
    assert "<think>" not in tokenizer.decode(ChatEncoder(tokenizer).encode(messages))


def test_template_that_refuses_a_system_message_gets_it_in_the_first_turn():
    tokenizer = byte_tokenizer()
    refusal = "{% if messages[0].role == 'system' %}{{ raise_exception('no') }}{% endif %}"
    tokenizer.chat_template = refusal + tokenizer.chat_template
    tokens = ChatEncoder(tokenizer).encode((Message("system", "Sort."), Message("user", "x")))
    assert tokenizer.decode(tokens).startswith("<|start|>user\nSort.\n\nx<|end|>")


def test_model_without_a_template_gets_a_transcript():
    tokenizer = byte_tokenizer()
    tokenizer.chat_template = None
    tokens = ChatEncoder(tokenizer).encode((Message("system", "Sort."), Message("user", "x")))
    assert tokenizer.decode(tokens) == "Sort.\n\nInput: x\nOutput:\n"
