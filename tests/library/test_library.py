import asyncio
import json
import re

import pytest
from servers import COMMAND, call
from shop import HARD, INSTRUCTION, rows, rule

from stackelberg_core.store.home import Home
from stackelberg_core.store.library import Entry, Library, prompt_id

DRAFTS = [INSTRUCTION, f"{INSTRUCTION} {rule(HARD[0])}", f"{INSTRUCTION} {rule(HARD[0])} {rule(HARD[1])}"]


@pytest.fixture
def writers(shop, tmp_path):
    """A model for each role, named in the user's settings file."""

    def structure(body):
        prompt = body["messages"][-1]["content"]
        if "poison" in prompt:
            return 400, {}
        if "Reply with the whole new instruction" in prompt:
            return f"```\n{' '.join([INSTRUCTION, *map(rule, HARD)])}\n```"
        return f"OUTLINE {DRAFTS[body['seed'] % 3]}"

    def wording(body):
        if "input that somebody" in (prompt := body["messages"][-1]["content"]):
            return rows(6000)[body["seed"] % 6000]["input"]
        return re.search("OUTLINE (.*)", prompt)[1] + " Um."

    shop.models |= {"structure": structure, "wording": wording}
    shop.models["tighten"] = lambda body: "```\n" + re.search(r"(.*) Um", body["messages"][-1]["content"])[1] + "\n```"
    shop.models["judge"] = lambda body: "incorrect" if "no idea" in str(body) else "correct"
    lines = [
        f'{role}_model = {{id = "{role}", base_url = "{shop.url}", price = {{per_call = 0.001}}}}'
        for role in ("structure", "wording", "tighten", "judge")
    ]
    lines += ['provider = "openai"', f'model = {{id = "task", base_url = "{shop.url}", price = {{per_call = 0.001}}}}']
    (tmp_path / "settings.toml").write_text("\n".join(lines))
    shop.write_spec(tmp_path)


def test_drafts_go_through_three_models_and_are_ranked_on_the_data(writers, cli, shop, tmp_path, sql):
    options = (
        "--count",
        "12",
        "--persona",
        "a clerk",
        "--context",
        "Aisles are narrow.",
        "--tags",
        "Shop, demo",
        "--data",
        "rows.jsonl",
    )
    found = cli(
        "generate", "shelve parcels", *options, "--temperature", "0.5", "--max-tokens", "99", "-o", "out", "--json"
    )
    assert [draft["text"] for draft in found["drafts"]] == DRAFTS[::-1]
    assert found["ranked_by"] == "exact_match on 40 rows of the data"
    assert (tmp_path / f"out/{found['drafts'][0]['id']}.txt").read_text() == f"{DRAFTS[2]}\n"
    first = shop.asked("structure")[0]
    assert (first["temperature"], first["max_completion_tokens"]) == (0.5, 99)
    assert all(text in str(first) for text in ("a clerk", "Aisles are narrow."))
    stored = sql("SELECT tags, len(embedding), sum(usd) FROM library GROUP BY ALL")
    assert stored == [(["demo", "shop"], 384, pytest.approx(len(shop.requests) / 1000))]

    paid = len(shop.requests)
    assert "Ranked by exact_match" in cli(
        "generate", "shelve parcels", *options, "--temperature", "0.5", "--max-tokens", "99"
    )
    assert len(shop.requests) == paid
    again = cli("generate", "put parcels on shelves", "--seed", "5", "--json")
    assert again["ranked_by"] == "a judge on 8 generated inputs"
    assert again["drafts"][0]["parents"]
    assert INSTRUCTION in str(shop.asked("structure")[-1])


def test_the_environment_overrides_the_settings_file(writers, cli, monkeypatch, tmp_path):
    monkeypatch.setenv("STACKELBERG_MODEL", "gpt-5-mini")
    cli("init", "rows.jsonl", "-o", "new.yaml")
    assert "openai:gpt-5-mini" in (tmp_path / "new.yaml").read_text()
    (tmp_path / "settings.toml").write_text('modle = "x"')
    assert "settings.toml: modle" in cli("search", status=2)


def test_optimize_hands_the_best_draft_on_with_the_judge_as_metric(writers, tmp_path, cli):
    found = json.loads(
        call(tmp_path, COMMAND, "generate", "shelve parcels", "--optimize", "--calls", "900", "--json").stdout
    )
    assert found["optimized"]["best"]["score"] == 1 > found["optimized"]["baseline"]["score"]
    (winner,) = cli("search", "--kind", "winner", "--lineage", "--json")["prompts"]
    assert [ancestor["id"] for ancestor in winner["lineage"]] == [found["drafts"][0]["id"]]


