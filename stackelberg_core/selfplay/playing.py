"""Whole games, many at once: against oneself for examples, and against another for a score."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from stackelberg_core.errors import UserError
from stackelberg_core.selfplay.evaluators import draw
from stackelberg_core.selfplay.mcts import Evaluator, SearchOptions, search, within
from stackelberg_core.selfplay.replay import Examples
from stackelberg_core.selfplay.rules import OVER, Floats, Ints, Rules, States

Player = Callable[[States], Ints]
LONGEST_GAME = 10_000  # moves


@dataclass(frozen=True)
class PlayOptions:
    games: int = within(512, 1, 1_000_000)  # in a round
    opening: int = within(4, 0, 1000)  # each starts with up to this many random moves
    temperature: float = within(1.0, 0, 100)  # of the first move. It halves every `half_life` moves
    half_life: float = within(8.0, 0.01, 1e6)
    outcome_share: float = within(0.5, 0, 1)  # of a value target. The rest is the search's own value
    cache: int = within(2**18, 0, 2**26)  # evaluations kept


def tempered(policy: Floats, temperature: float, rng: np.random.Generator) -> Ints:
    relative = policy / policy.max(1, keepdims=True)
    return draw(relative ** (1 / temperature) if temperature > 0.01 else relative == 1, rng)


def searcher(rules: Rules, evaluator: Evaluator, options: SearchOptions, rng: np.random.Generator) -> Player:
    return lambda states: tempered(search(rules, states, evaluator, options, rng).policy, 0, rng)


def openings(rules: Rules, count: int, most_moves: int, rng: np.random.Generator) -> States:
    """A random move that would end the game is not made."""
    states, lengths = rules.start(count), rng.integers(most_moves + 1, size=count)
    for move in range(lengths.max(initial=0)):
        games = (lengths > move).nonzero()[0]
        after = rules.advance(states[games], draw(rules.look(states[games]).legal, rng))
        goes_on = rules.look(after).mover != OVER
        states[games[goes_on]] = after[goes_on]
    return states


def play_out(rules: Rules, states: States, choose: Callable[[States, Ints, Ints], Ints]) -> Floats:
    """The payoffs, [games, players]. `choose` gets the states, movers and numbers of the games that go on."""
    games, payoffs = np.arange(len(states)), np.zeros((len(states), rules.players), np.float32)
    for _ in range(LONGEST_GAME):
        mover, _, payoffs[games] = rules.look(states)
        if not (live := mover != OVER).any():
            return payoffs
        games, states = games[live], states[live]
        states = rules.advance(states, choose(states, mover[live], games))
    raise UserError(f"A game is not over after the limit of {LONGEST_GAME:,} moves. Give it a rule that ends it.")


def self_play(
    rules: Rules, evaluator: Evaluator, thinking: SearchOptions, options: PlayOptions, rng: np.random.Generator
) -> Examples:
    turns: list[tuple[Floats, Floats, Floats, Ints, Ints]] = []

    def choose(states: States, mover: Ints, games: Ints) -> Ints:
        advice = search(rules, states, evaluator, thinking, rng)
        temperature = options.temperature * 0.5 ** (len(turns) / options.half_life)
        turns.append((rules.observe(states), advice.policy, advice.value, mover, games))
        return tempered(advice.policy, temperature, rng)

    payoffs = play_out(rules, openings(rules, options.games, options.opening, rng), choose)
    planes, policy, searched, mover, games = map(np.concatenate, zip(*turns, strict=True))
    value, own = payoffs[games], (np.arange(len(games)), mover)
    value[own] = options.outcome_share * value[own] + (1 - options.outcome_share) * searched
    return Examples(planes, policy[:, None], value[own][:, None] if rules.zero_sum else value)


def arena(rules: Rules, starts: States, challenger: Player, holder: Player) -> Floats:
    """From each start, the challenger takes each seat in turn. Its score there is 0.5 if it does as the holder would.

    In a zero-sum game this is the share of points, [starts, seats].
    """
    seats = np.tile(np.arange(rules.players), len(starts))
    gained = _match(rules, starts.repeat(rules.players, 0), seats, (holder, challenger))[np.arange(len(seats)), seats]
    usual = 0 if rules.zero_sum else _match(rules, starts, np.full(len(starts), -1), (holder, holder))
    return np.asarray(0.5 + (gained.reshape(len(starts), -1) - usual) / 2)


def _match(rules: Rules, starts: States, seats: Ints, players: Sequence[Player]) -> Floats:
    """The second of `players` moves for each game's seat, and the first for all others."""

    def choose(states: States, mover: Ints, games: Ints) -> Ints:
        actions = np.empty(len(states), np.int64)
        for is_seated, player in enumerate(players):
            if (own := (mover == seats[games]) == is_seated).any():
                actions[own] = player(states[own])
        return actions

    return play_out(rules, starts, choose)
