"""How a spec names a model."""

from pathlib import Path
from typing import Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from stackelberg_core.errors import did_you_mean
from stackelberg_core.hashing import digest
from stackelberg_core.settings import Device, Settings

PROVIDERS = ("hf", "openai", "anthropic", "gemini", "openrouter", "ollama", "vllm")


class Price(Settings):
    """US dollars. The parts add up."""

    per_call: float = Field(0, ge=0)
    input: float = Field(0, ge=0)
    """Per million prompt tokens."""
    output: float = Field(0, ge=0)
    """Per million reply tokens."""


class ModelConfig(Settings):
    id: str
    """`provider:name`, where the provider is hf, openai, anthropic, gemini, openrouter, ollama or vllm."""
    base_url: str | None = Field(None, pattern=r"^https?://[^@\s]+$")
    """Another endpoint that speaks the provider's protocol. It gets a key only through `api_key_env`."""
    api_key_env: str | None = Field(None, pattern=r"^[A-Za-z_][A-Za-z0-9_]*$")
    """The name of the environment variable that holds the key."""
    concurrency: int = Field(16, ge=1, le=4096)
    """Calls in flight to a hosted model, from each worker."""
    timeout: float = Field(300, gt=0)
    """Seconds to wait for a hosted model's reply."""
    requests_per_minute: float | None = Field(None, gt=0)
    tokens_per_minute: float | None = Field(None, gt=0)
    reasoning_effort: Literal["none", "minimal", "low", "medium", "high"] | None = None
    """For a hosted model that thinks before it answers. Unset, the provider's default applies."""
    thinking_tokens: int = Field(8192, ge=0, le=16_000)
    """What such a model may spend on thoughts, beyond a module's `max_tokens`."""
    price: Price | None = None
    """Looked up when absent. Local models are free."""
    device: Device = "auto"
    dtype: Literal["auto", "float32", "bfloat16", "float16"] = "auto"
    cache_gb: float | None = Field(None, gt=0)
    """Memory for a local model's shared prefixes."""
    thinking: bool = False
    """Lets a local model that has a thinking mode use it."""
    truncate: Literal["left", "middle", "right"] | None = None
    """Which part of an input to drop when it does not fit a local model. Unset, that is an error."""

    @model_validator(mode="before")
    @classmethod
    def _accept_bare_id(cls, given: Any) -> Any:
        return {"id": given} if isinstance(given, str) else given

    @field_validator("id")
    @classmethod
    def _check_provider(cls, value: str) -> str:
        provider, _, name = value.partition(":")
        if not name:
            raise ValueError(f"write {value!r} as provider:name, such as hf:{value} or openai:{value}.")
        if provider not in PROVIDERS:
            raise ValueError(f"unknown provider {provider!r}. {did_you_mean(provider, PROVIDERS)}")
        return value

    @model_validator(mode="after")
    def _check_options_apply(self) -> Self:
        hosted = "base_url", "api_key_env", "requests_per_minute", "tokens_per_minute", "reasoning_effort"
        foreign = hosted if self.is_local else ("cache_gb", "thinking", "truncate")
        if given := [name for name in foreign if getattr(self, name)]:
            raise ValueError(f"{given[0]} does not apply to {self.provider}: models; remove it.")
        if self.provider == "vllm" and not self.base_url:
            raise ValueError("a vllm: model needs base_url, such as http://127.0.0.1:8000/v1.")
        return self

    @property
    def provider(self) -> str:
        return self.id.partition(":")[0]

    @property
    def name(self) -> str:
        return self.id.partition(":")[2]

    @property
    def is_local(self) -> bool:
        return self.provider == "hf"

    @property
    def is_steerable(self) -> bool:
        return self.provider in ("hf", "vllm")

    def fingerprint(self) -> str:
        """A hash of all that can change a reply, including the files of a model in a folder."""
        files = sorted(Path(self.name).glob("*.*")) if self.is_local else []
        stamps = [(file.name, file.stat().st_size, file.stat().st_mtime_ns) for file in files]
        thinking = self.thinking, self.reasoning_effort, self.thinking_tokens
        return digest(self.id, self.base_url, self.dtype, thinking, self.truncate, stamps)
