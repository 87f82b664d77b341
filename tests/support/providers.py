"""Loopback servers that speak each provider's own format. A test says what happens, and a dialect how that looks."""

import json
import threading
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@dataclass
class Says:
    text: str = "fine"
    ending: str = "stop"  # or length, or refusal
    thought: int = 0  # hidden tokens
    wrote: int = 3


READ = 11
TOO_LONG, BAD_KEY, BROKE, BUSY, LIMITED, NO_TEMPERATURE, ODD_ROW, NO_MODEL = range(8)


class OpenAI:
    path, key_variable, key_header = "/v1", "OPENAI_API_KEY", "Authorization"

    def asked(self, body):
        limit, schema = body["max_completion_tokens"], body.get("response_format", {}).get("json_schema", {})
        return limit, body.get("temperature"), schema.get("schema"), body["messages"][0]["content"]

    def reply(self, says):
        refusal = says.ending == "refusal"
        message = {
            "role": "assistant",
            "content": None if refusal else says.text,
            "refusal": "No." if refusal else None,
        }
        usage = {"prompt_tokens": READ, "completion_tokens": says.wrote + says.thought, "total_tokens": 0}
        usage["completion_tokens_details"] = {"reasoning_tokens": says.thought}
        choice = {"index": 0, "message": message, "finish_reason": "stop" if refusal else says.ending}
        return {"id": "1", "object": "chat.completion", "created": 0, "model": "m", "choices": [choice], "usage": usage}

    def error(self, kind, key):
        status, code, message = {
            TOO_LONG: (400, "context_length_exceeded", "This model's maximum context length is 8192 tokens."),
            BAD_KEY: (401, "invalid_api_key", f"Incorrect API key provided: {key}."),
            BROKE: (429, "insufficient_quota", "You exceeded your current quota."),
            BUSY: (503, None, "The engine is currently overloaded."),
            LIMITED: (429, "rate_limit_exceeded", "Rate limit reached for requests."),
            NO_TEMPERATURE: (400, "unsupported_value", "Unsupported value: 'temperature' does not support 0."),
            ODD_ROW: (400, None, "We could not parse the JSON body of your request."),
            NO_MODEL: (404, "model_not_found", "The model does not exist."),
        }[kind]
        return status, {"error": {"message": message, "type": "error", "param": None, "code": code}}


class OpenRouter(OpenAI):
    path, key_variable = "/api/v1", "OPENROUTER_API_KEY"

    def error(self, kind, key):
        status, body = (
            (402, {"error": {"message": "Insufficient credits."}}) if kind == BROKE else super().error(kind, key)
        )
        # An upstream failure can come after the 200 has been sent.
        return 200 if kind == BUSY else status, {"error": {"code": status, "message": body["error"]["message"]}}


class Anthropic:
    path, key_variable, key_header = "", "ANTHROPIC_API_KEY", "x-api-key"

    def asked(self, body):
        schema = body.get("output_config", {}).get("format", {}).get("schema")
        return body["max_tokens"], body.get("temperature"), schema, body["system"]

    def reply(self, says):
        content = [{"type": "thinking", "thinking": "hm", "signature": "s"}] * bool(says.thought)
        content += [{"type": "text", "text": says.text}] * bool(says.text)
        ending = {"stop": "end_turn", "length": "max_tokens", "refusal": "refusal"}[says.ending]
        usage = {"input_tokens": READ, "output_tokens": says.wrote + says.thought}
        shared = {"id": "msg_1", "type": "message", "role": "assistant", "model": "m", "stop_sequence": None}
        return shared | {"content": content, "stop_reason": ending, "usage": usage}

    def error(self, kind, key):
        status, name, message = {
            TOO_LONG: (400, "invalid_request_error", "prompt is too long: 200082 tokens > 200000 maximum"),
            BAD_KEY: (401, "authentication_error", f"invalid x-api-key {key}"),
            BROKE: (400, "invalid_request_error", "Your credit balance is too low to access the Anthropic API."),
            BUSY: (529, "overloaded_error", "Overloaded"),
            LIMITED: (429, "rate_limit_error", "This request would exceed your rate limit."),
            NO_TEMPERATURE: (
                400,
                "invalid_request_error",
                "`temperature` may only be set to 1 when thinking is enabled.",
            ),
            ODD_ROW: (400, "invalid_request_error", "messages: text content blocks must be non-empty"),
            NO_MODEL: (404, "not_found_error", "model: m"),
        }[kind]
        return status, {"type": "error", "error": {"type": name, "message": message}}


