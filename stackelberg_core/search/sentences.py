"""Cuts an instruction into sentences, and recognizes one that has only been reworded."""

import math
import re
from collections import Counter
from collections.abc import Iterable, Sequence

# After a sentence's end, unless that is a list number or an abbreviation; or at a line's end.
_BREAK = re.compile(
    r"(?:(?<=[^\W\d]{2}[.!?])|(?<=\w{3}[.!?])|(?<=[\"')\]][.!?]))(?<!etc\.)(?= )"
    r"|(?<=[。！？])|(?=\n)"
)
_WORD = re.compile(r"\w+(?:[-'’]\w+)*")
_TURNS_MEANING = re.compile(r"no|not|never|none|without|avoid|unless|\w+n['’]t|\d+")
_SAME = 0.55


def split_sentences(text: str, unbroken: Sequence[str] = ()) -> list[str]:
    """They join to `text`: each keeps the space before it. No cut falls inside an `unbroken` passage."""
    spans = [found.span() for passage in unbroken for found in re.finditer(re.escape(passage), text, re.IGNORECASE)]
    sentences, start = [], 0
    for cut in (found.start() for found in _BREAK.finditer(text)):
        if text[start:cut].strip() and text[cut:].strip() and not any(a < cut < b for a, b in spans):
            sentences.append(text[start:cut])
            start = cut
    return [*sentences, text[start:]] if text else []


def words_of(sentence: str) -> frozenset[str]:
    return frozenset(_WORD.findall(sentence.casefold()))


class Rewordings:
    """Compares sentences on their words, of which the long and the rare ones say most."""

    def __init__(self, sentences: Iterable[str], labels: Iterable[str] = ()) -> None:
        distinct = {words_of(sentence) for sentence in sentences}
        counts = Counter(word for words in distinct for word in words)
        self._weight = {word: len(word) * math.log(1 + len(distinct) / count) for word, count in counts.items()}
        self._labels = frozenset().union(*map(words_of, labels))

    def similarity(self, first: frozenset[str], second: frozenset[str]) -> float:
        """From 0 to 1, and 0 for sentences that differ in substance."""
        if first == second:
            return 1.0
        shared, weight = first & second, self._weight.__getitem__
        if not shared or any(word in self._labels or _TURNS_MEANING.fullmatch(word) for word in first ^ second):
            return 0.0
        if any(max(sorted(words), key=weight) not in shared for words in (first, second)):
            return 0.0
        overlap = 2 * sum(map(weight, sorted(shared))) / sum(map(weight, [*sorted(first), *sorted(second)]))
        return overlap if overlap >= _SAME else 0.0
