"""Reading, generating, cutting and marking a benchmark's rows."""

import json
from functools import partial

import pytest
from hypothesis import given
from hypothesis import strategies as st
from published import as_lines, dialogue, infinitebench, locomo, longbench

from stackelberg_core.datasets.formats.contexts import marked, token_spans, truncated
from stackelberg_core.datasets.formats.registry import FORMATS, Benchmark
from stackelberg_core.errors import UserError
from stackelberg_core.models.config import ModelConfig
from stackelberg_core.models.truncation import head_and_tail
from stackelberg_core.program.template import fill
from stackelberg_core.search.intake import fetch_files, table_of
from stackelberg_core.search.scoring import labelled_rows
from stackelberg_core.search.spec import Spec, load_spec

HOSTED = {"task": {"id": "openai:any"}}
rough_spans = partial(token_spans, ModelConfig(id="openai:any"))


@pytest.fixture
def spec_of(tmp_path):
    def write(benchmark, content, **settings):
        content = as_lines(content) if isinstance(content, list) else content
        (tmp_path / "rows.jsonl").write_bytes(content.encode() if isinstance(content, str) else content)
        return Spec(**{"benchmark": benchmark, "data": str(tmp_path / "rows.jsonl"), "models": HOSTED} | settings)

    return write


def rows(spec, limit=None):
    return list(labelled_rows(spec, limit).values())


def test_every_task_reads_its_file_and_gives_its_own_answer_full_marks(spec_of):
    assert [len(FORMATS[name].tasks) for name in ("infinitebench", "longbench", "locomo", "mtbench101")] == [
        12,
        21,
        5,
        13,
    ]
    for record in (infinitebench, longbench):
        for task in FORMATS[record.__name__].tasks:
            (row,) = rows(spec := spec_of(f"{record.__name__}/{task}", [record(task)]))
            right = json.loads(row["answers"])[0] if task == "lcc" else row["answer"]
            assert (row["task"], spec.benchmark.score(right, row), spec.benchmark.score("?", row)) == (task, 1, 0)
            assert fill(spec.modules["respond"].template, row).startswith("Ann kept {bees}.")


def test_locomo(spec_of):
    named = labelled_rows(spec := spec_of("LoCoMo", json.dumps([locomo()], indent=1)))
    found = list(named.values())
    assert list(named)[1].endswith("row 1, question 2")
    assert [row["task"] for row in found] == ["multi_hop", "temporal", "open_domain", "single_hop", "adversarial"]
    assert found[0]["context"] is found[4]["context"]
    assert found[0]["context"] == (
        "Session of 1 May 2022\nAnn: I have 0 bees.\n\nSession of 9 May 2022\nBo: Look! [picture: a hive]"
    )
    assert [spec.benchmark.score(text, found[1]) for text in ("2022", "2021")] == [1, 0]
    for line in found[4]["input"].splitlines()[1:]:
        assert spec.benchmark.score(line[:3], found[4]) == ("wasps" not in line)
    assert rows(spec_of("locomo/temporal", [locomo()])) == [found[1]]


def test_rows_of_one_context_stay_on_one_side_however_it_is_cut(spec_of):
    samples, sides = [locomo(number) for number in range(16)], []
    for options in ({}, {"context_tokens": 22, "truncate": "right", "mark_answer": True}):
        spec = spec_of({"name": "locomo"} | options, samples)
        sides.append(sorted(set(table_of(spec, fetch_files(spec)).select("sample_id", "__held_out").rows())))
    assert sides[0] == sides[1]
    assert len(sides[0]) == 16


RECORDS = [longbench("hotpotqa", context=f"Café\u2028{n}", answers=[1.10]) for n in range(3)]


