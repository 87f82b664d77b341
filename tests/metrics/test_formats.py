"""Each benchmark's rules, on answers that show their quirks."""

import sys
from itertools import combinations

import pytest
from hypothesis import given
from hypothesis import strategies as st

from stackelberg_core.datasets.formats.registry import FORMATS
from stackelberg_core.errors import CallError, UserError
from stackelberg_core.metrics.formats.mtbench101 import rating_in
from stackelberg_core.metrics.formats.overlap import Expected
from stackelberg_core.metrics.subsequences import common_length, common_places

CLASSES = ["Other", "location", "City", "Other location"]
CASES = [
    ("infinitebench/passkey", ["71432"], {"It is 71432.": 1, "1 key: 71432": 0, "071432": 0, "": 0}),
    ("infinitebench/kv_retrieval", ["ab-12"], {'{"k": "ab-12"}': 1, "`ab-12`": 0, "ab-123": 0}),
    ("infinitebench/math_find", ["88"], {"88, or 9": 1, "88.0": 1, "88.5": 0, "none": 0}),
    ("infinitebench/math_calc", ["[7, 12, 3, 4]"], {"[7, 12, 9, 4]": 0.5, "7 12 3 4 5": 1, "9, 7, 12": 0}),
    ("infinitebench/code_run", ["-4"], {"It returns `-4`.": 1, "-4 it is": 0, "4": 0, "": 0}),
    ("infinitebench/code_debug", ["load", "B"], {"B.": 1, "B": 0, "The bug is: **Option B**": 1, "answer: load": 1}),
    ("infinitebench/longbook_choice_eng", ["Ann", "B"], {"B": 1, "Ann": 0, "the answer is B": 1, "so C or B": 0}),
    ("infinitebench/longdialogue_qa_eng", ["ACE", "SAM"], {"It's Ace.": 1, "Sam": 0}),
    ("infinitebench/longbook_qa_eng", ["x", "the red fox"], {"A Fox!": 2 / 3}),
    ("infinitebench/longbook_qa_chn", ["田归农"], {"田归。": 0.8, "《田归农》": 6 / 7}),
    ("infinitebench/longbook_sum_eng", ["a b c d e"], {"A b x\na c e": 8 / 11, "": 0}),
    ("longbench/gov_report", ["a b b. c d"], {"b b b. c D": 4 / 7, "...": 0}),
    ("longbench/gov_report", [" ".join(map(str, range(3000)))], {" ".join(map(str, range(1500))): 2 / 3}),
    ("longbench/triviaqa", ["Paris"], {"\nParis\nRome": 1, "Rome\nParis": 0}),
    ("longbench/trec", ["Other location"], {"Other location": 0.5, "City": 0}),
    ("longbench/passage_retrieval_zh", ["段落5"], {"段落5或段落15": 0.5, "五": 0}),
    ("longbench/multifieldqa_zh", ["北京大学"], {"是北京大学。": 2 / 3}),
    ("longbench/dureader", ["我们喜欢北京"], {"我们喜欢上海": 2 / 3}),
    ("longbench/lcc", ["  x = 1"], {"```\n# set\n  x = 1\ny": 1, "x = 1": 0.83}),
    ("locomo/single_hop", ["painting and hikes"], {"Hiking, paints": 1}),
    ("locomo/multi_hop", ["tea, milk"], {"milk, jam": 0.5}),
    ("locomo/open_domain", ["Yes; she paints"], {"yes": 1}),
]


def rule(name):
    benchmark, task = name.split("/")
    return FORMATS[benchmark].tasks[task].rule


@pytest.mark.parametrize(("name", "references", "scores"), CASES, ids=[case[0] for case in CASES])
def test_rules(name, references, scores):
    assert {answer: rule(name)(answer, Expected(references, CLASSES)) for answer in scores} == pytest.approx(scores)


def test_an_unanswerable_question_is_declined_in_words_or_by_letter():
    expected = Expected(["That is not mentioned"], ["A dog", "That is not mentioned"])
    scores = {"b": 1, "(B)": 1, "(a)": 0, "Not mentioned.": 1, "No information available": 1, "A dog": 0}
    assert {answer: rule("locomo/adversarial")(answer, expected) for answer in scores} == scores


def test_ratings():
    assert [rating_in(text) for text in ("Rating: [[10]]", "[7]", "a[2] is not [[1]]. [[6]]")] == [10, 7, 6]
    for text in ("7/10", "[[0]]", "[[11]]", "[[6.5]]", ""):
        with pytest.raises(CallError, match="no rating"):
            rating_in(text)


def test_a_missing_library_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "jieba", None)
    with pytest.raises(UserError, match=r"jieba.*\[benchmarks\]"):
        rule("longbench/vcsum")("一", Expected(["一"]))


@given(st.text("abc", max_size=7), st.text("abc", max_size=7))
def test_the_subsequence_is_common_and_longest(first, second):
    shared = [set(combinations(first, size)) & set(combinations(second, size)) for size in range(8)]
    found = tuple(second[place] for place in sorted(common_places(first, second)))
    assert found in shared[len(found)]
    assert len(found) == common_length(first, second) == sum(map(bool, shared)) - 1
