"""Turns messages into tokens, tokenizing each shared part once."""

import re
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np
from jinja2 import TemplateError
from numpy.typing import NDArray

from stackelberg_core.models.protocol import Message

Tokens = NDArray[np.int32]

# Unicode reserves these characters for a program's own use. Text is tokenized apart on each side of a cut.
_CUT, _SLOT = "\ufdd0", "\ufdd1"
_REMEMBERED_PIECES, _REMEMBERED_CHARACTERS = 16384, 2**25


class ChatEncoder:
    """Gives the tokens of `apply_chat_template`, except that control tokens typed in a message stay text."""

    def __init__(self, tokenizer: Any, thinking: bool = False) -> None:
        self._tokenizer, self._thinking = tokenizer, thinking
        added = tokenizer.added_tokens_decoder.values()
        control = [t for t in added if len(t.content) > 1 and (t.special or t.content[0] in "<[")]
        self._before_typed = _before([t.content for t in control])
        # Tokenizers split before these anyway, so the pieces can be tokenized and cached apart.
        self._before_piece = _before([t.content for t in control if not t.lstrip and not t.normalized])
        self._frame = lru_cache(maxsize=1024)(self._build_frame)
        self._known: dict[str, Tokens] = {}
        self._characters = 0

    def encode(self, messages: tuple[Message, ...]) -> Tokens:
        return self.encode_all([messages])[0]

    def encode_all(self, chats: Sequence[tuple[Message, ...]]) -> list[Tokens]:
        """Faster than one at a time, since the tokenizer runs in parallel."""
        parts = [self._shared_and_own(messages) for messages in chats]
        tokens = self._tokenize([piece for _, own in parts for piece in own])
        return [np.concatenate([shared, *(tokens[piece] for piece in own)]) for shared, own in parts]

    def encode_text(self, text: str) -> Tokens:
        return self._joined(self._escape(text).split(_CUT))

    def forget(self) -> None:
        self._frame.cache_clear()
        self._known.clear()

    def _shared_and_own(self, messages: tuple[Message, ...]) -> tuple[Tokens, list[str]]:
        role, content = messages[-1]
        body = content.strip()
        # Some templates trim a message, so its padding goes through the template.
        shared, head, tail = self._frame(messages[:-1], Message(role, content.replace(body, _SLOT, 1)))
        return shared, self._pieces(head + self._escape(body) + tail)

    def _build_frame(self, earlier: tuple[Message, ...], last: Message) -> tuple[Tokens, str, str]:
        """The tokens before the last message's piece, and that piece's text on each side of the message."""
        escaped = [Message(role, self._escape(content)) for role, content in earlier]
        before, _, tail = self._render([*escaped, last]).partition(_SLOT)
        *whole, head = self._before_piece.split(before)
        return self._joined(self._pieces("".join(whole))), head, tail

    def _render(self, messages: list[Message]) -> str:
        if not self._tokenizer.chat_template:
            return self._render_plain(messages)
        try:
            return self._apply_template(messages)
        except TemplateError:
            if messages[0].role != "system":
                raise
            # Gemma's template, for one, refuses a system message.
            system, first, *rest = messages
            return self._apply_template([Message(first.role, f"{system.content}\n\n{first.content}"), *rest])

    def _apply_template(self, messages: list[Message]) -> str:
        turns = [message._asdict() for message in messages]
        options = {"tokenize": False, "add_generation_prompt": True, "enable_thinking": self._thinking}
        return str(self._tokenizer.apply_chat_template(turns, **options))

    def _render_plain(self, messages: list[Message]) -> str:
        """Models with no chat template get a transcript, inside their usual start and end tokens."""
        forms = {"system": "{}\n\n", "user": "Input: {}\nOutput:\n", "assistant": "{}\n\n"}
        text = "".join(forms[role].format(content) for role, content in messages)
        usual = self._tokenizer.encode("a")
        start = self._tokenizer.bos_token if usual[0] == self._tokenizer.bos_token_id else ""
        end = self._tokenizer.eos_token if usual[-1] == self._tokenizer.eos_token_id else ""
        return f"{start}{text}{end}"

    def _escape(self, text: str) -> str:
        text = text.replace(_CUT, "\ufffd").replace(_SLOT, "\ufffd")
        first, *typed = self._before_typed.split(text)
        return first + "".join(part[0] + _CUT + part[1:] for part in typed)

    def _pieces(self, text: str) -> list[str]:
        return [piece for part in text.split(_CUT) for piece in self._before_piece.split(part)]

    def _joined(self, pieces: list[str]) -> Tokens:
        tokens = self._tokenize(pieces)
        return np.concatenate([tokens[piece] for piece in pieces])

    def _tokenize(self, pieces: list[str]) -> dict[str, Tokens]:
        """The cache, which now holds `pieces`."""
        if len(self._known) > _REMEMBERED_PIECES or self._characters > _REMEMBERED_CHARACTERS:
            self._known, self._characters = {}, 0
        if new := list({piece for piece in pieces if piece not in self._known}):
            self._characters += sum(map(len, new))
            encoded = self._tokenizer(new, add_special_tokens=False, return_attention_mask=False, verbose=False)
            self._known.update(zip(new, (np.array(ids, dtype=np.int32) for ids in encoded["input_ids"]), strict=True))
        return self._known


def _before(tokens: list[str]) -> re.Pattern[str]:
    if not tokens:
        return re.compile("(?!)")
    # Testing the first character alone keeps this quick for tokenizers with thousands of control tokens.
    firsts = re.escape("".join({token[0] for token in tokens}))
    return re.compile(f"(?=[{firsts}])(?={'|'.join(map(re.escape, tokens))})")
