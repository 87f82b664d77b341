from functools import cache

import pytest
from hypothesis import given
from hypothesis import strategies as st

from stackelberg_core.errors import CallError, MetricError, UserError
from stackelberg_core.metrics.builtin import BUILT_IN, rouge_l
from stackelberg_core.metrics.scorer import Scorer
from stackelberg_core.models.config import ModelConfig
from stackelberg_core.models.gateway import Gateway

ROW = {"input": "Capital of France?", "answer": "Paris"}


@pytest.mark.parametrize(
    ("metric", "answer", "expected", "score"),
    [
        ("exact_match", ' "Paris." ', "paris", 1),
        ("exact_match", "C++", "C", 0),
        ("exact_match", "-5", "5", 0),
        ("exact_match", "", ".", 0),
        ("contains", "I know", "no", 0),
        ("contains", "It is New  York, surely", "new york", 1),
        ("contains", "首都是北京", "北京", 1),
        ("token_f1", "the red barn", "a red house", 0.5),
        ("token_f1", "722664", "722,664", 1),
        ("token_f1", "A", "A", 1),
        ("token_f1", "किताब", "कुतुब", 0),
        ("numeric", "3 + 4 makes $1,200.50.", "1200.5", 1),
        ("numeric", "from 10-12", "12", 1),
        ("numeric", "It is -3", "3", 0),
        ("numeric", "3/4", ".75", 1),
        ("numeric", "1000001", "1000000", 0),
        ("numeric", "unknown", "0", 0),
        ("rouge_l", "a b c d", "a c d e", 0.75),
        ("json_fields", 'Sure {x}: ```{"a": "X", "b": 2, "c": 0}```', '{"a": "x", "b": 3}', 0.5),
        ("json_fields", '{"a": 1}', '{"a": true}', 0),
        ("json_fields", "{}", '{"a": null}', 0),
    ],
)
def test_known_scores(metric, answer, expected, score):
    assert BUILT_IN[metric](answer, expected).value == pytest.approx(score)


@given(*[st.lists(st.sampled_from("pqrs"), min_size=1, max_size=12)] * 2)
def test_rouge_equals_the_textbook_recursion(first, second):
    @cache
    def common(i, j):
        if not i or not j:
            return 0
        return common(i - 1, j - 1) + 1 if first[i - 1] == second[j - 1] else max(common(i - 1, j), common(i, j - 1))

    expected = 2 * common(len(first), len(second)) / (len(first) + len(second))
    assert rouge_l(" ".join(first), " ".join(second)).value == pytest.approx(expected)


def own_metric(folder, body):
    (folder / "score.py").write_text(body)
    return Scorer(f"{folder / 'score.py'}:score", "answer", ["input"])


@pytest.mark.parametrize("kind", ["def", "async def"])
async def test_own_function_with_feedback(tmp_path, kind):
    scorer = own_metric(tmp_path, f"{kind} score(answer, row): return answer == row['answer'], row['input']")
    assert await scorer.score("Paris", ROW, None) == (1.0, "Capital of France?")


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("def other(): pass", "no function named score"),
        ("import nowhere", "ModuleNotFoundError"),
        ("def score(answer): return 1", r"function\(answer, row\)"),
        ("def score(answer, row): return float('nan')", "finite number"),
        ("def score(answer, row): return '1'", "finite number"),
    ],
)
async def test_broken_function_is_found_before_spending(tmp_path, body, message):
    with pytest.raises(UserError, match=message):
        await own_metric(tmp_path, body).check(ROW)


async def test_exception_on_one_answer_is_not_fatal(tmp_path):
    with pytest.raises(MetricError, match="ValueError"):
        await own_metric(tmp_path, "def score(answer, row): return int(answer)").score("x", ROW, None)


async def test_judge(shop):
    shop.models["judge"] = lambda body: '{"answer": "correct"}' if "city" in body["messages"][1]["content"] else "hm"
    scorer = Scorer("judge", "answer", ["input"])
    async with Gateway({"judge": ModelConfig(**shop.model("judge"))}) as gateway:
        assert (await scorer.score("The city of Paris", ROW, gateway)).value == 1
        with pytest.raises(CallError, match="no grade"):
            await scorer.score("Lyon", ROW, gateway)
        assert gateway.account.billed.calls == 2
