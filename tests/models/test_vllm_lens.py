"""Against a loopback server that speaks vllm-lens 1.3's wire format."""

import base64
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest
import torch
import zstandard
from providers import OpenAI, Says

from stackelberg_core.errors import ModelError
from stackelberg_core.models.config import ModelConfig
from stackelberg_core.models.directions import Push, Source
from stackelberg_core.models.gateway import Gateway
from stackelberg_core.models.protocol import Message, Request

LONG = Source(tuple("x" * size for size in (8, 9, 10, 11)), tuple("x" * size for size in (1, 2, 3, 4)), cue="It is")


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        self.server.bodies.append(body := json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
        reply = OpenAI().reply(Says())
        if self.server.has_plugin and "output_residual_stream" in body.get("vllm_xargs", {}):
            states = torch.zeros(3, 5, 4, dtype=torch.bfloat16)  # layers, positions, width
            states[:, -1, 2] = -len(body["messages"][0]["content"])
            data = base64.b64encode(zstandard.compress(states.view(torch.int16).numpy().tobytes())).decode()
            tensor = {"data": data, "dtype": "int16", "original_dtype": "torch.bfloat16", "compression": "zstd"}
            reply["activations"] = {"residual_stream": tensor | {"shape": list(states.shape)}}
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(reply).encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def server():
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as running:
        running.bodies, running.has_plugin = [], True
        threading.Thread(target=running.serve_forever, args=(0.01,), daemon=True).start()
        yield running
        running.shutdown()


async def ask(server, *steerings):
    config = ModelConfig(id="vllm:big", base_url=f"http://127.0.0.1:{server.server_port}/v1", concurrency=2)
    async with Gateway({"task": config}) as gateway:
        return [await gateway.complete("task", Request((Message("user", "hi"),), steering=s)) for s in steerings]


async def test_a_direction_is_read_once_and_sent_with_its_own_cache_salt(server):
    replies = await ask(server, (Push(LONG, 2),), (Push(LONG, 1),), ())
    *readings, strong, weak, plain = server.bodies
    assert [reply.text for reply in replies] == ["fine"] * 3
    assert [(b["messages"][-1]["content"], b["continue_final_message"]) for b in readings] == [("It is", True)] * 8
    (vector,) = json.loads(strong["vllm_xargs"]["apply_steering_vectors"])
    sent = np.frombuffer(base64.b64decode(vector["activations"]["data"]), vector["activations"]["dtype"])
    assert (vector["layer_indices"], vector["activations"]["shape"], sent.tolist()) == ([1], [1, 4], [0, 0, -12, 0])
    assert len({strong["cache_salt"], weak["cache_salt"], plain.get("cache_salt")}) == 3
    assert "vllm_xargs" not in plain


async def test_a_server_without_the_plugin_is_not_taken_for_steered(server):
    server.has_plugin = False
    with pytest.raises(ModelError, match="Install vllm-lens"):
        await ask(server, (Push(LONG, 1),))
