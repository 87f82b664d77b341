"""Answers a batch of requests with a transformers model."""

from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from itertools import islice
from typing import Any, TypeVar

import numpy as np
import torch

from stackelberg_core.errors import ContextError, ModelError
from stackelberg_core.hashing import digest
from stackelberg_core.models.directions import Direction, Floats, Push, Source
from stackelberg_core.models.local.chat import ChatEncoder, Tokens
from stackelberg_core.models.local.jobs import Engine, Generation, Read
from stackelberg_core.models.local.labels import Fork, LabelTree
from stackelberg_core.models.local.loading import default_cache_bytes
from stackelberg_core.models.local.packed import PackedEngine, pool_shape
from stackelberg_core.models.local.plain import PlainEngine
from stackelberg_core.models.local.residual import Offsets
from stackelberg_core.models.protocol import Message, Reply, Request, stimulus_chats
from stackelberg_core.models.truncation import Truncation, head_and_tail

T = TypeVar("T")


class Runner:
    def __init__(
        self,
        model: Any,
        tokenizer: Any,
        *,
        cache_gb: float | None = None,
        thinking: bool = False,
        truncate: Truncation | None = None,
    ) -> None:
        self._tokenizer, self._truncate = tokenizer, truncate
        self.encoder = ChatEncoder(tokenizer, thinking)
        config = model.config.get_text_config()
        self._context = getattr(config, "max_position_embeddings", None) or tokenizer.model_max_length
        self._reply_shares_context = not config.is_encoder_decoder
        self._ends = {tokenizer.eos_token_id, *np.ravel(model.generation_config.eos_token_id or []).tolist()}
        self._end = self._end_of_turn()
        self._device, self._dtype = model.device, model.dtype
        self.direction, self._offsets = lru_cache(maxsize=64)(self._direction), lru_cache(maxsize=256)(self._sum)
        self._tree = lru_cache(maxsize=64)(self._build_tree)
        cache_bytes = int(cache_gb * 2**30) if cache_gb else default_cache_bytes(model)
        shape = pool_shape(model)
        # Enough to fill many steps, yet few enough that progress shows and a stop is heard within seconds.
        self.batch_requests = 4096 if model.device.type == "cuda" else 96
        self.engine: Engine = PackedEngine(model, shape, cache_bytes) if shape else PlainEngine(model)

    def answer(self, requests: Sequence[Request]) -> list[Reply | ContextError]:
        replies: dict[int, Reply | ContextError] = {}
        prompts: dict[int, Tokens] = {}
        for index, prompt in enumerate(self.encoder.encode_all([request.messages for request in requests])):
            try:
                prompts[index] = self._within_context(requests[index], prompt)
            except ContextError as error:
                replies[index] = error
        for wants_label, work in ((True, self._choose), (False, self._write)):
            if indices := [index for index in prompts if bool(requests[index].choices) == wants_label]:
                replies.update(zip(indices, work([(requests[i], prompts[i]) for i in indices]), strict=True))
        return [replies[index] for index in range(len(requests))]

    def forget(self) -> None:
        """Empty every cache, as a benchmark needs."""
        self.encoder.forget()
        self.engine.forget()

    def _direction(self, source: Source) -> Direction:
        if source.vector:
            return Direction.from_bytes(source.vector).fitting(self.engine.residual.shape)
        cue = Fork(self.encoder.encode_text(source.cue), [0])
        requests = [Request(messages, len(cue.path) + 1) for messages in stimulus_chats(source)]
        reads = [Read(self._within_context(r, self.encoder.encode(r.messages)), cue) for r in requests]
        return Direction.of_states(self._within_memory(partial(self._states, reads)), source)

    def _states(self, reads: Sequence[Read]) -> Floats:
        """At each read's last token, [reads, layers, width]."""
        with self.engine.residual.recording() as recorded:
            self.engine.read(reads)
        return torch.stack(list(map(torch.cat, recorded)), dim=1).numpy()[np.argsort(self.engine.read_order(reads))]

    def _sum(self, pushes: tuple[Push, ...]) -> Offsets | None:
        values = np.sum([self.direction(push.source).offsets(push) for push in pushes], axis=0)
        if not values.any():
            return None
        key, layers = bytes.fromhex(digest([push.key for push in pushes])), values.any(1).nonzero()[0]
        return Offsets(key, frozenset(layers.tolist()), torch.from_numpy(values).to(self._device, self._dtype))

    def _choose(self, jobs: list[tuple[Request, Tokens]]) -> list[Reply]:
        reads = [Read(p, fork, self._offsets(r.steering)) for r, p in jobs for fork in self._tree(r.choices).forks]
        logits, replies = iter(self._within_memory(partial(self.engine.read, reads))), []
        for request, prompt in jobs:
            tree = self._tree(request.choices)
            logprobs = tree.logprobs(list(islice(logits, len(tree.forks))))
            best = int(logprobs.argmax())
            replies.append(Reply(request.choices[best], len(prompt), tree.lengths[best], False, (*logprobs.tolist(),)))
        return replies

    def _write(self, jobs: list[tuple[Request, Tokens]]) -> list[Reply]:
        generations = [
            Generation(
                p, r.max_tokens, partial(self._is_complete, r.stop), r.temperature, r.seed, self._offsets(r.steering)
            )
            for r, p in jobs
        ]
        self._within_memory(partial(self.engine.generate, generations))
        replies = []
        for (request, prompt), generation in zip(jobs, generations, strict=True):
            text = self._decode([token for token in generation.tokens if token not in self._ends])
            replies.append(Reply(request.until_stop(text), len(prompt), len(generation.tokens), not generation.stopped))
        return replies

    def _is_complete(self, stops: tuple[str, ...], tokens: list[int]) -> bool:
        if tokens[-1] in self._ends:
            return True
        # A token holds at least one byte, so a stop string that has just ended lies in this many of them.
        return any(stop in self._decode(tokens[-len(stop.encode()) - 1 :]) for stop in stops)

    def _decode(self, tokens: list[int]) -> str:
        return str(self._tokenizer.decode(tokens, skip_special_tokens=True))

    def _within_context(self, request: Request, prompt: Tokens) -> Tokens:
        reply = max(self._tree(request.choices).lengths) if request.choices else request.max_tokens
        room = self._context - reply * self._reply_shares_context
        if len(prompt) <= room:
            return prompt
        *earlier, (role, content) = request.messages
        text = self.encoder.encode_text(content).tolist()
        keep = len(text) - (len(prompt) - room)
        while self._truncate and keep > 0:
            shorter = "".join(map(self._decode, head_and_tail(text, keep, self._truncate)))
            cut = self.encoder.encode((*earlier, Message(role, shorter)))
            if len(cut) <= room:
                return cut
            keep -= len(cut) - room
        mend = "lower max_tokens" if self._truncate else "lower max_tokens, or set the model's truncate"
        raise ContextError(
            f"The prompt has {len(prompt):,} tokens and the reply up to {reply:,}, but the model reads at most "
            f"{self._context:,}. Shorten the prompt, {mend}."
        )

    def _build_tree(self, choices: tuple[str, ...]) -> LabelTree:
        return LabelTree([self.encoder.encode_text(choice).tolist() for choice in choices], self._end)

    def _end_of_turn(self) -> int:
        """The token that follows an answer in this model's prompts, which is not always its `eos_token`."""
        question, answer = Message("user", "?"), self.encoder.encode_text("yes").tolist()
        asked = self.encoder.encode((question,))
        rest = self.encoder.encode((question, Message("assistant", "yes"), question))[len(asked) :].tolist()
        return int(next((t for t in rest[len(answer) :] if t in self._ends), self._tokenizer.eos_token_id))

    def _within_memory(self, work: Callable[[], T]) -> T:
        while True:
            try:
                return work()
            except RuntimeError as error:
                # Only CUDA has its own class for this; the CPU and MPS allocators say so in words.
                if not any(words in str(error) for words in ("out of memory", "can't allocate memory")):
                    raise
                if not self.engine.shrink():
                    raise ModelError(
                        "The model ran out of memory. Lower its cache_gb, or pick a smaller one."
                    ) from error
            torch.cuda.empty_cache()
