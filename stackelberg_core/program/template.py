"""Templates substitute `{name}` and nothing more. Every other brace is text."""

import re
from collections.abc import Mapping

# A name may hold what column names do, but no quote, colon or comma, as JSON does.
_NAME = r"[^\W\d][\w .?()/#$%&°¢-¥₠-₿-]*(?<! )"
# `{{name}}` gives a literal `{name}`.
_PLACEHOLDER = re.compile(rf"\{{(\{{{_NAME}\}})\}}|\{{({_NAME})\}}")


def placeholders(template: str) -> list[str]:
    return list(dict.fromkeys(name for _, name in _PLACEHOLDER.findall(template) if name))


def fill(template: str, values: Mapping[str, str]) -> str:
    return _PLACEHOLDER.sub(lambda found: found[1] or values[found[2]], template)
