"""Randomly initialized models of real architectures, and what plain transformers answers with them."""

import torch
import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

TEMPLATE = (
    "{% for m in messages %}<|start|>{{ m.role }}\n{{ m.content | trim }}<|end|>\n{% endfor %}"
    "<|start|>assistant\n{% if enable_thinking %}<think>{% endif %}"
)
SIZES = {
    "vocab_size": 260,
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 16,
    "max_position_embeddings": 512,
    "initializer_range": 0.3,
}
PACKED = {
    "llama": lambda: transformers.LlamaConfig(**SIZES),
    "qwen2": lambda: transformers.Qwen2Config(**SIZES),
    "qwen3": lambda: transformers.Qwen3Config(**SIZES),
    "gemma": lambda: transformers.GemmaConfig(**SIZES, tie_word_embeddings=False),
    "gpt2": lambda: transformers.GPT2Config(
        vocab_size=260, n_embd=64, n_layer=2, n_head=4, n_positions=512, initializer_range=0.3
    ),
}
PLAIN = {
    "gemma3": lambda: transformers.Gemma3TextConfig(**SIZES, sliding_window=16, tie_word_embeddings=False),
    "mistral": lambda: transformers.MistralConfig(**SIZES, sliding_window=16),
    "mamba": lambda: transformers.MambaConfig(
        vocab_size=260, hidden_size=32, num_hidden_layers=2, state_size=4, initializer_range=0.5
    ),
    "t5": lambda: transformers.T5Config(
        vocab_size=260, d_model=32, d_kv=8, d_ff=64, num_layers=2, num_heads=4, decoder_start_token_id=0
    ),
}


def byte_tokenizer():
    vocabulary = {letter: index for index, letter in enumerate(sorted(pre_tokenizers.ByteLevel.alphabet()))}
    core = Tokenizer(models.BPE(vocabulary, []))
    core.pre_tokenizer, core.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    core.add_special_tokens(["<|start|>", "<|end|>"])
    core.add_tokens(["<think>"])
    return transformers.PreTrainedTokenizerFast(tokenizer_object=core, eos_token="<|end|>", chat_template=TEMPLATE)


def tiny_model(name, device="cpu", **changes):
    torch.manual_seed(0)
    config = (PACKED | PLAIN)[name]()
    config.update(changes)
    kind = transformers.AutoModelForSeq2SeqLM if config.is_encoder_decoder else transformers.AutoModelForCausalLM
    model = kind.from_config(config).to(device).eval()
    model.generation_config.eos_token_id = byte_tokenizer().eos_token_id
    return model


def prompt_of(tokenizer, request):
    turns = [message._asdict() for message in request.messages]
    return tokenizer.apply_chat_template(turns, add_generation_prompt=True, return_dict=False)


@torch.inference_mode()
def next_logits(model, prompt, reply):
    if model.config.is_encoder_decoder:
        inputs = {"input_ids": [prompt], "decoder_input_ids": [[0, *reply]]}
    else:
        inputs = {"input_ids": [prompt + reply]}
    return model(**{name: torch.tensor(ids, device=model.device) for name, ids in inputs.items()}).logits[0, -1]


def greedy_text(model, tokenizer, request):
    prompt, reply = prompt_of(tokenizer, request), []
    while len(reply) < request.max_tokens and tokenizer.eos_token_id not in reply:
        reply.append(int(next_logits(model, prompt, reply).argmax()))
    return tokenizer.decode(reply, skip_special_tokens=True)


def label_logprobs(model, tokenizer, request):
    """Constrained decoding, one token and one label at a time."""
    prompt = prompt_of(tokenizer, request)
    labels = [[*tokenizer.encode(label, add_special_tokens=False), tokenizer.eos_token_id] for label in request.choices]
    totals = []
    for label in labels:
        total = 0.0
        for depth, token in enumerate(label):
            allowed = sorted({other[depth] for other in labels if other[:depth] == label[:depth]})
            if len(allowed) > 1:
                total += float(next_logits(model, prompt, label[:depth])[allowed].log_softmax(0)[allowed.index(token)])
        totals.append(total)
    return totals
