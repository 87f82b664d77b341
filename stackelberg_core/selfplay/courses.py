"""What differs between training on a game and on a puzzle: where examples come from, and how a network is tested."""

from dataclasses import replace
from typing import Protocol

import numpy as np
import torch

from stackelberg_core.selfplay.config import TrainConfig
from stackelberg_core.selfplay.evaluators import Cached, Guided, Rollouts, turned
from stackelberg_core.selfplay.mcts import Evaluator
from stackelberg_core.selfplay.networks import Network
from stackelberg_core.selfplay.playing import Player, arena, openings, searcher, self_play
from stackelberg_core.selfplay.puzzles import Puzzle, Split
from stackelberg_core.selfplay.replay import Examples
from stackelberg_core.selfplay.rules import Rules
from stackelberg_core.selfplay.team import Team

Random = np.random.Generator
_TEST_PUZZLES, _PUZZLES_AT_ONCE = 2000, 500


class Course(Protocol):
    def examples(self, network: Network, rng: Random) -> Examples:
        """This process's share of a round's."""

    def augment(self, examples: Examples, rng: Random) -> Examples: ...

    def contest(self, challenger: Network, holder: Network, rng: Random) -> float:
        """From 0 to 1, and 0.5 for a tie. This process plays its share."""

    def examine(self, network: Network, rng: Random) -> dict[str, float]:
        """The final figures. The first is the score."""


class GameCourse:
    def __init__(self, rules: Rules, config: TrainConfig, team: Team, dtype: torch.dtype) -> None:
        self._rules, self._config, self._team, self._dtype = rules, config, team, dtype

    def examples(self, network: Network, rng: Random) -> Examples:
        config = self._config
        play = replace(config.play, games=self._team.share_of(config.play.games))
        return self_play(self._rules, self._guide(network), replace(config.search, noise=config.noise), play, rng)

    def augment(self, examples: Examples, rng: Random) -> Examples:
        cells, actions = self._rules.permutations()
        turn = rng.integers(len(cells), size=len(examples.planes))
        policy = np.take_along_axis(examples.policy, actions[turn, None], 2)
        return Examples(turned(examples.planes, cells[turn]), policy, examples.value)

    def contest(self, challenger: Network, holder: Network, rng: Random) -> float:
        return self._score(self._guide(challenger), self._guide(holder), self._team.share_of(self._config.arena), rng)

    def examine(self, network: Network, rng: Random) -> dict[str, float]:
        score = self._score(self._guide(network), Rollouts(self._rules, rng), self._config.arena, rng)
        return {"against_rollouts": score}

    def _guide(self, network: Network) -> Evaluator:
        guided, size = Guided(self._rules, network, self._dtype), self._config.play.cache
        return Cached(self._rules, guided, size) if size else guided

    def _score(self, challenger: Evaluator, holder: Evaluator, starts: int, rng: Random) -> float:
        def player(evaluator: Evaluator) -> Player:
            return searcher(self._rules, evaluator, self._config.search, rng)

        begun = openings(self._rules, starts, self._config.play.opening, rng)
        return float(arena(self._rules, begun, player(challenger), player(holder)).mean())


class PuzzleCourse:
    def __init__(self, puzzle: Puzzle, config: TrainConfig, team: Team) -> None:
        self._puzzle, self._config, self._team = puzzle, config, team

    def examples(self, network: Network, rng: Random) -> Examples:
        count = self._team.share_of(self._config.learn.steps * self._config.learn.batch)
        grids, solutions = self._puzzle.draw(min(count, self._config.learn.replay), "train", rng)
        policy = np.eye(self._puzzle.layout.classes, dtype=np.float32)[solutions]
        return Examples(self._puzzle.observe(grids), policy, np.empty((len(grids), 0), np.float32))

    def augment(self, examples: Examples, rng: Random) -> Examples:
        """Nothing, since a turned puzzle could be a held-out one."""
        return examples

    def contest(self, challenger: Network, holder: Network, rng: Random) -> float:
        batches = self._batches(self._team.share_of(10 * self._config.arena), "val", challenger, rng)
        leads = [_solved(challenger.think(x).logits, y) - _solved(holder.think(x).logits, y) for x, y in batches]
        return 0.5 + float(torch.cat(leads).mean()) / 2

    @torch.inference_mode()
    def examine(self, network: Network, rng: Random) -> dict[str, float]:
        columns = []
        for planes, solutions in self._batches(_TEST_PUZZLES, "test", network, rng):
            by_step = torch.stack([_solved(thought.logits, solutions) for thought in network.thoughts(planes)])
            last = network.reason(planes)[1]
            columns.append(torch.vstack([by_step.gather(0, last[None]), last + 1, by_step]))
        names = ["solved", "steps", *(f"solved_at_step_{step + 1}" for step in range(network.steps))]
        return dict(zip(names, torch.cat(columns, 1).mean(1).tolist(), strict=True))

    def _batches(self, count: int, split: Split, network: Network, rng: Random) -> list[tuple[torch.Tensor, ...]]:
        grids, solutions = self._puzzle.draw(count, split, rng)
        parts = (torch.from_numpy(part).to(network.device) for part in (self._puzzle.observe(grids), solutions))
        return list(zip(*(part.split(_PUZZLES_AT_ONCE) for part in parts), strict=True))


def _solved(logits: torch.Tensor, solutions: torch.Tensor) -> torch.Tensor:
    return (logits.argmax(-1) == solutions).all(1).float()
