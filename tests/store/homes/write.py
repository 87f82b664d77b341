"""Writes VERSION.tar.xz: a small home with something of every kind in it. Run it once for each release.

python tests/store/homes/write.py EMPTY_FOLDER

The paths of the folder, the package and TMPDIR end up in the home, so pick ones that say nothing about your machine.
"""

import asyncio
import json
import os
import sys
import tarfile
from importlib.metadata import version
from pathlib import Path

import yaml

HERE = Path(__file__).resolve().parent
sys.path.append(str(HERE.parents[1] / "support"))
os.chdir(sys.argv[1])
os.environ |= {"STACKELBERG_HOME": "home", "STACKELBERG_SETTINGS": "settings.toml", "STACKELBERG_CACHE_DAYS": "36500"}


async def fill(shop):
    from shop import INSTRUCTION, KINDS, rows
    from tiny_models import byte_tokenizer, tiny_model

    from stackelberg_app.server.jobs import Jobs
    from stackelberg_core import distill, steer, train
    from stackelberg_core.library.briefs import Brief
    from stackelberg_core.library.studio import Studio
    from stackelberg_core.search.drift import check_champion
    from stackelberg_core.search.spec import load_spec
    from stackelberg_core.store.home import Home

    module = {"instruction": INSTRUCTION, "choices": [f"shelf-{kind}" for kind in KINDS]}
    settings = {"modules": {"shelve": module}, "budget": {"calls": 300}, "cost_limit": {"tokens": 1000}}
    spec, home = shop.write_spec(Path(), rows(120), **settings), Home.at()
    home.create()
    jobs = Jobs([str(spec)], home)
    job = await jobs.start("shop", from_champion=False)
    while jobs.find(job.id).state in ("queued", "running"):
        await asyncio.sleep(1)
    await check_champion(load_spec(spec), home)
    await distill("models:/shop@champion", max_loss=0.3)
    Path("settings.toml").write_text(f'model = {{id = "openai:task", base_url = "{shop.url}"}}')
    async with Studio(home, {}).opened([brief := Brief(idea="shelve toys", count=1, rows=1)]) as studio:
        await studio.draft(brief)
    for part in (tiny_model("llama"), byte_tokenizer()):
        part.save_pretrained("tiny")
    sweep = {"name": "mood", "data": "rows.jsonl", "limit": 2, "models": {"task": "hf:tiny"}, "modules": {"m": module}}
    Path("sweep.yaml").write_text(yaml.safe_dump(sweep | {"steering": {"concepts": "fear"}}))
    await steer("sweep.yaml")
    game = {"name": "noughts", "game": "tic_tac_toe", "network": {"width": 8, "depth": 1}, "play": {"games": 4}}
    Path("train.yaml").write_text(yaml.safe_dump(game | {"learn": {"steps": 2, "replay": 64}, "rounds": 1}))
    await train("train.yaml")


def kept(member):
    """Without Prefect's store, logs, and each registered model's copy of the library."""
    member.uid, member.gid, member.uname, member.gname = 0, 0, "", ""
    parts = Path(member.name).parts
    return None if {"prefect", "code", "fetched"} & set(parts) or member.name.endswith(".log") else member


if __name__ == "__main__":
    from shop import Shop

    from stackelberg_core import load_agent
    from stackelberg_core.store.home import Home
    from stackelberg_core.store.schema import TABLES
    from stackelberg_core.store.sql import query

    asyncio.run(fill(Shop()))
    expected = {"rows": {table: query(Home.at(), f"SELECT count(*) FROM {table}")[1][0][0] for table in TABLES}}
    expected["policy"] = load_agent("models:/noughts@champion")([4], simulations=0).policy
    Path("expected.json").write_text(json.dumps(expected))
    with tarfile.open(HERE / f"{version('stackelberg-core')}.tar.xz", "w:xz") as archive:
        for name in ("home", "expected.json", "spec.yaml", "rows.jsonl", "train.yaml"):
            archive.add(name, filter=kept)
