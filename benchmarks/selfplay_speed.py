"""Simulations a second on Connect Four, beside mctx and OpenSpiel's Python MCTS, with one network and no cache.

uv run --with mctx,pgx,open_spiel python benchmarks/selfplay_speed.py
"""

import statistics
import time

import jax
import jax.numpy as jnp
import mctx
import numpy as np
import pgx
import pyspiel
import torch
from open_spiel.python.algorithms import mcts

from stackelberg_core.selfplay.boards import BOARDS
from stackelberg_core.selfplay.config import layout_of
from stackelberg_core.selfplay.evaluators import Guided
from stackelberg_core.selfplay.mcts import SearchOptions, search
from stackelberg_core.selfplay.networks import Network
from stackelberg_core.selfplay.trunks import NetworkOptions

GAMES, SIMULATIONS, REPEATS = 256, 200, 7
RULES = BOARDS["connect_four"]
torch.manual_seed(0)
NETWORK = Network(layout_of(RULES), NetworkOptions("mlp", width=128, depth=1))
W1, B1, W2, B2 = (np.ascontiguousarray(weights.detach().numpy().T) for weights in NETWORK.parameters())
MOVES = np.random.default_rng(0).integers(7, size=(GAMES, 6))  # too few to end a game


def network(planes, library):
    outputs = library.maximum(planes @ W1 + B1, 0) @ W2 + B2
    return outputs[..., :7], library.tanh(outputs[..., 7])


def ours():
    states, guide = np.concatenate([RULES.after(moves) for moves in MOVES]), Guided(RULES, NETWORK)
    values = NETWORK.think(torch.from_numpy(RULES.observe(states))).value[:, 0]
    return values, lambda: search(RULES, states, guide, SearchOptions(SIMULATIONS), np.random.default_rng(0))


def with_mctx():
    game = pgx.make("connect_four")
    step, states = jax.vmap(game.step), jax.vmap(game.init)(jax.random.split(jax.random.key(0), GAMES))
    for moves in MOVES.T:
        states = step(states, jnp.array(moves))

    def evaluate(states):
        logits, value = network(states.observation.transpose(0, 3, 1, 2).reshape(GAMES, -1).astype(jnp.float32), jnp)
        return jnp.where(states.legal_action_mask, logits, -1e9), jnp.where(states.terminated, 0.0, value)

    def recurrent(_, key, actions, states):
        after = step(states, actions)
        reward = after.rewards[jnp.arange(GAMES), states.current_player]
        logits, value = evaluate(after)
        discount = jnp.where(after.terminated, 0.0, -1.0)
        return mctx.RecurrentFnOutput(reward=reward, discount=discount, prior_logits=logits, value=value), after

    @jax.jit
    def think(states):
        logits, value = evaluate(states)
        root = mctx.RootFnOutput(prior_logits=logits, value=value, embedding=states)
        return mctx.muzero_policy((), jax.random.key(0), root, recurrent, SIMULATIONS, dirichlet_fraction=0.0).action

    return evaluate(states)[1], lambda: think(states).block_until_ready()


class OpenSpielNetwork(mcts.Evaluator):
    def _outputs(self, state):
        planes = np.array(state.observation_tensor(), np.float32).reshape(3, 6, 7)[:2, ::-1]
        return network((planes[::-1] if state.current_player() else planes).ravel(), np)

    def evaluate(self, state):
        value = float(self._outputs(state)[1])
        return [-value, value] if state.current_player() else [value, -value]

    def prior(self, state):
        weights = np.exp(self._outputs(state)[0][legal := state.legal_actions()])
        return list(zip(legal, (weights / weights.sum()).tolist(), strict=True))


def with_open_spiel():
    game, states, guide = pyspiel.load_game("connect_four"), [], OpenSpielNetwork()
    for moves in MOVES:
        states.append(game.new_initial_state())
        for move in moves:
            states[-1].apply_action(move)
    bot = mcts.MCTSBot(game, 1.5, SIMULATIONS, guide, solve=False, child_selection_fn=mcts.SearchNode.puct_value)
    return [guide.evaluate(state)[0] for state in states], lambda: list(map(bot.mcts_search, states))


if __name__ == "__main__":
    searchers = {"Stackelberg": ours(), "mctx": with_mctx(), "OpenSpiel": with_open_spiel()}
    seconds = {name: [] for name in searchers}
    for values, _ in searchers.values():
        np.testing.assert_allclose(values, searchers["Stackelberg"][0], atol=1e-4)  # the same network and positions
    for _ in range(1 + REPEATS):  # the first compiles
        for name, (_, think) in searchers.items():
            started = time.perf_counter()
            think()
            seconds[name].append(time.perf_counter() - started)
    rates = {name: GAMES * SIMULATIONS / statistics.median(own[1:]) for name, own in seconds.items()}
    for name, rate in rates.items():
        print(f"{name:12} {rate:10,.0f} simulations a second  ({rates['Stackelberg'] / rate:.1f}x)")
