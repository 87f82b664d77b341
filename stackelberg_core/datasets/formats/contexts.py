"""Cuts a long context by tokens, and marks the answer in it."""

import re
from collections.abc import Callable, Iterable
from functools import lru_cache
from typing import Any

from stackelberg_core.errors import UserError
from stackelberg_core.models.config import ModelConfig
from stackelberg_core.models.truncation import Truncation, head_and_tail

Spans = list[tuple[int, int]]  # each token's first character, and the one after its last

_ROUGH_TOKEN = re.compile(r"[\x00-\x7f]{1,4}|.")
_CHARACTERS_A_TOKEN, _SPARE_TOKENS = 6, 32
_WORD_EDGE = "(?:(?<![A-Za-z0-9])|(?![A-Za-z0-9]))"  # unlike \b, it holds everywhere in text without spaces


def token_spans(model: ModelConfig, text: str) -> Spans:
    """A hosted model's tokenizer is not at hand, so a token is taken to be four ASCII characters or one other."""
    if not model.is_local:
        return [found.span() for found in _ROUGH_TOKEN.finditer(text)]
    encoded = _tokenizer(model.name)(text, add_special_tokens=False, return_offsets_mapping=True, verbose=False)
    return list(encoded["offset_mapping"])


@lru_cache(maxsize=3)
def _tokenizer(name: str) -> Any:
    from transformers import AutoTokenizer

    from stackelberg_core.models.local.loading import load_pretrained

    if not (tokenizer := load_pretrained(name, AutoTokenizer)).is_fast:
        raise UserError(f"The tokenizer of hf:{name} does not say where its tokens lie. Pick another task model.")
    return tokenizer


def truncated(text: str, keep: int, side: Truncation, spans_in: Callable[[str], Spans]) -> str:
    """Only the ends that may be kept are tokenized, and the cut falls between characters."""
    window = _CHARACTERS_A_TOKEN * (keep + 2 * _SPARE_TOKENS)
    while window < len(text):
        ends = head_and_tail(text, window, side)
        if all(len(spans_in(end)) > keep * len(end) / window + _SPARE_TOKENS for end in ends if end):
            text = "".join(ends)
        window *= 2
    # The joined ends may take a token more than they did apart.
    while len(spans := spans_in(text)) > keep:
        head, tail = head_and_tail(spans, keep, side)
        start, stop = spans[len(head)][0], spans[-len(tail) - 1][1]
        text = (text[:start] + text[max(stop, start + 1) :]).strip() if start < len(text) else text[:-1]
    return text


def marked(context: str, answers: Iterable[str]) -> tuple[str, int]:
    """The context with a mark around each whole occurrence of an answer, in any letter case, and their number."""
    longest_first = sorted({answer.strip() for answer in answers} - {""}, key=len, reverse=True)
    pattern = "|".join(map(re.escape, longest_first)) or "(?!)"
    return re.subn(f"{_WORD_EDGE}(?:{pattern}){_WORD_EDGE}", r"<mark>\g<0></mark>", context, flags=re.IGNORECASE)
