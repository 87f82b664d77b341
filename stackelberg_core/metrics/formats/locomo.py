"""LoCoMo's question answering (Maharana et al., 2024)."""

from statistics import fmean

from stackelberg_core.metrics.formats.overlap import Expected, bag_f1, best_of, english_words, library


def _stems(text: str) -> list[str]:
    dropped = library("regex").compile(r"\b(?:an?|the|and)\b")  # unlike re's, its words include combining marks
    return list(map(library("nltk").PorterStemmer().stem, english_words(text, dropped)))


_stem_f1 = bag_f1(_stems)
stem_f1 = best_of(_stem_f1)
# What follows a semicolon is the reason for the answer.
verdict_f1 = best_of(lambda answer, reference: _stem_f1(answer, reference.partition(";")[0]))


@best_of
def list_f1(answer: str, reference: str) -> float:
    """Each item of the reference is matched with the answer's best."""
    return fmean(max(_stem_f1(given, wanted) for given in answer.split(",")) for wanted in reference.split(","))


def declines(answer: str, expected: Expected) -> float:
    """A reply of one or three characters is taken for an option: the first if it is `a` or `(a)`, else the second."""
    if len(text := answer.strip().lower()) in (1, 3):
        text = expected.options[text not in ("a", "(a)")].lower()
    return float("not mentioned" in text or "no information available" in text)
