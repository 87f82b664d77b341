"""What a provider's error means for the run."""

import re
import time
from contextlib import suppress
from email.utils import parsedate_to_datetime

from any_llm import exceptions as known

from stackelberg_core.errors import CallError, ContextError, ModelError
from stackelberg_core.models.protocol import TransientError

# How providers name each parameter that a request can do without.
_OPTIONAL_PARAMETERS = {
    "temperature": "temperature",
    "seed": "seed",
    "stop": "stop|stop_?sequences",
    "response_format": "response_format|output_config|output format|response_?(json_?)?schema|json mode",
}
_TOO_LONG = re.compile(r"prompt is too long|token count.*exceeds|exceeds? (the )?(available )?context", re.IGNORECASE)
_NO_MONEY = re.compile(r"insufficient_quota|credit balance is too low|API key not valid|API key expired")
_TRANSIENT_STATUSES, _BAD_REQUESTS = (408, 409, 425, 429), (400, 413, 422)


def refused_parameters(error: known.AnyLLMError) -> set[str]:
    """Reasoning models refuse a temperature, and some servers a schema."""
    if error.status_code != 400 and not isinstance(error, known.UnsupportedParameterError):
        return set()
    named = error.param or error.message
    return {name for name, words in _OPTIONAL_PARAMETERS.items() if re.search(rf"\b({words})\b", named, re.IGNORECASE)}


def is_refusal(error: known.AnyLLMError) -> bool:
    """Whether a filter stopped this one input. OpenRouter says so with a 403."""
    if error.status_code == 403:
        return "flagged" in error.message
    return error.status_code == 400 and isinstance(error, known.ContentFilterError)


def translate(error: known.AnyLLMError, model: str, message: str) -> Exception:
    status = error.status_code
    if isinstance(error, known.ContextLengthExceededError) or (status in _BAD_REQUESTS and _TOO_LONG.search(message)):
        return ContextError(f"The prompt is too long for {model}. Shorten it. {message}")
    permanent = status is not None and 400 <= status < 500 and status not in (*_TRANSIENT_STATUSES, *_BAD_REQUESTS)
    if permanent or _NO_MONEY.search(f"{error.code} {message}") or isinstance(error, known.UnsupportedParameterError):
        return ModelError(f"{model} refused the request. Check its name, key and quota. {message}")
    return CallError(message) if status in _BAD_REQUESTS else TransientError(message, wait=_asked_wait(error))


def _asked_wait(error: known.AnyLLMError) -> float:
    """`Retry-After` as seconds or a date, with any status. Gemini puts the delay in the body."""
    headers = getattr(getattr(error.original_exception, "response", None), "headers", None) or {}
    in_body = re.search(r"retryDelay\W+([\d.]+)s", error.message)
    asked = getattr(error, "retry_after", None) or headers.get("retry-after") or (in_body[1] if in_body else "0")
    with suppress(ValueError):
        return max(0.0, float(asked))
    with suppress(ValueError):
        return max(0.0, parsedate_to_datetime(asked).timestamp() - time.time())
    return 0.0
