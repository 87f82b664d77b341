"""Runs each shell line of the docs as it is written. The files that they name are small stand-ins."""

import ast
import json
import re
import shlex
import subprocess
import sys
from importlib import import_module
from pathlib import Path

import httpx
import polars as pl
import pytest
import yaml
from published import as_lines, longbench
from servers import COMMAND, call, free_port
from shop import INSTRUCTION, KINDS, rows
from tiny_models import byte_tokenizer, tiny_model
from typer.main import get_command

from stackelberg_app.cli import app
from stackelberg_core import load_program
from stackelberg_core.program.files import program_files
from stackelberg_core.store.home import Home
from stackelberg_core.store.registry import Entry, Registry

ROOT = Path(__file__).parents[2]
PAGES = {page.stem: page.read_text(encoding="utf-8") for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}
MANUAL = "\n".join(PAGES.values())
COMMANDS = get_command(app).commands

# One process and one Prefect server for all, which saves minutes of starting.
RUN_ALL = """
import json, os, sys
from stackelberg_app.cli import main
from stackelberg_app.prefect_server import prefect_server
from stackelberg_core.store.home import Home

with prefect_server(Home.at(), lambda: None):
    for folder, sys.argv in json.loads(sys.argv[1]):
        os.chdir(folder)
        try:
            main()
        except SystemExit as ended:
            assert not ended.code, sys.argv
"""


def shell_lines(page):
    for line in "".join(re.findall(r"```sh\n(.*?)```", PAGES[page], re.DOTALL)).splitlines():
        if line.startswith("make "):
            line = call(ROOT, "make", "--dry-run", "--silent", line.split()[1]).stdout.splitlines()[-1]
        yield shlex.split(re.sub(r"^\S*uv run( --locked| --with \S+)? ", "", line), comments=True)


@pytest.fixture
def stand_ins(shop, tmp_path):
    def write(path, **settings):
        (tmp_path / path).write_text(yaml.safe_dump(settings))

    def shipped(name):
        return yaml.safe_load((ROOT / f"data/{name}.yaml").read_text())

    for folder in ("data", "formats"):
        (tmp_path / folder).mkdir()
    for part in (tiny_model("llama"), byte_tokenizer()):
        part.save_pretrained(tmp_path / "data/tiny")
    (tmp_path / "settings.toml").write_text(f'model = {{id = "openai:task", base_url = "{shop.url}"}}')
    for name in ("tickets.csv", "data/helpdesk.csv"):
        pl.DataFrame(rows(160)).rename({"input": "message", "answer": "team"}).write_csv(tmp_path / name)
    models = {name: shop.model(name) for name in ("task", "reflection")}
    module = {"instruction": INSTRUCTION, "template": "{message}", "choices": [f"shelf-{kind}" for kind in KINDS]}
    for name in ("helpdesk", "plain", "robust"):
        small = {"models": models, "modules": {"route": module}, "budget": {"calls": 300}, "search": {"demos": 0}}
        write(f"data/{name}.yaml", **shipped(name) | small)
    small = {"models": {"task": {"id": "hf:tiny", "cache_gb": 0.01}}, "generation": {"max_tokens": 2}, "limit": 1}
    write("data/emotions.yaml", **shipped("emotions") | small | {"benchmark": {"name": "passkey", "length": 50}})
    write("data/tic_tac_toe.yaml", **shipped("tic_tac_toe") | {"rounds": 1, "play": {"games": 8}, "arena": 2})
    write("formats/spec.yaml", benchmark="longbench/hotpotqa", models=models)
    write("formats/passkey.yaml", benchmark={"name": "passkey", "length": 50, "rows": 3}, models=models)
    for name in ("hotpotqa", "other"):
        (tmp_path / f"formats/{name}.jsonl").write_text(as_lines([longbench("hotpotqa")]), encoding="utf-8")
    files = program_files(load_program(tmp_path / "formats/spec.yaml"))
    Registry(Home.at()).register(Entry("stand-in", "name", files, {}, [], {}, "improved", 1, ""))


def test_every_shell_line_runs(stand_ins, tmp_path, sql, monkeypatch):
    lines = [(str(tmp_path / ("formats" * (page == "formats"))), line) for page in PAGES for line in shell_lines(page)]
    ending = [(folder, line) for folder, line in lines if line[0] == "stackelberg" and line[1] != "serve"]
    call(tmp_path, sys.executable, "-c", RUN_ALL, json.dumps(ending))
    assert {name for (name,) in sql("FROM champions SELECT name")} >= {"helpdesk", "tickets"}
    assert all(sql(f"FROM {table}") for table in ("hybrids", "library", "sweeps", "training"))

    others = [line for folder, line in lines if (folder, line) not in ending]
    (curl,) = (line for line in others if line[0] == "curl")
    for line in (line for line in others if line[0] == "stackelberg"):
        command = [COMMAND, *line[1:], "--port", port := str(free_port())]
        with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE) as server:
            try:
                assert server.stdout.readline()
                assert httpx.get(f"http://localhost:{port}/ready", trust_env=False, timeout=60).is_success
                monkeypatch.setenv("no_proxy", "localhost")
                answer = json.loads(call(tmp_path, *(word.replace("8000", port) for word in curl)).stdout)
            finally:
                server.terminate()
        assert answer.get("model") == "helpdesk"
    assert {line[0] for line in others} == {"stackelberg", "curl", "pytest", "python"}  # the last are benchmarks

    (snippet,) = re.findall(r"```python\n(.*?)```", PAGES["results"], re.DOTALL)
    call(tmp_path, sys.executable, "-c", snippet.replace(".stackelberg/", "home/"))


def test_commands_in_the_text_exist_and_every_option_is_documented():
    for name, rest in re.findall(r"`(?:uv run )?stackelberg (\w+)([^`]*)`", MANUAL):
        known = {option for parameter in COMMANDS[name].params for option in parameter.opts + parameter.secondary_opts}
        assert set(re.findall(r"--[\w-]+", rest)) <= known
    for name, command in COMMANDS.items():
        assert f"| `{name}" in PAGES["commands"]
        options = (p.opts + p.secondary_opts for p in command.params if p.param_type_name == "option")
        assert [own for own in options if not any(option in MANUAL for option in own)] == []


@pytest.mark.parametrize("script", sorted(set(re.findall(r"benchmarks/[\w/]+\.py", MANUAL))))
def test_documented_benchmarks_fit_the_code(script):
    """They need outside data and peers, and take minutes, so only their imports and options are checked."""
    source = (ROOT / script).read_text(encoding="utf-8")
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.ImportFrom) and node.module.startswith("stackelberg_"):
            for alias in node.names:
                assert hasattr(import_module(node.module), alias.name) or import_module(f"{node.module}.{alias.name}")
    for arguments in re.findall(rf"{script}([^`]*)`", MANUAL):
        assert [option for option in re.findall(r"--[\w-]+", arguments) if f'"{option}"' not in source] == []


def test_links_lead_somewhere():
    for page, text in PAGES.items():
        folder = ROOT if page == "README" else ROOT / "docs"
        for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
            assert (folder / path).exists()
            headings = re.findall(r"^#+ (.*)", PAGES[Path(path).stem or page], re.MULTILINE) if anchor else [""]
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]
