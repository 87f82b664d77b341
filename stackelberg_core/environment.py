"""Settings that belong to a machine and not to a spec. None of them changes a result."""

from typing import Annotated, Literal

from pydantic import Field, SecretStr, ValidationError
from pydantic_settings import BaseSettings, SettingsConfigDict

from stackelberg_core.errors import UserError

Workers = Annotated[int, Field(ge=0, le=256)] | Annotated[str, Field(pattern=r"^(tcp|tls)://\S+$")]


class Environment(BaseSettings):
    """Each is read from `STACKELBERG_` and its name in capitals."""

    model_config = SettingsConfigDict(env_prefix="STACKELBERG_", env_ignore_empty=True)

    home: str = ".stackelberg"
    redis_url: SecretStr | None = None
    cache_gb: float = Field(4, gt=0)
    cache_memory_mb: float = Field(64, gt=0)
    cache_days: float = Field(30, gt=0)
    workers: Workers = 0
    log_format: Literal["text", "json"] = "text"


def environment() -> Environment:
    try:
        return Environment()
    except ValidationError as error:
        mistake = error.errors()[0]
        raise UserError(f"STACKELBERG_{str(mistake['loc'][0]).upper()}: {mistake['msg']}.") from None
