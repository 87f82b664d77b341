"""InfiniteBench (Zhang et al., 2024)."""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import takewhile

from stackelberg_core.metrics.formats.overlap import Expected, bag_f1, bare_chinese, best_of, f1
from stackelberg_core.metrics.subsequences import common_places

LETTERS = "ABCD"
_WORD_BREAKS = r"""[:"'.,?!{}]"""


def _words(answer: str, breaks: str = _WORD_BREAKS) -> list[str]:
    return re.sub(breaks, " ", answer).split()


def first_digits(answer: str, expected: Expected) -> float:
    return float(re.findall("[0-9]+", answer)[:1] == [expected.answers[0]])


def first_number(answer: str, expected: Expected) -> float:
    found = re.search(r"\d+(?:\.\d+)?", answer)
    return float(found is not None and float(found[0]) == float(expected.answers[0]))


def last_integer(answer: str, expected: Expected) -> float:
    try:
        return float(int(_words(answer, """[.`'":]""")[-1]) == int(expected.answers[0]))
    except (IndexError, ValueError):
        return 0.0


def holds_value(answer: str, expected: Expected) -> float:
    return float(expected.answers[0] in _words(answer))


def holds_name(answer: str, expected: Expected) -> float:
    """Only the first of a character's names counts."""
    return float(expected.answers[0] in _words(answer.upper()))


def running_totals(answer: str, expected: Expected) -> float:
    """The share of the totals that come before the first mistake. The answer's minus signs are not read."""
    given, wanted = re.findall("[0-9]+", answer), re.findall("-?[0-9]+", expected.answers[0])
    right = takewhile(bool, (float(one) == float(other) for one, other in zip(given, wanted, strict=False)))
    return sum(right) / len(wanted)


def _announces(text: str, cues: Sequence[str], expected: Expected) -> bool | None:
    """Whether the right option follows the first of the cues that the text holds. None if it holds none."""
    cue = next((cue for cue in cues if cue in text), None)
    return text.partition(cue)[2][1:].startswith(tuple(expected.answers)) if cue else None


def book_option(answer: str, expected: Expected) -> float:
    """The expected answers are the option's text and its letter."""
    if (answer := answer.strip()).startswith(tuple(LETTERS)):
        return float(answer[0] in expected.answers)
    if answer in expected.answers:
        return 1.0
    text = re.sub(r"""[ \n"'.,?!{}]+""", " ", answer)
    if (announced := _announces(text, ("answer is:", "answer:", "answer is", "option is"), expected)) is not None:
        return float(announced)
    return float(next((word for word in text.split() if word in LETTERS), None) in expected.answers)


def code_option(answer: str, expected: Expected) -> float:
    """A letter counts only before a full stop or a colon, or after a cue."""
    if (answer := answer.strip()).startswith((f"{expected.answers[-1]}.", f"{expected.answers[-1]}:")):
        return 1.0
    text = re.sub(r"""(?:[ \n`'"*-]|[Oo]ption)+""", " ", answer)
    return float(bool(_announces(text, ("answer is:", "is:", "answer:"), expected)))


@best_of
def rouge_l_sum(answer: str, reference: str) -> float:
    """ROUGE-Lsum as the rouge-score package has it: each line is a sentence, and no word is credited twice."""
    given, wanted = ([re.findall("[a-z0-9]+", line) for line in t.lower().split("\n")] for t in (answer, reference))
    hits = Counter(line[at] for line in wanted for at in {at for own in given for at in common_places(own, line)})
    said = Counter(word for line in given for word in line)
    return f1((hits & said).total(), said.total(), sum(map(len, wanted)))


character_f1 = best_of(bag_f1(bare_chinese))
