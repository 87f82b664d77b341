import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import mlflow
import nim
import pytest
import torch
import yaml
from servers import free_port

from stackelberg_core import UserError, load_agent, train
from stackelberg_core.selfplay.training import Training
from stackelberg_core.store.home import Home
from stackelberg_core.store.registry import Registry

SMALL = {
    "name": "nim",
    "game": "nim.py:Nim",
    "network": {"width": 32, "depth": 1},
    "search": {"simulations": 24},
    "play": {"games": 24},
    "learn": {"steps": 60, "batch": 32, "rate": 0.02, "mixed_precision": False},
    "rounds": 4,
    "arena": 8,
}
WINNING = {(): 1, (0,): 0, (2,): 2, (2, 0): 1, (2, 1): 0}  # leave a multiple of four


@pytest.fixture
def config(tmp_path):
    shutil.copy(nim.__file__, tmp_path)

    def write(**changes):
        (path := tmp_path / "train.yaml").write_text(yaml.safe_dump(SMALL | changes))
        return path

    return write


async def test_a_users_game_is_learnt_logged_and_registered(config, sql, tmp_path, monkeypatch):
    monkeypatch.setenv("WANDB_MODE", "offline")
    weak = await train(config(rounds=1, learn={"steps": 1}, search={"simulations": 1}))
    done = await train(config(wandb={"project": "games"}))
    worse = await train(config(rounds=1, learn={"steps": 1}, search={"simulations": 2}))
    assert [(each.version, each.champion) for each in (weak, done, worse)] == [(1, True), (2, True), (3, False)]
    (tmp_path / "nim.py").unlink()
    agent = load_agent("models:/nim@champion")
    assert {moves: agent(moves, simulations=0).action for moves in WINNING} == WINNING
    assert agent([1]).value < 0 < agent().value
    assert sql(f"SELECT max(round), max(progress) FROM training WHERE run_id = '{done.run_id}'") == [(4, 1.0)]
    assert any(Home.at().local.glob(f"wandb/offline-run-*/run-{done.run_id}.wandb"))
    client = mlflow.MlflowClient(*[Registry(Home.at()).uri] * 2)
    version = client.get_model_version_by_alias("nim", "champion")
    assert [point.step for point in client.get_metric_history(version.run_id, "error")] == [1, 2, 3, 4]
    loading = (
        "import mlflow, sys; print(mlflow.pyfunc.load_model(sys.argv[1]).predict({'simulations': 0})[0]['action'])"
    )
    assert subprocess.check_output([sys.executable, "-c", loading, version.source], text=True).strip() == "1"


async def test_an_interrupted_run_on_s3_ends_with_the_same_weights(config, bucket, tmp_path):
    def stop(latest):
        if latest.round == 2:
            raise InterruptedError

    async with Training.from_file(config(), tmp_path / "unbroken").opened() as unbroken:
        unbroken.run_rounds()
    with pytest.raises(InterruptedError):
        async with Training.from_file(config()).opened() as training:
            training.run_rounds(stop)
    async with Training.from_file(config()).opened() as training:
        assert len(training.history) == 2
        training.run_rounds()
    assert str(training.folder).startswith(bucket)
    assert [r.error for r in training.history] == [r.error for r in unbroken.history]
    torch.testing.assert_close(training.best.state_dict(), unbroken.best.state_dict(), atol=0, rtol=0)


def test_torchrun_shares_the_work_of_the_command(config, sql, cli):
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1"]
    launcher += [f"--master-port={free_port()}", "-m", "stackelberg_app"]
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo"}
    done = json.loads(subprocess.check_output([*launcher, "train", config(), "--json"], env=environment))
    agent = load_agent(done["agent"])
    assert {moves: agent(moves, simulations=0).action for moves in WINNING} == WINNING
    assert sql("SELECT count(*) FROM training") == [(4,)]
    assert "models:/nim/1, the champion" in cli("train", config())


@pytest.mark.parametrize(("game", "kind"), [("sudoku", "trm"), ("maze", "hrm")])
async def test_a_reasoner_trains_on_a_puzzle_and_shows_its_steps(config, game, kind):
    learn = {"steps": 20, "batch": 8, "gradient_checkpointing": True}
    network = {"kind": kind, "width": 16, "depth": 1, "steps": 2}
    done = await train(config(game=game, network=network, learn=learn, rounds=100, minutes=0.001))
    assert done.rounds == 1
    assert list(done.figures) == ["solved", "steps", "solved_at_step_1", "solved_at_step_2"]
    agent, side = load_agent(done.agent), 4 if game == "sudoku" else 7
    answer = agent(grid=[[1] * side] * side, decompose=True, steps=5)
    assert answer.solution == answer.decomposition[-1].solution
    assert (len(answer.solution), answer.decomposition[0].halt is None) == (side, kind == "trm")
    with pytest.raises(UserError, match=f"{side} rows of {side} numbers"):
        agent(grid=[[1, 2]])


async def test_a_runs_commitment_game_can_be_learnt(config, optimize, sql):
    result = await optimize()
    game = json.loads(sql("SELECT game FROM equilibria ORDER BY round DESC")[0][0])
    agent = load_agent((await train(config(game=f"run:{result.run_id}"))).agent)
    moves, payoffs = [], torch.tensor(game["payoffs"])
    for _ in game["players"]:
        moves.append(agent(moves, simulations=200).action)
    assert payoffs[tuple(moves)] >= payoffs.max() - 0.02 > payoffs.min()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"game": "conect four"}, "Did you mean 'connect_four'"),
        ({"game": "run:nothing"}, "no run 'nothing'"),
        ({"game": "nim.py:dataclass"}, "subclass"),
        ({"search": {"simulation": 5}}, "Did you mean 'simulations'"),
        ({"search": {"simulations": 0}}, "nothing to learn"),
        ({"learn": {"batch": -1}}, "learn.batch"),
        ({"network": {"kind": "cnn"}}, "network.kind"),
    ],
)
def test_a_mistake_in_the_configuration_is_named(config, cli, changes, message):
    assert message in cli("train", config(**changes), status=2)


def test_the_shipped_configurations_load():
    for name in ("tic_tac_toe", "connect_four", "sudoku", "maze"):
        assert Training.from_file(Path(__file__).parents[2] / "data" / f"{name}.yaml").config.game == name
