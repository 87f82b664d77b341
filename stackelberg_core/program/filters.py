"""Filters on what a program returns. They are part of the program, so the metric scores the filtered answer."""

import re
from collections.abc import Sequence
from typing import Self

from pydantic import Field, model_validator

from stackelberg_core.settings import Settings

# Every repeat is bounded, so that a long output cannot make a search slow.
NAMED_PATTERNS = {
    "email": r"(?<![\w.+-])[\w.+-]{1,64}@[\w-]{1,63}(?:\.[\w-]{1,63}){1,8}",
    "phone": r"(?<![\w+-])(?!\d{4}-\d\d-\d\d)[+(]{0,2}\d(?:[ ().-]{0,2}\d){8,14}(?!\d)",
    "card": r"(?<!\d)\d(?:[ -]?\d){12,18}(?!\d)",
    "url": r"\b(?:https?://|www\.)\S{1,2000}",
    "key": r"\b(?:sk-|AIza|AKIA|gh[pousr]_|hf_|xox[abp]-)[\w-]{16,300}",
}


class Filter(Settings):
    """Each pattern is email, phone, card, url or key, or else a regular expression. Letter case is ignored."""

    redact: str | None = Field(None, min_length=1)
    """Replace each match."""
    block: str | None = Field(None, min_length=1)
    """Replace the whole output if it holds a match."""
    replacement: str = "[removed]"

    @model_validator(mode="after")
    def _check(self) -> Self:
        if bool(self.redact) == bool(self.block):
            raise ValueError("give either redact or block.")
        try:
            self._pattern()
        except re.error as error:
            raise ValueError(f"not a regular expression: {error}.") from None
        return self

    def apply(self, text: str) -> str:
        if self.block:
            return self.replacement if self._pattern().search(text) else text
        return self._pattern().sub(lambda _: self.replacement, text)

    def _pattern(self) -> re.Pattern[str]:
        given = self.redact or self.block or ""
        return re.compile(NAMED_PATTERNS.get(given, given), re.IGNORECASE)


def filtered(filters: Sequence[Filter], text: str) -> str:
    for each in filters:
        text = each.apply(text)
    return text
