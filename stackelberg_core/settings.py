"""The base of everything that users write in a spec."""

from collections.abc import Sequence
from typing import Annotated, Any, Protocol

from pydantic import BaseModel, ConfigDict, Field, model_validator

from stackelberg_core.errors import did_you_mean

Name = Annotated[str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9_.-]{0,63}$")]
Device = Annotated[str, Field(pattern=r"^(auto|cpu|mps|cuda(:\d+)?)$")]
_PATTERN_HINTS = {
    "device": "write auto, cpu, mps, cuda, or one GPU such as cuda:1.",
    "name": "use up to 64 of the letters a to z, digits, dots, dashes and underscores.",
    "[key]": "start a module's name with a letter, and use only letters, digits, dashes and underscores.",
    "base_url": "write it as http://host/path or https://host/path, with no user or password.",
    "api_key_env": "give the name of the environment variable that holds the key, not the key.",
}


class Settings(BaseModel):
    """Immutable, and refuses an unknown key with the nearest known one."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, use_attribute_docstrings=True)

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, given: Any) -> Any:
        for key in given if isinstance(given, dict) else ():
            if key not in cls.model_fields:
                raise ValueError(f"unknown key {key!r}. {did_you_mean(str(key), cls.model_fields)}")
        return given


class _Invalid(Protocol):
    def errors(self) -> Sequence[Any]: ...


def explain(error: _Invalid) -> str:
    """One line per mistake, each naming its field. Values are left out, since one may be a pasted key."""
    lines = []
    for mistake in error.errors()[:10]:
        field = ".".join(map(str, mistake["loc"]))
        message = mistake["msg"].removeprefix("Value error, ")
        if mistake["type"] == "string_pattern_mismatch":
            message = _PATTERN_HINTS.get(str(mistake["loc"][-1]), message)
        lines.append(f"{field}: {message}" if field else message)
    return "\n".join(lines)
