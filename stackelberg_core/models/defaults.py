"""The models that a user's settings name, for commands that have no spec."""

from typing import Any

from pydantic import ValidationError

from stackelberg_core.environment import environment
from stackelberg_core.errors import UserError
from stackelberg_core.models.config import PROVIDERS, ModelConfig
from stackelberg_core.settings import explain

DEFAULT_MODEL = "hf:HuggingFaceTB/SmolLM2-360M-Instruct"
DEFAULT_EMBEDDER = "hf:sentence-transformers/all-MiniLM-L6-v2"


def default_model(role: str, *asked: str | None) -> ModelConfig:
    """The first of `asked` that is given, or else the settings' model for `role`, or else their model for all."""
    settings = environment()
    usual = DEFAULT_EMBEDDER if role == "embedding" else settings.model or DEFAULT_MODEL
    given: Any = next(filter(None, asked), None) or getattr(settings, f"{role}_model", None) or usual
    given = {"id": given} if isinstance(given, str) else dict(given)
    if settings.provider and str(given.get("id")).partition(":")[0] not in PROVIDERS:
        given["id"] = f"{settings.provider}:{given.get('id')}"
    try:
        return ModelConfig.model_validate(given)
    except ValidationError as error:
        raise UserError(f"The {role} model: {explain(error)}") from None
