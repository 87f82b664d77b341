import json
from pathlib import Path

import pytest

from stackelberg_core.errors import UserError
from stackelberg_core.search.spec import Spec, load_spec

MODULE = "modules: {m: {instruction: Hi}}\n"


def load(folder, text):
    (folder / "spec.yaml").write_text(text)
    return load_spec(folder / "spec.yaml")


def test_text_stays_text_and_paths_start_at_the_spec(tmp_path):
    spec = load(
        tmp_path, "data: a.csv\nmetric: s.py:f\nbudget: {usd: 2}\nmodules: {m: {choices: [yes, no, 007, 1.10]}}"
    )
    assert spec.modules["m"].choices == ("yes", "no", "007", "1.10")
    assert (spec.data_files, spec.metric) == ({"train": str(tmp_path / "a.csv")}, f"{tmp_path / 's.py'}:f")
    assert spec.budget.usd == 2


def test_yaml_anchors_work(tmp_path):
    spec = load(tmp_path, "modules:\n  a: &a {max_tokens: 5}\n  b: {<<: *a, template: '{a}'}")
    assert spec.modules["b"].max_tokens == 5


BOMB = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(12))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (MODULE + "buget: {calls: 9}", "unknown key 'buget'. Did you mean 'budget'"),
        ("modules: {m: {instrution: Hi}}", "modules.m: unknown key 'instrution'. Did you mean 'instruction'"),
        (MODULE + "metric: exact", "Did you mean 'exact_match'"),
        (MODULE + "budget: {}", "at least one of"),
        (MODULE + "budget: {usd: -1}", "budget.usd"),
        (MODULE + "models: {task: gpt-5}", "provider:name"),
        (MODULE + "models: {task: 'opnai:x'}", "Did you mean 'openai'"),
        (MODULE + "models: {task: 'hf:x', reflecton: 'hf:x'}", "Did you mean 'reflection'"),
        (MODULE + "models: {task: {id: 'hf:x', base_url: 'http://a'}}", "base_url does not apply"),
        (MODULE + "name: ../up", "name"),
        (MODULE + MODULE, "line 2: 'modules' is given twice"),
        ("modules:\n  m:\n    template: {input}", "put the template in quotes"),
        ("modules: {m: {template: '{input} {Answer}'}}", "gives the answer away"),
        ("modules: {m: {model: big}}", "no entry of models"),
        ("modules: {m: {instruction: Hi, constraints: {require: [please]}}}", "breaks its own constraints"),
        ("modules: [", "line 1"),
        ("- 1", "holds no `key: value` lines"),
        (BOMB, "over the limit"),
        ("a: &a [*a, *a]", "over the limit"),
        ("a: " + "[" * 5000, "over the limit"),
    ],
    ids=lambda value: value[-24:],
)
def test_mistakes_name_the_file_and_the_mend(tmp_path, text, message):
    with pytest.raises(UserError, match=f"spec.yaml.*{message}"):
        load(tmp_path, text)


def test_published_schema_is_current():
    """`make schema` writes it again."""
    assert json.loads((Path(__file__).parents[2] / "docs/spec.schema.json").read_text()) == Spec.model_json_schema()
