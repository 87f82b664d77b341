"""The report, in a real browser."""

import asyncio
import shutil

import pytest
from playwright.sync_api import sync_playwright
from shop import HARD, INSTRUCTION, answer, rows, rule

HOSTILE = (
    """<img src="http://127.0.0.1:9/x" onerror="document.title='run'"></div><script>document.title='run'</script>"""
)


@pytest.fixture
def look():
    def open_page(path):
        with sync_playwright() as playwright:
            flags = ["--disable-background-networking", "--disable-component-update"]
            page, asked = (
                playwright.chromium.launch(executable_path=shutil.which("chromium"), args=flags).new_page(offline=True),
                [],
            )
            page.on("request", lambda request: asked.append(request.url))
            page.goto(path.as_uri())
            page.evaluate("document.querySelectorAll('details').forEach(each => each.open = true)")
            for width in (1280, 360):
                page.set_viewport_size({"width": width, "height": 800})
                assert page.evaluate("document.documentElement.scrollWidth") <= width
            assert (asked, page.locator("img, script").count()) == ([path.as_uri()], 0)
            texts = {
                name: page.locator(name).all_inner_texts() for name in ("h1", "h2", "ins", "summary", ".chosen", "body")
            }
            return texts | {"charts": page.locator("svg").count()}

    return open_page


def test_one_run_and_two(optimize, cli, shop, tmp_path, look):
    assert "No run has finished" in cli("report", status=2)
    shop.models["task"] = lambda body: answer(body).replace("no idea", HOSTILE)
    modules = {
        "note": {"instruction": "Describe it."},
        "shelve": {"instruction": f"{HOSTILE} (sic). {INSTRUCTION}", "template": "{note}"},
    }
    data = [row | {"input": f"{row['input']} {HOSTILE} {'x' * 300}"} for row in rows()]
    first = asyncio.run(optimize(modules=modules, data_rows=data, search={"demos": 0, "mutation_rate": 0}))
    second = asyncio.run(optimize(modules=modules, data_rows=data, budget={"calls": 1200}))

    assert cli("report", "-o", "one.html", "--json")["runs"] == [second.run_id]
    seen = look(tmp_path / "one.html")
    assert seen["h1"] == [f"Improved: {second.gain.mean:+.3f} ({second.gain.low:+.3f} to {second.gain.high:+.3f})"]
    assert seen["h2"][:7] == [
        "Verdict",
        "Score against spend",
        "Prompts",
        "Modules",
        "Payoffs",
        "Stability",
        "Pareto front",
    ]
    assert (rule(HARD[0]) in "".join(seen["ins"]), len(seen[".chosen"]), seen["charts"]) == (True, 1, 4)
    assert f"Fixed: {round(second.gain.mean * second.held_out_rows)}" in seen["summary"]
    assert HOSTILE in seen["body"][0]

    cli("report", first.run_id[:-3], "shop", "-o", "two.html")
    seen = look(tmp_path / "two.html")
    assert seen["h1"][0].startswith("B against A: +0.")
    assert "Broken: 0" in seen["summary"]
    cli("report", first.run_id, "-o", "unchanged.html")
    assert look(tmp_path / "unchanged.html")["h1"] == ["Unchanged"]
    assert "names several runs" in cli("report", "shop-", status=2)
