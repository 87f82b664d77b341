"""A loopback server in OpenAI's format, playing a small task whose true scores are known.

Each parcel is of one kind. The task model names the right shelf for half of the kinds, and for the others only if its
instruction says how to handle that kind. The reflection model adds such a rule for a kind that it sees fail.
"""

import json
import random
import re
import threading
from collections import Counter
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import yaml

EASY, HARD = ("books", "shoes", "toys"), ("glassware", "seedlings", "batteries")
KINDS = EASY + HARD
INSTRUCTION = "Name the shelf."


def rows(count=240):
    return [{"input": f"parcel{n} of {KINDS[n % 6]}", "answer": f"shelf-{KINDS[n % 6]}"} for n in range(count)]


def rule(kind):
    return f"Shelve {kind} apart."


def answer(body):
    instruction, message = body["messages"][0]["content"], body["messages"][-1]["content"]
    if "Describe" in instruction:
        return f"It is {message}."
    kind = next((kind for kind in KINDS if kind in message), "nothing")
    taught = any(turn["content"] == f"shelf-{kind}" for turn in body["messages"])
    return f"shelf-{kind}" if kind in EASY or rule(kind) in instruction or taught else "no idea"


def shown_instruction(body):
    return re.search(r"```\n(.*?)\n```", body["messages"][0]["content"], re.DOTALL)[1]


def reflect(body):
    failing = [kind for kind in HARD if f"of {kind}" in body["messages"][0]["content"]]
    added = [rule(random.Random(body["seed"]).choice(failing))] if failing else []
    return "```\n" + " ".join([shown_instruction(body), *added]) + "\n```"


class Shop(ThreadingHTTPServer):
    """A model is a function of the request's body. It returns text, a dict of reply fields, or (status, error)."""

    daemon_threads = True
    request_queue_size = 256

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.models = {"task": answer, "reflection": reflect}
        self.requests, self.keys, self.billed, self.lock = [], set(), Counter(), threading.Lock()
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def handle_error(self, *_):
        """Clients that hang up are expected."""

    def model(self, name="task", **settings):
        return {"id": f"openai:{name}", "base_url": self.url, "price": {"per_call": 0.001}} | settings

    def asked(self, name):
        return [body for body in self.requests if body["model"] == name]

    def write_spec(self, folder, data_rows=None, **changes):
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in data_rows or rows()))
        spec = {
            "name": "shop",
            "data": "rows.jsonl",
            "budget": {"calls": 500},
            "models": {name: self.model(name) for name in ("task", "reflection")},
            "search": {"demos": 0},
            "modules": {"shelve": {"instruction": INSTRUCTION}},
        }
        (folder / "spec.yaml").write_text(yaml.safe_dump(spec | changes, sort_keys=False))
        return folder / "spec.yaml"


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        shop, body = self.server, json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if self.path.endswith("/embeddings"):
            data = [
                {"object": "embedding", "index": n, "embedding": shop.embed(t)} for n, t in enumerate(body["input"])
            ]
            return self.send(
                200, {"object": "list", "model": "e", "data": data, "usage": {"prompt_tokens": 1, "total_tokens": 1}}
            )
        with shop.lock:
            shop.requests.append(body)
            shop.keys.add(self.headers.get("Authorization"))
        reply = shop.models.get(body["model"], lambda _: (404, {"code": "model_not_found"}))(body)
        if isinstance(reply, tuple):
            return self.send(reply[0], {"error": {"message": "failed"} | reply[1]})
        reply = {"text": reply} if isinstance(reply, str) else reply
        read = sum(len(message["content"]) for message in body["messages"]) // 4 + 1
        wrote = reply.get("tokens", len(reply["text"]) // 4 + 1)
        with shop.lock:
            shop.billed.update(calls=1, tokens=read + wrote)
        choice = {"index": 0, "message": {"role": "assistant", "content": reply["text"]}}
        completion = {"id": "1", "object": "chat.completion", "created": 0, "model": body["model"]}
        completion["choices"] = [choice | {"finish_reason": reply.get("finish", "stop")}]
        completion["usage"] = {"prompt_tokens": read, "completion_tokens": wrote, "total_tokens": read + wrote}
        return self.send(200, completion)

    def send(self, status, payload):
        data = json.dumps(payload).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(data)))
        if status == 429:
            self.send_header("Retry-After", "7")
        self.end_headers()
        self.wfile.write(data)

    def log_message(self, *_):
        pass
