"""Trains the shipped configurations with `stackelberg train`, and tests each against a yardstick.

python benchmarks/selfplay_strength.py [tic_tac_toe] [connect_four] [sudoku] [maze]
"""

import json
import subprocess
import sys
import tempfile
import time
from functools import cache
from pathlib import Path

import numpy as np
import yaml

from stackelberg_core.selfplay.agent import Agent
from stackelberg_core.selfplay.evaluators import Guided, Rollouts
from stackelberg_core.selfplay.mcts import SearchOptions
from stackelberg_core.selfplay.networks import Network
from stackelberg_core.selfplay.playing import arena, openings, searcher
from stackelberg_core.selfplay.rules import OVER
from stackelberg_core.selfplay.trunks import NetworkOptions

DATA = Path(__file__).parents[1] / "data"


def train(config):
    started = time.perf_counter()
    done = json.loads(
        subprocess.check_output(["stackelberg", "train", str(config), "--json"], stderr=subprocess.DEVNULL)
    )
    figures = {name: round(value, 3) for name, value in done["figures"].items()}
    seconds = f"{done['seconds']:.0f} s of training, {time.perf_counter() - started:.0f} s in all"
    print(
        f"{done['name']}: {done['parameters']:,} parameters, {done['rounds']} rounds, {seconds}. {figures}", flush=True
    )
    return Agent.read(Path(done["agent"])), done


def tic_tac_toe():
    agent, _ = train(DATA / "tic_tac_toe.yaml")
    rules, rng, best_moves = agent.subject, np.random.default_rng(0), {}

    def following(state):
        actions = rules.look(np.array([state])).legal[0].nonzero()[0]
        after = rules.advance(np.array([state] * len(actions)), actions)
        return dict(zip(actions.tolist(), map(tuple, after.tolist()), strict=True))

    @cache
    def minimax(state):
        """For the first player."""
        look = rules.look(np.array([state]))
        if look.mover[0] == OVER:
            return look.payoffs[0, 0]
        values = {action: minimax(after) for action, after in following(state).items()}
        value = (max, min)[look.mover[0]](values.values())
        best_moves[state] = {action for action in values if values[action] == value}
        return value

    minimax((0, 0, 0))
    states, guide = list(best_moves), Guided(rules, agent.network)
    for name, options in (("alone", SearchOptions(0)), ("with search", agent.config.search)):
        chosen = dict(zip(states, searcher(rules, guide, options, rng)(np.array(states)).tolist(), strict=True))
        optimal = np.mean([chosen[state] in best_moves[state] for state in states])

        def losses(state, seat, chosen=chosen):
            """Against every line of the opponent's, and so against minimax."""
            if state not in chosen:
                return int(minimax(state) == (-1, 1)[seat])
            after = following(state)
            return sum(losses(s, seat) for s in ([after[chosen[state]]] if state[2] % 2 == seat else after.values()))

        lost = losses((0, 0, 0), 0) + losses((0, 0, 0), 1)
        print(f"  {name}: optimal in {optimal:.1%} of {len(states):,} positions; {lost} lines of play lose")


def connect_four():
    agent, _ = train(DATA / "connect_four.yaml")
    rules, rng, ours = agent.subject, np.random.default_rng(0), agent.config.search
    starts = openings(rules, 100, 2, rng)
    for simulations, exploration in (*((ours.simulations, each) for each in (1.5, 3.0, 6.0)), (200, 3.0)):
        player = searcher(rules, Guided(rules, agent.network), SearchOptions(simulations), rng)
        theirs = SearchOptions(10 * simulations, exploration)
        scores = arena(rules, starts, player, searcher(rules, Rollouts(rules, rng), theirs, rng))
        results = "/".join(str((scores == score).sum()) for score in (1, 0.5, 0))
        print(f"  won/drawn/lost {results} against {theirs.simulations} rollouts at exploration {exploration}")


def puzzle(name):
    agent, done = train(DATA / f"{name}.yaml")

    def size(options):
        return sum(weights.numel() for weights in Network(agent.network.layout, options).parameters())

    config = yaml.safe_load((DATA / f"{name}.yaml").read_text())
    for depth in (2, 8):  # of the same size, and given as many seconds
        widths = [NetworkOptions("resnet", width, depth) for width in range(8, 64)]
        network = min(widths, key=lambda options: abs(size(options) - done["parameters"]))
        changes = {"name": f"{name}-one-pass-{depth}", "network": vars(network), "rounds": 10_000}
        with tempfile.NamedTemporaryFile("w", suffix=".yaml") as file:
            yaml.safe_dump(config | changes | {"minutes": done["seconds"] / 60}, file)
            train(file.name)


if __name__ == "__main__":
    for name in sys.argv[1:] or ["tic_tac_toe", "connect_four", "sudoku", "maze"]:
        puzzle(name) if name in ("sudoku", "maze") else globals()[name]()
