"""Hosted models, through any-llm."""

import asyncio
import json
import os
import re
from contextlib import suppress
from typing import Any

from any_llm import AnyLLM
from any_llm import exceptions as failures
from any_llm.types.completion import ChatCompletion

from stackelberg_core.errors import CallError, ContextError, ModelError
from stackelberg_core.models.config import ModelConfig
from stackelberg_core.models.protocol import Reply, Request, TransientError

_OPTIONAL_PARAMETERS = ("temperature", "seed", "stop", "response_format")
_TRANSIENT_STATUSES = (408, 409, 425, 429)


class HostedModel:
    def __init__(self, config: ModelConfig) -> None:
        self._config, self._key = config, _api_key(config)
        self._refused = {"seed"} if config.provider == "anthropic" else set()
        # The gateway owns retries and the clock. Ollama's client has neither setting.
        options: dict[str, Any] = {} if config.provider == "ollama" else {"max_retries": 0}
        self._timeout: dict[str, Any] = {} if config.provider == "ollama" else {"timeout": config.timeout + 1}
        try:
            self._client = AnyLLM.create(
                config.provider, self._key, config.base_url, unified_exceptions=True, **options
            )
        except failures.MissingApiKeyError as error:
            raise ModelError(f"{config.id} needs a key. Set the environment variable {error.env_var_name}.") from None
        except ImportError:
            raise ModelError(f"{config.id} needs Stackelberg's {config.provider!r} extra. Install it.") from None
        self._key = self._key or os.environ.get(self._client.ENV_API_KEY_NAME)

    async def complete(self, request: Request) -> Reply:
        parameters = {name: value for name, value in _parameters(request).items() if name not in self._refused}
        messages: list[Any] = [message._asdict() for message in request.messages]
        try:
            async with asyncio.timeout(self._config.timeout):
                completion = await self._client.acompletion(self._config.name, messages, **parameters, **self._timeout)
        except TimeoutError:
            raise TransientError(f"no reply within {self._config.timeout:g} s", billed=True) from None
        except failures.AnyLLMError as error:
            raise self._translate(error, parameters) from None
        return _read(completion, request)

    async def close(self) -> None:
        sdk = self._client.client  # type: ignore[attr-defined]
        await (sdk.aio.aclose() if self._config.provider == "gemini" else sdk.close())

    def _translate(self, error: failures.AnyLLMError, sent: dict[str, Any]) -> Exception:
        # Providers quote a rejected key in their message.
        message = (error.message.replace(self._key, "[key]") if self._key else error.message)[:500]
        status = error.status_code
        if isinstance(error, failures.ContextLengthExceededError):
            return ContextError(f"The prompt is too long for {self._config.id}. Shorten it. {message}")
        if isinstance(error, failures.ContentFilterError):
            return CallError(message)
        if status == 400 or isinstance(error, failures.UnsupportedParameterError):
            # Reasoning models refuse a temperature, and some servers a schema.
            named = error.param or message
            if refused := {name for name in _OPTIONAL_PARAMETERS if name in sent and re.search(rf"\b{name}\b", named)}:
                self._refused |= refused
                return TransientError(message)
        permanent = status is not None and 400 <= status < 500 and status not in _TRANSIENT_STATUSES
        if permanent or error.code == "insufficient_quota" or isinstance(error, failures.UnsupportedParameterError):
            return ModelError(f"{self._config.id} refused the request. Check its name, key and quota. {message}")
        wait = 0.0
        with suppress(TypeError, ValueError):
            wait = float(getattr(error, "retry_after", None))  # type: ignore[arg-type]
        return TransientError(message, wait=wait)


def _api_key(config: ModelConfig) -> str | None:
    if config.api_key_env:
        if not (key := os.environ.get(config.api_key_env)):
            raise ModelError(f"{config.id}: the environment variable named by api_key_env is not set.")
        return key
    # With no key given, the client would send the provider's real one to somebody else's server.
    return "no-key-set" if config.base_url else None


def _parameters(request: Request) -> dict[str, Any]:
    parameters: dict[str, Any] = {"max_tokens": request.longest_reply, "seed": request.seed}
    if request.temperature != 1:
        parameters["temperature"] = request.temperature
    if request.choices:
        answer = {"answer": {"type": "string", "enum": list(request.choices)}}
        schema = {"type": "object", "properties": answer, "required": ["answer"], "additionalProperties": False}
        parameters["response_format"] = {
            "type": "json_schema",
            "json_schema": {"name": "choice", "strict": True, "schema": schema},
        }
    elif request.stop:
        parameters["stop"] = list(request.stop)
    return parameters


def _read(completion: ChatCompletion, request: Request) -> Reply:
    if not completion.choices:
        raise TransientError("the reply was empty", billed=True)
    choice, usage = completion.choices[0], completion.usage
    text = choice.message.content or ""
    # Without a count from the server, a token per byte keeps the budget safe.
    read = usage.prompt_tokens if usage else sum(len(message.content.encode()) for message in request.messages)
    wrote = usage.completion_tokens if usage else min(len(text.encode()), request.longest_reply)
    truncated = choice.finish_reason == "length"
    if request.choices:
        text = _chosen(text, request.choices)
    else:
        text = text[: min((text.index(stop) for stop in request.stop if stop in text), default=None)]
    reply = Reply(text, read, wrote, truncated)
    if truncated and wrote < request.longest_reply / 2:
        raise TransientError("the reply was cut short", billed=True, partial=reply)
    return reply


def _chosen(text: str, choices: tuple[str, ...]) -> str:
    """The choice in a reply, also from a server that ignored the schema. Anything else is left as it is."""
    with suppress(ValueError, TypeError, KeyError):
        text = str(json.loads(text)["answer"])
    if text in choices:
        return text
    padding = " \t\r\n.\"'`*"
    return {choice.strip(padding).casefold(): choice for choice in choices}.get(text.strip(padding).casefold(), text)
