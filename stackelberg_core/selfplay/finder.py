"""Tree search as a finder of equilibria."""

from dataclasses import dataclass
from itertools import accumulate
from operator import mul

import numpy as np

from stackelberg_core.game.chain import BaseEquilibriumFinder, Equilibrium, Game, LargeGame
from stackelberg_core.selfplay.commitment import CommitmentRules, Responses
from stackelberg_core.selfplay.mcts import SearchOptions, search


@dataclass(frozen=True)
class TreeSearch(BaseEquilibriumFinder):
    """Each module in turn commits after a search of `simulations`.

    A tree of up to `exhaust` nodes is searched whole if some module has a payoff of its own. That is exact, and
    needed: one wrong guess at a response can then change the value by any amount.
    """

    simulations: int = 1024
    exhaust: int = 2**16
    seed: int = 0
    exploration: float = 3.0
    leaves: int = 32

    def find_equilibrium(self, game: Game | LargeGame) -> Equilibrium:
        rules, rng = CommitmentRules(game), np.random.default_rng(self.seed)
        nodes = sum(accumulate(game.shape[:-1], mul)) + game.shape[-1]
        simulations = nodes if game.own and nodes <= self.exhaust else self.simulations
        options = SearchOptions(simulations, self.exploration, leaves=self.leaves, virtual_loss=0.1, solve=True)
        responses, state = Responses(rules, rng), rules.start(1)
        for _ in game.players:
            action = search(rules, state, responses, options, rng).policy.argmax(1)
            # Where all want the same, nothing is gained by leaving the best cell that any search has met.
            state = rules.advance(state, action if game.own else responses.best[(state >= 0).sum(1)])
        cell = state if game.own else max(state, responses.best[None], key=lambda cell: game.at(cell)[0, -1])
        return Equilibrium(tuple(cell[0].tolist()), float(game.at(cell)[0, -1]))
