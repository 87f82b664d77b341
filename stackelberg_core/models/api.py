"""Hosted models, through any-llm."""

import asyncio
import json
import os
from collections.abc import Sequence
from contextlib import suppress
from functools import reduce
from typing import Any

import tenacity
from any_llm import AnyLLM
from any_llm import exceptions as known
from any_llm.types.completion import ChatCompletion
from pydantic import ValidationError

from stackelberg_core.errors import ModelError, needs_extra
from stackelberg_core.models.config import ModelConfig
from stackelberg_core.models.failures import is_refusal, refused_parameters, translate
from stackelberg_core.models.protocol import Reply, Request, TransientError

_SMALLEST_OLLAMA_CONTEXT = 4096
_LONGEST_EMBEDDED = 6000  # characters


def _give_up(state: tenacity.RetryCallState) -> None:
    raise ModelError(f"The model keeps failing: {state.outcome and state.outcome.exception()}")


# For the calls that do not go through the gateway, which retries all others.
insisting = tenacity.retry(
    retry=tenacity.retry_if_exception_type(TransientError),
    wait=tenacity.wait_random_exponential(max=30),
    stop=tenacity.stop_after_attempt(5),
    retry_error_callback=_give_up,
)


class HostedModel:
    def __init__(self, config: ModelConfig) -> None:
        self._config, key = config, _api_key(config)
        self._refused = {"seed"} if config.provider == "anthropic" else set()
        # The gateway owns retries and the clock. Ollama's client has neither setting, and takes its key as a header.
        options: dict[str, Any] = {"max_retries": 0}
        self._settings: dict[str, Any] = {"timeout": config.timeout + 1}
        if config.provider == "ollama":
            options, self._settings = {"headers": {"authorization": f"Bearer {key}"} if key else {}}, {}
        if config.reasoning_effort:
            self._settings["reasoning_effort"] = config.reasoning_effort
        try:
            self._client = AnyLLM.create(config.provider, key, config.base_url, unified_exceptions=True, **options)
        except known.MissingApiKeyError as error:
            raise ModelError(f"{config.id} needs a key. Set the environment variable {error.env_var_name}.") from None
        except ImportError:
            raise ModelError(needs_extra(config.id, config.provider)) from None
        names = [*self._client.ENV_API_KEY_NAME.split("/"), "OLLAMA_API_KEY"]
        self._keys = list(filter(None, [key, *map(os.environ.get, names)]))

    async def complete(self, request: Request) -> Reply:
        return self._reply(await self._ask(request), request)

    def _reply(self, completion: ChatCompletion | None, request: Request) -> Reply:
        if completion is None:
            return Reply("", refused=True)
        return _read(completion, request, may_think_more=self._config.thinking_tokens > request.thinking_tokens)

    async def _ask(self, request: Request, **more: Any) -> ChatCompletion | None:
        """None is a refusal."""
        parameters = {name: value for name, value in _parameters(request).items() if name not in self._refused}
        if self._config.provider == "anthropic" and request.temperature > 1:
            parameters.pop("temperature", None)  # 1 is its default and its limit, and a refusal would drop it for all
        messages: list[Any] = [message._asdict() for message in request.messages]
        if self._config.provider == "ollama":
            self._widen_context(request)
        try:
            async with asyncio.timeout(self._config.timeout):
                completion: ChatCompletion = await self._client.acompletion(
                    self._config.name, messages, **parameters, **self._settings, **more
                )
        except TimeoutError:
            raise TransientError(f"no reply within {self._config.timeout:g} s", billed=True) from None
        except ValidationError:  # such as an error sent with status 200
            raise TransientError("the reply was not a completion", billed=True) from None
        except known.AnyLLMError as error:
            message = self._without_keys(error.message)
            if refused := refused_parameters(error) & parameters.keys():
                self._refused |= refused
                raise TransientError(message) from None
            if is_refusal(error):
                return None
            raise translate(error, self._config.id, message) from None
        return completion

    @insisting
    async def embed(self, texts: Sequence[str]) -> tuple[list[list[float]], int]:
        """The vectors, and the tokens billed."""
        try:
            found = await self._client.aembedding(self._config.name, [text[:_LONGEST_EMBEDDED] for text in texts])
        except NotImplementedError:
            raise ModelError(f"{self._config.provider} has no embeddings. Name another embedding model.") from None
        except known.AnyLLMError as error:
            failure = translate(error, self._config.id, self._without_keys(error.message))
            raise (failure if isinstance(failure, TransientError) else ModelError(failure)) from None
        vectors = [item.embedding for item in sorted(found.data, key=lambda item: item.index)]
        return vectors, found.usage.prompt_tokens if found.usage else 0

    def _without_keys(self, message: str) -> str:
        """Providers quote a rejected key."""
        return reduce(lambda text, key: text.replace(key, "[key]"), self._keys, message)[:500]

    async def close(self) -> None:
        sdk = self._client.client  # type: ignore[attr-defined]
        await (sdk.aio.aclose() if self._config.provider == "gemini" else sdk.close())

    def _widen_context(self, request: Request) -> None:
        """Ollama drops what does not fit without an error. The size only grows, since a change reloads the model."""
        needed = sum(len(message.content.encode()) // 2 + 8 for message in request.messages) + request.longest_reply
        self._settings["num_ctx"] = max(
            self._settings.get("num_ctx", _SMALLEST_OLLAMA_CONTEXT), 2 ** needed.bit_length()
        )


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


def _read(completion: ChatCompletion, request: Request, *, may_think_more: bool) -> Reply:
    if not completion.choices:
        raise TransientError("the reply was empty", billed=True)
    choice, usage = completion.choices[0], completion.usage
    text = whole = choice.message.content or ""
    # Without a count from the server, a token per byte keeps the budget safe.
    counted = usage if usage and usage.prompt_tokens + usage.completion_tokens else None
    read = counted.prompt_tokens if counted else sum(len(message.content.encode()) for message in request.messages)
    wrote = counted.completion_tokens if counted else min(len(text.encode()), request.longest_reply)
    if choice.message.refusal or choice.finish_reason == "content_filter":
        return Reply("", read, wrote, refused=True)
    text = _chosen(text, request.choices) if request.choices else request.until_stop(text)
    reply = Reply(text, read, wrote, choice.finish_reason == "length")
    if reply.truncated and wrote < request.longest_reply / 2:
        raise TransientError("the reply was cut short", partial=reply)
    hidden = usage and usage.completion_tokens_details and usage.completion_tokens_details.reasoning_tokens
    if reply.truncated and may_think_more and (hidden or choice.message.reasoning or not whole or "<think>" in whole):
        raise TransientError("the reply's tokens went on thinking", partial=reply, needs_room=True)
    if not (whole or wrote or request.stop):
        raise TransientError("the reply was empty", partial=reply)
    return reply


def _chosen(text: str, choices: tuple[str, ...]) -> str:
    """The choice in a reply, also from a server that ignored the schema. Anything else is left as it is."""
    with suppress(ValueError, TypeError, KeyError):
        text = str(json.loads(text)["answer"])
    if text in choices:
        return text
    padding = " \t\r\n.\"'`*"
    return {choice.strip(padding).casefold(): choice for choice in choices}.get(text.strip(padding).casefold(), text)