@pytest.mark.parametrize(
    "content",
    [
        "\ufeff" + as_lines(RECORDS).replace("\n", "\r\n\r\n"),
        as_lines(RECORDS).encode("utf-16"),
        as_lines(RECORDS).replace("\n", "\r"),
        as_lines(RECORDS[:1]) + "".join(json.dumps(record, indent=1) for record in RECORDS[1:]),
        json.dumps(RECORDS),
        json.dumps({"data": RECORDS}),
        as_lines({f" {key.upper()}": value for key, value in record.items()} for record in RECORDS),
        as_lines(record | {"dataset": "hotpotqa_e"} for record in [*RECORDS]) + as_lines([longbench("trec")]),
    ],
    ids=["BOM and CRLF", "UTF-16", "CR", "indented", "list", "wrapped", "key case", "joined"],
)
def test_files_as_people_save_them(spec_of, content):
    assert rows(spec_of("longbench/hotpotqa", content)) == rows(spec_of("longbench/hotpotqa", RECORDS))


@pytest.mark.parametrize(
    ("benchmark", "content", "message"),
    [
        ("longbench/qasper", [longbench("trec")], "no rows of longbench/qasper, only of trec"),
        ("longbench/trec", [longbench("trec", all_classes=None)], "row 1: all_classes"),
        ("longbench/qasper", [longbench("qasper"), infinitebench("")], "row 2: answers: Field required"),
        ("longbench/qasper", [longbench("qasper", answers=[None])], "row 1: 'answer' is empty"),
        ("longbench/qasper", as_lines([longbench("qasper")]) + '\n{"input": ', "line 3: not valid JSON"),
        ("longbench/qasper", json.dumps(longbench("qasper", context="\ud83d")), "row 1: context"),
        ("longbench/qasper", [longbench("qasper", context=" ")], "row 1: context"),
        ("longbench/qasper", "[1]", "row 1: expected an object"),
        ("longbench/qasper", "\n", "has no rows"),
        ("infinitebench/code_run", [infinitebench("")], "'Ann' is not of this task's kind"),
        ("infinitebench/code_debug", [infinitebench("", answer="Ed")], "must be one of them"),
        ("locomo", [locomo() | {"qa": [{"question": "?", "category": 1}]}], "question 1 has no answer"),
        ("locomo", [locomo() | {"conversation": {}}], "no session_1"),
        ("mtbench101", [dialogue("XX")], "unknown task 'XX'"),
        ("mtbench101", [dialogue("CM") | {"history": []}], "no turn that CM rates"),
    ],
)
def test_a_wrong_file_is_explained(spec_of, benchmark, content, message):
    with pytest.raises(UserError, match=rf"rows\.jsonl.*{message}"):
        rows(spec_of(benchmark, content))


def test_nothing_past_the_limit_is_parsed(spec_of):
    assert len(rows(spec_of("longbench/hotpotqa", as_lines(RECORDS) + "broken"), 3)) == 3


def test_an_ordinary_spec_gives_its_files_rows_in_order(tmp_path):
    class Experiment(Spec):
        layers: tuple[int, ...]

    (tmp_path / "a.json").write_text('{"input": "z", "answer": "1"} {"input": "z", "answer": "1"}')
    (tmp_path / "b.csv").write_text("input,answer\ny,2\nx,3\n")
    (tmp_path / "spec.yaml").write_text("{modules: {m: {}}, data: {train: a.json, test: b.csv}, layers: [3]}")
    spec = load_spec(tmp_path / "spec.yaml", kind=Experiment)
    assert spec.layers == (3,)
    assert ["".join(row["input"] for row in rows(spec, limit)) for limit in (None, 3, 2)] == ["zzyx", "zzy", "zz"]