def test_batch_keeps_the_good_rows_and_resumes(writers, cli, shop, tmp_path):
    (tmp_path / "ideas.csv").write_text(
        "Idea;Count;tags\nshelve parcels;2;a,b\npoison;;\nsort post;many;\nstack crates;;\n"
    )
    plan = cli("batch", "ideas.csv", "--count", "1", "--dry-run", "--json", status=1)
    assert (plan["to_do"], list(plan["errors"]), shop.requests) == (3, ["4"], [])
    with pytest.raises(AssertionError, match="row 3: Every draft failed"):
        call(tmp_path, COMMAND, "batch", "ideas.csv", "--count", "1", "--workers", "2")
    assert len(shop.requests) <= plan["most_calls"]
    shop.requests.clear()
    (tmp_path / "ideas.txt").write_text("# a comment\n\nstack crates\n")
    (tmp_path / "ideas.json").write_text(
        json.dumps(["stack crates", {"idea": "shelve parcels", "count": 2, "tags": ["b", "a"]}])
    )
    assert [len(cli("batch", name, "--count", "1", "--json")["results"]) for name in ("ideas.txt", "ideas.json")] == [
        1,
        2,
    ]
    assert not shop.requests


def stored(text, **fields):
    return Entry(**{"id": prompt_id(text), "run_id": "r", "kind": "draft", "idea": "", "text": text} | fields)


def test_search_filters_before_it_limits_with_or_without_its_index(cli):
    (home := Home.at()).create()
    Library(home).add("first", [stored("Translate the letter into French.", tags=["rare"], score=0.9)])
    for count in (3, 20, 22):
        for number in range(count):
            Library(home).add(
                f"part{number}", [stored(f"Review this Python code for bugs, pass {number % 5}.", score=0.1)]
            )
        assert "French" in cli("search", "language conversion", "--limit", "1", "--json")["prompts"][0]["text"]
        for options in (("--tags", "RARE"), ("--min-score", "0.5"), ("--text", "into french")):
            assert "French" in cli("search", "find bugs in code", *options, "--limit", "1")
        assert len(cli("search", "--json")["prompts"]) == 1 + min(count, 5)
    assert list(home.cache.rglob("index.json"))


def test_a_hosted_embedder_finds_what_the_local_one_stored_but_serves_no_run(cli, shop, tmp_path, sql, optimize):
    (home := Home.at()).create()
    Library(home).add("first", [stored("aaa"), stored("bbb")])
    shop.embed = lambda text: [text.count("a") + 0.1, text.count("b") + 0.1]
    (tmp_path / "settings.toml").write_text(f'embedding_model = {{id = "openai:e", base_url = "{shop.url}"}}')
    assert [entry["text"] for entry in cli("search", "b", "--json")["prompts"]] == ["bbb", "aaa"]
    asyncio.run(optimize(search={"demos": 0, "library": 1}, budget={"calls": 100}))
    assert sql("SELECT sum(calls) FROM audit WHERE purpose = 'embedding'") == [(2,)]


async def test_a_run_is_seeded_from_the_library_but_not_by_its_held_out_rows(optimize, shop, sql, tmp_path):
    await optimize()
    seeded = {"name": "again", "search": {"demos": 0, "mutation_rate": 0, "library": 5}}
    assert (await optimize(**seeded)).best.score == 1

    held_out = [json.loads(inputs)["input"] for (inputs,) in sql("SELECT DISTINCT inputs FROM rows WHERE held_out")]
    Library(Home.at()).add("typed", [stored(f"{INSTRUCTION} For {held_out[0]} be careful.")])
    shop.requests.clear()
    await optimize(**seeded, seed=1)
    assert "be careful" not in str(shop.requests)

    # These winners were tuned on rows that are held out now.
    (tmp_path / "test.json").write_text(json.dumps(rows()[:100]))
    result = await optimize(**seeded, data_rows=rows()[100:], data={"train": "rows.jsonl", "test": "test.json"})
    assert not any(rule(kind) in result.best.modules["shelve"].instruction for kind in HARD)


def test_generate_and_search_on_the_smallest_real_model(cli):
    model = "--model", "hf:HuggingFaceTB/SmolLM2-135M-Instruct"
    found = cli(
        "generate", "name the colour of a fruit", *model, "--count", "3", "--rows", "2", "--max-tokens", "120", "--json"
    )
    assert 0 <= found["drafts"][0]["score"] <= 1
    assert cli("search", "what colour is a banana", "--json")["prompts"][0]["run_id"] == found["run_id"]
