"""Settings that belong to a machine or a user. None of them changes a spec's result."""

import os
import tomllib
from pathlib import Path
from typing import Annotated, Any

from platformdirs import user_config_path
from pydantic import Field, SecretStr, ValidationError
from pydantic_settings import BaseSettings, SettingsConfigDict, TomlConfigSettingsSource

from stackelberg_core.errors import UserError, did_you_mean

Workers = Annotated[int, Field(ge=0, le=256)] | Annotated[str, Field(pattern=r"^(tcp|tls)://\S+$")]
TEMPORARY_SERVER = "STACKELBERG_TEMPORARY_SERVER"  # set while PREFECT_API_URL names this command's own server
_Model = str | dict[str, Any] | None  # an id, or all of a model's settings


class Environment(BaseSettings):
    """Each is read from `STACKELBERG_` and its name in capitals, or else from the user's settings file."""

    model_config = SettingsConfigDict(env_prefix="STACKELBERG_", env_ignore_empty=True)

    home: str = ".stackelberg"
    redis_url: SecretStr | None = None
    cache_gb: float = Field(4, gt=0)
    cache_memory_mb: float = Field(64, gt=0)
    cache_days: float = Field(30, gt=0)
    workers: Workers = 0
    provider: str | None = None
    model: _Model = None
    structure_model: _Model = None
    wording_model: _Model = None
    tighten_model: _Model = None
    judge_model: _Model = None
    embedding_model: _Model = None

    @classmethod
    def settings_customise_sources(cls, settings_cls: type[BaseSettings], *_: Any, **sources: Any) -> tuple[Any, ...]:
        return sources["env_settings"], TomlConfigSettingsSource(settings_cls, settings_file())


def shares_prefect_server() -> bool:
    return bool(os.environ.get("PREFECT_API_URL")) and TEMPORARY_SERVER not in os.environ


def settings_file() -> Path:
    return Path(os.environ.get("STACKELBERG_SETTINGS") or user_config_path("stackelberg") / "settings.toml")


def environment() -> Environment:
    try:
        return Environment()
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise UserError(f"{settings_file()} is not valid TOML in UTF-8: {error}") from None
    except ValidationError as error:
        mistake = error.errors()[0]
        variable = f"STACKELBERG_{(name := str(mistake['loc'][0])).upper()}"
        hint = did_you_mean(name, Environment.model_fields) if mistake["type"] == "extra_forbidden" else ""
        where = variable if os.environ.get(variable) else f"{settings_file()}: {name}"
        raise UserError(f"{where}: {mistake['msg']}. {hint}".strip()) from None