def test_defaults_can_each_be_overridden(spec_of):
    modules = {"mine": {"template": "{Context}"}}
    spec = spec_of("longbench/qasper", [longbench("qasper")], modules=modules, group="TASK", target="_id")
    assert (spec.modules["mine"].max_tokens, spec.modules["mine"].instruction) == (
        128,
        spec.benchmark.setup.instruction,
    )
    (row,) = rows(spec)
    assert (row["Context"], row["TASK"], row["task"]) == ("Ann kept {bees}.", "qasper", "qasper")
    assert spec.benchmark.score("f0", row, spec.target) == 1


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ("benchmark: longbench", "name a task"),
        ("benchmark: mt-bench-101", "Did you mean 'mtbench101'"),
        ("benchmark: longbench/hotpot", "Did you mean 'hotpotqa'"),
        ("benchmark: {name: locomo, length: 9}", "length does not apply"),
        ("benchmark: {name: mtbench101, mark_answer: true}", "mark_answer does not apply"),
        ("benchmark: {name: passkey, truncate: left}", "Add context_tokens"),
        ("benchmark: {name: passkey, length: 1000000000}", "over the limit"),
        ("benchmark: passkey\nmodules: {m: {template: '{answers}'}}", "gives the answer away"),
        ("benchmark: mtbench101\nrobust: {perturb: typos}", "does not apply to dialogues"),
        ("metric: benchmark\nmodules: {m: {}}", "set by a benchmark"),
        ("benchmark: locomo", "the benchmark's published file"),
    ],
)
def test_a_wrong_spec_is_explained(tmp_path, settings, message):
    (tmp_path / "spec.yaml").write_text(settings)
    with pytest.raises(UserError, match=message):
        labelled_rows(load_spec(tmp_path / "spec.yaml"))


@pytest.mark.parametrize("name", ["passkey", "kv_retrieval"])
def test_generators(name):
    def made(**options):
        return rows(Spec(benchmark={"name": name, "length": 3000, "rows": 10} | options, models=HOSTED))

    found = made()
    assert made(rows=3) == found[:3] != made(rows=3, seed=1)
    assert len({row["answer"] for row in found}) == 10
    assert {int(float(row["depth"]) * 5) for row in found} == {0, 1, 2, 3, 4}
    for row in found:
        assert len(rough_spans(row["context"])) == pytest.approx(3000, rel=0.03)
        assert row["context"].count(row["answer"]) == 1
        assert row["context"].index(row["answer"]) / len(row["context"]) == pytest.approx(float(row["depth"]), abs=0.02)
        assert Benchmark(name=name).score(f"It is {row['answer']}.", row) == 1


def test_head_and_tail():
    found = [head_and_tail("abcdefg", 3, side) for side in ("left", "middle", "right")]
    assert found == [("", "efg"), ("a", "fg"), ("abc", "")]
    assert ["".join(head_and_tail("abc", keep, "middle")) for keep in (0, 9)] == ["", "abc"]


@given(st.text("ab 字\n", max_size=30), st.integers(1, 40), st.sampled_from(["left", "middle", "right"]))
def test_a_cut_text_fits_and_keeps_its_ends(unit, keep, side):
    text = f"<{unit * 40}>"
    short = truncated(text, keep + 2, side, rough_spans)
    assert len(rough_spans(short)) <= keep + 2
    assert short == text or (short.startswith("<"), short.endswith(">")) == (side != "left", side != "right")


def test_only_the_ends_of_a_long_context_are_tokenized():
    seen = []
    short = truncated("abcd" * 10**6, 100, "middle", lambda text: seen.append(len(text)) or rough_spans(text))
    assert (short, sum(seen) < 3000) == ("abcd" * 100, True)


def test_a_local_model_counts_its_own_tokens_and_no_character_is_split(spec_of, tmp_path):
    from tiny_models import byte_tokenizer

    byte_tokenizer().save_pretrained(tmp_path / "model")
    options, models = {"name": "longbench/qasper", "context_tokens": 8}, {"task": f"hf:{tmp_path / 'model'}"}
    (row,) = rows(spec_of(options, [longbench("qasper", context="一二三四五六")], models=models))
    assert row["context"] == "一六"


def test_marks(spec_of):
    assert marked("Anna, ann lee, ANN (c++)", ["Ann", "Ann Lee", "c++", ""]) == (
        "Anna, <mark>ann lee</mark>, <mark>ANN</mark> (<mark>c++</mark>)",
        3,
    )
    assert marked("段落5和段落50", ["段落5"]) == ("<mark>段落5</mark>和段落50", 1)
    options = {"name": "infinitebench/code_debug", "mark_answer": True}
    (row,) = rows(spec_of(options, [infinitebench("", context="B is Ann")]))
    assert (row["context"], row["marks"]) == ("B is <mark>Ann</mark>", "1")
