"""Metrics that compare an answer with the expected text. Each scores from 0 to 1."""

import json
import math
import re
import unicodedata
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

from stackelberg_core.metrics.subsequences import common_length


class Score(NamedTuple):
    value: float
    feedback: str = ""


# Chinese and Japanese have no spaces, so each character counts as a word. A number keeps its sign and point.
_WORD = re.compile(
    r"[\u3040-\u30ff\u3400-\u9fff]|(?<!\w)-?\d+(?:\.\d+)?(?!\w)|(?:[^\W\u3040-\u30ff\u3400-\u9fff]|[\u0300-\u036f\u0900-\u0963\u0966-\u0eff])+[+#]*"
)
_NUMBER = re.compile(
    r"(?:(?<![\w)])-\$?)?(?:\d{1,3}(?:,\d{3})+(?!\d)|\d+|(?<!\w)(?=\.\d))(?:\.\d+)?(?:[eE][-+]?\d+)?(?:/[1-9]\d*)?"
)
_ARTICLES = {"a", "an", "the"}


def plain(text: str) -> str:
    """Without letter case, extra spaces, surrounding quotes or a closing full stop."""
    folded = " ".join(unicodedata.normalize("NFKC", text).casefold().split())
    return folded.lstrip("\"'`“‘ ").rstrip("\"'`”’.。 ") or folded


def words(text: str) -> list[str]:
    return _WORD.findall(re.sub(r"(?<=\d),(?=\d{3})|(?<=\w)['’](?=\w)", "", plain(text)))


def exact_match(answer: str, expected: str) -> Score:
    return Score(float(plain(answer) == plain(expected)))


def contains(answer: str, expected: str) -> Score:
    """Whole words only, so that "no" is not found in "know"."""
    if not (wanted := words(expected)):
        return Score(float(plain(expected) in plain(answer)))
    return Score(float(f" {' '.join(wanted)} " in f" {' '.join(words(answer))} "))


def token_f1(answer: str, expected: str) -> Score:
    given, wanted = (Counter(word for word in words(text) if word not in _ARTICLES) for text in (answer, expected))
    if not wanted:
        return exact_match(answer, expected)
    common = (given & wanted).total()
    wordy = common == wanted.total() < given.total()
    return Score(2 * common / (given.total() + wanted.total()), "The answer holds extra words." * wordy)


def rouge_l(answer: str, expected: str) -> Score:
    """The F1 of the longest common subsequence of words."""
    given, wanted = words(answer), words(expected)
    if not wanted:
        return exact_match(answer, expected)
    return Score(2 * common_length(given, wanted) / (len(given) + len(wanted)))


def last_number(text: str) -> float | None:
    if not (found := _NUMBER.findall(text.replace("−", "-"))):
        return None
    top, _, bottom = re.sub("[,$]", "", found[-1]).partition("/")
    return float(top) / float(bottom or 1)


def numeric(answer: str, expected: str) -> Score:
    """Compares the last number in the answer."""
    given, wanted = last_number(answer), last_number(expected)
    if given is None or wanted is None:
        return Score(0.0, "The answer holds no number.")
    return Score(float(math.isclose(given, wanted, rel_tol=1e-9)))


def first_object(text: str) -> dict[str, Any] | None:
    for brace in list(re.finditer(r"\{", text))[:20]:
        with suppress(ValueError, RecursionError):
            found: dict[str, Any] = json.JSONDecoder().raw_decode(text, brace.start())[0]
            return found
    return None


def json_fields(answer: str, expected: str) -> Score:
    """The share of the expected object's fields that the answer's first JSON object gets right."""
    given, wanted = first_object(answer), first_object(expected) or {}
    if given is None:
        return Score(0.0, "The answer holds no valid JSON object.")
    wrong = [name for name, value in wanted.items() if name not in given or not _same(given[name], value)]
    value = 1 - len(wrong) / len(wanted) if wanted else float(not given)
    return Score(value, f"Wrong or missing fields: {', '.join(wrong)}." if wrong else "")


def _same(given: Any, wanted: Any) -> bool:
    if isinstance(given, str) and isinstance(wanted, str):
        return plain(given) == plain(wanted)
    return bool(given == wanted) and isinstance(given, bool) == isinstance(wanted, bool)


BUILT_IN: dict[str, Callable[[str, str], Score]] = {
    metric.__name__: metric for metric in (exact_match, token_f1, contains, numeric, rouge_l, json_fields)
}
# What a metric needs of every expected answer: a parser that gives None otherwise, and the thing's name.
TARGET_FORMS: dict[str, tuple[Callable[[str], object], str]] = {
    "numeric": (last_number, "a number"),
    "json_fields": (first_object, "a JSON object"),
}
