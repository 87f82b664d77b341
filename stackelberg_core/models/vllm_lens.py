"""A vLLM server, steered through the vllm-lens plugin."""

import asyncio
import base64
import json
from typing import Any

import numpy as np

from stackelberg_core.errors import ModelError, needs_extra
from stackelberg_core.hashing import digest
from stackelberg_core.models.api import HostedModel, insisting
from stackelberg_core.models.config import ModelConfig
from stackelberg_core.models.directions import Direction, Floats, Source
from stackelberg_core.models.protocol import Message, Reply, Request, stimulus_chats


class LensModel(HostedModel):
    def __init__(self, config: ModelConfig) -> None:
        super().__init__(config)
        self._directions: dict[Source, Direction] = {}
        self._reading, self._slots = asyncio.Lock(), asyncio.Semaphore(config.concurrency)

    async def complete(self, request: Request) -> Reply:
        if not request.steering:
            return await super().complete(request)
        offsets = np.sum([(await self.direction(push.source)).offsets(push) for push in request.steering], axis=0)
        layers = offsets.any(1).nonzero()[0]
        vector = {"activations": _encoded(offsets[layers]), "layer_indices": layers.tolist()}
        # The plugin keeps a steered request from reading the prefix cache, but not from writing to it.
        body = {"vllm_xargs": {"apply_steering_vectors": json.dumps([vector])}}
        salt = {"cache_salt": digest(request.steering_keys)}
        return self._reply(await self._ask(request, extra_body=body | salt), request)

    async def direction(self, source: Source) -> Direction:
        async with self._reading:
            if source not in self._directions:
                self._directions[source] = await self._read(source)
        return self._directions[source]

    async def _read(self, source: Source) -> Direction:
        if source.vector:
            # Asking for one state also proves that the plugin is there: without it, vLLM would ignore the vector.
            state = await self._state((Message("user", "?"),), "")
            return Direction.from_bytes(source.vector).fitting(state.shape)
        states = await asyncio.gather(*(self._state(chat, source.cue) for chat in stimulus_chats(source)))
        return Direction.of_states(np.stack(states), source)

    @insisting
    async def _state(self, chat: tuple[Message, ...], cue: str) -> Floats:
        """At the last token, [layers, width]."""
        body: dict[str, Any] = {"vllm_xargs": {"output_residual_stream": "true"}}
        if cue:
            chat += (Message("assistant", cue),)
            body |= {"continue_final_message": True, "add_generation_prompt": False}
        async with self._slots:
            completion = await self._ask(Request(chat, max_tokens=1), extra_body=body)
        if not (captured := getattr(completion, "activations", None)):
            raise ModelError(f"{self._config.id} sent no activations. Install vllm-lens beside the server's vLLM.")
        return _decoded(captured["residual_stream"])[:, -1]


def _encoded(values: Floats) -> dict[str, Any]:
    return {"data": base64.b64encode(values.tobytes()).decode(), "dtype": "float32", "shape": values.shape}


def _decoded(tensor: dict[str, Any]) -> Floats:
    try:
        import zstandard
    except ImportError:
        raise ModelError(needs_extra("Steering a vllm: model", "vllm")) from None
    values = np.frombuffer(zstandard.decompress(base64.b64decode(tensor["data"])), tensor["dtype"])
    if tensor["original_dtype"] == "torch.bfloat16":  # sent as int16, and the top half of a float32
        values = (values.astype(np.int32) << 16).view(np.float32)
    return values.astype(np.float32).reshape(tensor["shape"])
