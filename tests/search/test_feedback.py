import pytest

from stackelberg_core import SystemCandidate
from stackelberg_core.program.trace import Step, Trace
from stackelberg_core.search.evidence import Observation
from stackelberg_core.search.feedback import diagnose

BOTH = ("find", "say")


@pytest.mark.parametrize(
    ("found", "said", "extra", "pattern", "suspects"),
    [
        (Step("a", truncated=True), "x", {}, "length limit", ("find",)),
        (Step(""), "x", {}, "empty", ("find",)),
        (Step("Lyon"), "x", {"find": "Paris"}, "find said 'Lyon'", ("find",)),
        (Step("a"), "It is Paris", {}, "wrong format", ("say",)),
        (Step("Paris it is"), "Lyon", {}, "was lost", ("say",)),
        (Step("a"), "Lyon", {}, "wrong answer", BOTH),
        (Step("a"), "Lyon", {"choices": ["Lyon", "Paris"]}, "answered 'Lyon' in place of 'Paris'", BOTH),
        (Step("a"), "Nice", {"choices": ["Lyon", "Paris"]}, "none of the allowed", ("say",)),
    ],
)
def test_failures_are_sorted_and_blamed(found, said, extra, pattern, suspects):
    program = SystemCandidate(modules={"find": {}, "say": {"template": "{find}", "choices": extra.get("choices", [])}})
    observation = Observation(0, (), Trace({"find": found, "say": Step(said)}, said), 0, 0, "")
    described, blamed = diagnose(program, {"answer": "Paris"} | extra, observation)
    assert pattern in described
    assert blamed == suspects


async def test_reflection_is_shown_the_metrics_own_feedback(optimize, shop, tmp_path):
    (tmp_path / "score.py").write_text("def score(answer, row): return answer == row['answer'], 'Look at the label.'")
    await optimize(metric="score.py:score", budget={"calls": 100})
    prompt = shop.asked("reflection")[0]["messages"][0]["content"]
    assert "Output: no idea\nExpected answer: shelf-" in prompt
    assert "Feedback: Look at the label." in prompt