class Gemini:
    path, key_variable, key_header = "", "GEMINI_API_KEY", "x-goog-api-key"

    def asked(self, body):
        config = body["generationConfig"]
        schema = config.get("responseJsonSchema") or config.get("responseSchema")
        return (
            config["maxOutputTokens"],
            config.get("temperature"),
            schema,
            body["systemInstruction"]["parts"][0]["text"],
        )

    def reply(self, says):
        usage = {"promptTokenCount": READ, "candidatesTokenCount": says.wrote, "thoughtsTokenCount": says.thought}
        ending = {"stop": "STOP", "length": "MAX_TOKENS", "refusal": "SAFETY"}[says.ending]
        content = {"role": "model", "parts": [{"text": says.text}]}
        return {"candidates": [{"content": content, "finishReason": ending}], "usageMetadata": usage}

    def error(self, kind, key):
        status, name, message = {
            TOO_LONG: (
                400,
                "INVALID_ARGUMENT",
                "The input token count (9) exceeds the maximum number of tokens allowed (8).",
            ),
            BAD_KEY: (400, "INVALID_ARGUMENT", f"API key not valid. Please pass a valid API key. {key}"),
            BROKE: (403, "PERMISSION_DENIED", "This API method requires billing to be enabled."),
            BUSY: (503, "UNAVAILABLE", "The model is overloaded."),
            LIMITED: (429, "RESOURCE_EXHAUSTED", "You exceeded your current quota."),
            NO_TEMPERATURE: (400, "INVALID_ARGUMENT", "Unable to submit request because of its temperature."),
            ODD_ROW: (400, "INVALID_ARGUMENT", "contents.parts must not be empty."),
            NO_MODEL: (404, "NOT_FOUND", "models/m is not found."),
        }[kind]
        retry = [{"@type": "type.googleapis.com/google.rpc.RetryInfo", "retryDelay": "7s"}] * (kind == LIMITED)
        return status, {"error": {"code": status, "message": message, "status": name, "details": retry}}


class Ollama:
    path, key_variable, key_header = "", "OLLAMA_API_KEY", "Authorization"

    def asked(self, body):
        options = body["options"]
        return options["num_predict"], options.get("temperature"), body.get("format"), body["messages"][0]["content"]

    def reply(self, says):
        message = {"role": "assistant", "content": says.text} | ({"thinking": "hm"} if says.thought else {})
        counts = {"prompt_eval_count": READ, "eval_count": says.wrote + says.thought}
        shared = {"model": "m", "created_at": "2026-01-01T00:00:00.000000Z", "done": True}
        return shared | counts | {"message": message, "done_reason": says.ending}

    def error(self, kind, key):
        status, body = OpenAI().error(kind, key)
        return 402 if kind == BROKE else status, {"error": body["error"]["message"]}


DIALECTS = {
    "openai": OpenAI(),
    "openrouter": OpenRouter(),
    "anthropic": Anthropic(),
    "gemini": Gemini(),
    "ollama": Ollama(),
}


class Provider(ThreadingHTTPServer):
    """`script` is a function of what was asked: (token limit, temperature, schema, system message)."""

    daemon_threads = True

    def __init__(self, name):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.name, self.dialect, self.script, self.retry_after = name, DIALECTS[name], lambda *_: Says(), "7"
        self.bodies, self.headers = [], []
        self.url = f"http://127.0.0.1:{self.server_port}{self.dialect.path}"
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        server, dialect = self.server, self.server.dialect
        server.bodies.append(body := json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
        server.headers.append(self.headers)
        event = server.script(*dialect.asked(body))
        key = self.headers.get(dialect.key_header)
        status, payload = (200, dialect.reply(event)) if isinstance(event, Says) else dialect.error(event, key)
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        if event == LIMITED and server.name != "gemini":
            self.send_header("Retry-After", server.retry_after)
        self.end_headers()
        self.wfile.write(json.dumps(payload).encode())

    def log_message(self, *_):
        pass
