import json
import threading

import pytest

from stackelberg_core import SystemCandidate, UserError
from stackelberg_core.program.files import program_files, read_program
from stackelberg_core.program.graph import Graph
from stackelberg_core.program.predict import predict
from stackelberg_core.program.template import fill, placeholders


def test_templates_substitute_names_and_nothing_more():
    template = '{"a": {Unit price}} {{input}} {input} {0} {x:>5} {% if %}'
    assert placeholders(template) == ["Unit price", "input"]
    filled = fill(template, {"Unit price": "{input}", "input": r"\1 {Unit price}"})
    assert filled == r'{"a": {input}} {input} \1 {Unit price} {0} {x:>5} {% if %}'


def test_roles_follow_from_the_placeholders():
    graph = Graph({"c": "{b}", "b": "{a} {text}", "a": "{text}", "aside": "{other}"}, output="c")
    assert [graph.role(name) for name in ("a", "b", "c", "aside")] == ["leader", "follower", "follower", "independent"]
    assert (graph.players, graph.columns) == (["a", "b", "c"], ["text", "other"])


@pytest.mark.parametrize(
    ("templates", "output", "message"),
    [
        ({"a": "{b}{x}", "b": "{a}"}, None, "cycle .a -> b -> a"),
        ({"a": "{x}", "b": "{x}"}, None, "no template reads a or b"),
        ({"team": "{x}"}, "tean", "Did you mean 'team'"),
        ({"a": "hello"}, None, "no template reads a column"),
    ],
)
def test_graphs_that_cannot_run(templates, output, message):
    with pytest.raises(ValueError, match=message):
        Graph(templates, output)


async def test_independent_branches_run_at_once(shop):
    together = threading.Barrier(2, timeout=20)

    def model(body):
        instruction, message = (turn["content"] for turn in body["messages"])
        if instruction != "join":
            together.wait()
        return f"<think>hm</think> {instruction}({message})"

    shop.models["task"] = model
    modules = {name: {"instruction": name} for name in ("left", "right")}
    modules["join"] = {"instruction": "join", "template": "{left}+{right}"}
    program = SystemCandidate(modules=modules, models={"task": shop.model()})
    assert program({" INPUT": "x"}) == "join(left(x)+right(x))"
    with pytest.raises(UserError, match="no column 'input'"):
        await program.acall({"text": "x"})


async def test_nearest_demos_come_last_and_never_include_the_row_itself(shop):
    texts = ["my card was stolen", "someone took my bank card", "what is the weather like", "I lost my wallet"]
    pool = [{"input": text, "output": "x", "source": str(n)} for n, text in enumerate(texts)]
    program = SystemCandidate(modules={"m": {"pool": pool, "nearest": 2}}, models={"task": shop.model()})
    await predict(program, [texts[0]])
    assert [turn["content"] for turn in shop.requests[0]["messages"][::2]] == [texts[3], texts[1], texts[0]]


def test_saved_program_carries_its_metric_and_its_format(tmp_path):
    (tmp_path / "score.py").write_text("def score(answer, row): return 1")
    program = SystemCandidate(modules={"m": {"instruction": "é {}"}}, metric=f"{tmp_path / 'score.py'}:score")
    (saved := tmp_path / "saved").mkdir()
    for name, content in program_files(program).items():
        (saved / name).write_bytes(content)
    assert read_program(saved) == program.model_copy(update={"metric": f"{saved / 'score.py'}:score"})
    (saved / "program.json").write_text(json.dumps({"format": 99}))
    with pytest.raises(UserError, match="format 99"):
        read_program(saved)
