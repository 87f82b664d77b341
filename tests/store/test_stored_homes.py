"""A home that each release wrote opens whole, in another folder than the one that it was written in."""

import json
import tarfile
from pathlib import Path

import pytest

from stackelberg_app.server.jobs import Job
from stackelberg_core import Result, SystemCandidate, load_agent, load_program
from stackelberg_core.distillation.publishing import Distilled
from stackelberg_core.library.studio import Drafts
from stackelberg_core.models.account import Account
from stackelberg_core.models.directions import Direction
from stackelberg_core.program.files import program_files
from stackelberg_core.search.evidence import Evidence
from stackelberg_core.search.intake import DataPaths
from stackelberg_core.search.state import SearchState
from stackelberg_core.selfplay.publishing import Trained
from stackelberg_core.selfplay.training import Training
from stackelberg_core.steering.exports import Findings
from stackelberg_core.store.home import Home
from stackelberg_core.store.journal import journal_in
from stackelberg_core.store.registry import Entry, Registry
from stackelberg_core.store.tables import RunTables, load_table

RECORDS = {
    "runs/*/result.json": Result,
    "runs/*/checkpoints/*.json": SearchState,
    "runs/*/data.json": DataPaths,
    "runs/*/distilled.json": Distilled,
    "runs/*/drafts.json": Drafts,
    "runs/*/results.json": Findings,
    "runs/*/trained.json": Trained,
    "jobs/*.json": Job,
}


@pytest.fixture(params=sorted(Path(__file__).parent.glob("homes/*.tar.xz")), ids=lambda file: file.name)
def expected(request, tmp_path):
    with tarfile.open(request.param) as archive:
        archive.extractall(tmp_path, filter="data")
    return json.loads((tmp_path / "expected.json").read_text())


async def test_every_file_is_read(expected, sql, tmp_path):
    home = Home.at()
    for table, count in expected["rows"].items():
        assert sql(f"SELECT count(*) FROM {table}")[0][0] == load_table(home, table).height == count > 0
    for pattern, kind in RECORDS.items():
        assert {type(kind.load(file)) for file in home.root.glob(pattern)} == {kind}
    ((run_id, calls),) = sql("SELECT run_id, calls FROM runs")
    await (account := Account(journal=journal_in(home.run_folder(run_id)))).open()
    await account.close()
    assert account.billed.calls == len(account.replies) == calls
    evidence = Evidence(RunTables(home, run_id))
    evidence.restore(SearchState.load(max(home.run_folder(run_id).glob("checkpoints/*"))).parts)
    assert [(len(evidence.observations),)] == sql("SELECT count(*) FROM rollouts WHERE split = 'search'")
    assert Direction.from_bytes(next(home.root.glob("runs/*/fear.safetensors")).read_bytes()).unit.shape == (2, 64)
    async with Training.from_file(tmp_path / "train.yaml").opened() as training:
        assert training.progress == 1


def test_its_models_answer_and_new_ones_join_them(expected, cli, tmp_path):
    # The endpoint is long gone, so these answers come from the cache and from the network.
    for name in ("shop", "shop-hybrid"):
        assert cli("evaluate", f"models:/{name}@champion", "--spec", "spec.yaml", "--limit", 9, "--json")["score"] == 1
    assert load_agent("models:/noughts@champion")([4], simulations=0).policy == pytest.approx(expected["policy"], 1e-4)
    assert "improved" in Path(cli("report", "--json")["report"]).read_text(encoding="utf-8")
    assert {entry["kind"] for entry in cli("search", "shelves", "--json")["prompts"]} == {"draft", "winner"}
    files = program_files(SystemCandidate(modules={"m": {"instruction": "Newer."}}))
    assert Registry(Home.at()).register(Entry("new", "shop", files, {}, [], {}, "unchanged", 0, "")) == (2, False)
    assert any("Newer." in file.read_text() for file in tmp_path.glob("home/mlflow/artifacts/**/program.json"))
    assert load_program("models:/shop/2").modules["m"].instruction == "Newer."


def test_a_later_format_is_refused(expected, cli, home):
    (file,) = home.glob("runs/*/result.json")
    file.write_text(json.dumps({"format": 99}))
    assert "Upgrade Stackelberg" in cli("report", status=2)
