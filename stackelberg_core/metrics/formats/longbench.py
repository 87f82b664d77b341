"""LongBench, the first version (Bai et al., 2024)."""

import logging
import re
from difflib import SequenceMatcher

from stackelberg_core.metrics.formats.overlap import Expected, Rule, bag_f1, bare_chinese, best_of, f1, library
from stackelberg_core.metrics.subsequences import common_places


def _lines(answer: str) -> list[str]:
    return answer.lstrip("\n").split("\n")


def on_first_line(rule: Rule) -> Rule:
    return lambda answer, expected: rule(_lines(answer)[0], expected)


def _segments(text: str) -> list[str]:
    jieba = library("jieba")
    jieba.setLogLevel(logging.WARNING)
    return list(jieba.cut(text))


def _rouge_l(answer: str, reference: str) -> float:
    """As the rouge package has it: a full stop ends a sentence, case matters, and each distinct word counts once."""
    given, wanted = ([part.split() or [""] for part in text.split(".") if part] for text in (answer, reference))
    common = {own[at] for sentence in wanted for own in given for at in common_places(sentence, own)}
    return f1(len(common), len(set().union(*given)), len(set().union(*wanted)))


rouge_l = best_of(_rouge_l)
chinese_rouge_l = best_of(lambda answer, right: _rouge_l(" ".join(_segments(answer)), " ".join(_segments(right))))
chinese_f1 = best_of(bag_f1(lambda text: filter(None, map(bare_chinese, _segments(text)))))


@best_of
def number_share(answer: str, reference: str) -> float:
    """The share of the answer's numbers that are the reference's."""
    numbers = re.findall(r"\d+", answer)
    return sum(number in re.findall(r"\d+", reference)[:1] for number in numbers) / max(len(numbers), 1)


@best_of
def line_similarity(answer: str, reference: str) -> float:
    """In whole percent, of the first line that holds no comment and no backtick."""
    line = next((line for line in _lines(answer) if not re.search("[`#]|//", line)), "")
    return round(100 * SequenceMatcher(None, line, reference).ratio()) / 100


def class_share(answer: str, expected: Expected) -> float:
    """One over the number of classes named, if the right one is among them."""
    named = [option for option in expected.options if option in answer]
    return max((1 / _rivals(named, right) for right in expected.answers if right in named), default=0.0)


def _rivals(named: list[str], right: str) -> int:
    """A class that is a part of the right one's name is excused, but never two in a row."""
    count, excused = 0, False
    for option in named:
        excused = not excused and option != right and option in right
        count += not excused
    return count
