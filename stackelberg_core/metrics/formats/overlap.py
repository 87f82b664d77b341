"""What the benchmarks' rules share: their form, their words, and F1."""

import importlib
import re
import string
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from stackelberg_core.errors import UserError, needs_extra


class Expected(NamedTuple):
    answers: Sequence[str]
    options: Sequence[str] = ()


Rule = Callable[[str, Expected], float]

_ASCII_MARKS = re.escape(string.punctuation)
# The authors' set lacks the opening title mark, the angle brackets and the full-width full stop.
_CHINESE_MARKS = (
    r"\u2013\u2014\u2018\u2019\u201b-\u201f\u2026\u2027\u3001-\u3003\u300b-\u3011\u3014-\u301f\u3030\u303e\u303f"
    r"\ufe4f\uff01-\uff0d\uff0f\uff1a-\uff20\uff3b-\uff40\uff5b-\uff64"
)
_ARTICLES = re.compile(r"\b(?:an?|the)\b")


def library(name: str) -> Any:
    try:
        return importlib.import_module(name)
    except ImportError:
        raise UserError(needs_extra(f"Scoring this benchmark with {name}", "benchmarks")) from None


def best_of(compare: Callable[[str, str], float]) -> Rule:
    return lambda answer, expected: max(compare(answer, reference) for reference in expected.answers)


def english_words(text: str, dropped: re.Pattern[str] = _ARTICLES) -> list[str]:
    return dropped.sub(" ", re.sub(f"[{_ASCII_MARKS}]", "", text.lower())).split()


def bare_chinese(text: str) -> str:
    return re.sub(rf"[\s{_ASCII_MARKS}{_CHINESE_MARKS}]", "", text.lower())


def f1(common: int, given: int, wanted: int) -> float:
    return 2 * common / (given + wanted) if common else 0.0


def bag_f1(pieces_of: Callable[[str], Iterable[str]]) -> Callable[[str, str], float]:
    def compare(answer: str, reference: str) -> float:
        given, wanted = Counter(pieces_of(answer)), Counter(pieces_of(reference))
        return f1((given & wanted).total(), given.total(), wanted.total())

    return compare


word_f1 = best_of(bag_f1(english_words))
