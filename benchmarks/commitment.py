"""Tree search on commitment games: against the exact value, and against other searches given as much time.

python benchmarks/commitment.py [FIRST_SEED]
"""

import sys
import time

import numpy as np

from stackelberg_core.game.chain import BackwardInduction, Game, LargeGame
from stackelberg_core.selfplay.finder import TreeSearch

GAMES, FIRST_SEED = 20, int(sys.argv[1]) if len(sys.argv) > 1 else 1000


def random_game(seed, modules, strategies, selfish=0, coupling=1.0):
    """As the payoff model has it: an effect for each strategy, and for each pair. The last `selfish` add their own."""
    rng, names = np.random.default_rng(seed), tuple(f"module {number}" for number in range(modules))
    first, second = np.triu_indices(modules, 1)
    main = rng.normal(0, 0.02, (1 + selfish, modules, strategies))
    pairs = rng.normal(0, 0.02 * coupling / np.sqrt(modules), (1 + selfish, len(first), strategies, strategies))
    column = np.r_[np.zeros(modules - selfish, int), 1 : selfish + 1, 0]

    def at(cells):
        effects = main[:, np.arange(modules), cells].sum(2)
        effects += pairs[:, np.arange(len(first)), cells[:, first], cells[:, second]].sum(2)
        effects[1:] += effects[0]
        return 0.5 + effects.T[:, column]

    return LargeGame(names, (strategies,) * modules, at, names[modules - selfish :])


def exact(game):
    paid = game.at(np.indices(game.shape).reshape(len(game.shape), -1).T).T.reshape(-1, *game.shape)
    own = {name: paid[game.players.index(name)] for name in game.own}
    return BackwardInduction().find_equilibrium(Game(game.players, paid[-1], own)).value


def random_search(game, rng):
    return game.at(rng.integers(game.shape, size=(2048, len(game.shape))))[:, -1].max()


def coordinate_ascent(game, rng):
    """From 32 random starts at once, until none improves."""
    cells, before = rng.integers(game.shape, size=(32, len(game.shape))), None
    while not np.array_equal(cells, before):
        before = cells.copy()
        for module, size in enumerate(game.shape):
            trials = cells[:, None].repeat(size, 1)
            trials[:, :, module] = np.arange(size)
            values = game.at(trials.reshape(-1, len(game.shape)))[:, -1].reshape(-1, size)
            cells[:, module] = values.argmax(1)
    return values.max()


def repeated(method, game, seconds):
    rng, until, best = np.random.default_rng(0), time.perf_counter() + seconds, -np.inf
    while time.perf_counter() < until:
        best = max(best, method(game, rng))
    return best


def against_exact():
    for modules, strategies, selfish in ((3, 10, 2), (4, 10, 0), (4, 10, 3), (6, 8, 0), (6, 8, 1), (6, 8, 3)):
        games = [random_game(FIRST_SEED + seed, modules, strategies, selfish) for seed in range(GAMES)]
        truths, started = list(map(exact, games)), time.perf_counter()
        errors = np.abs(np.divide([TreeSearch().find_equilibrium(game).value for game in games], truths) - 1)
        print(
            f"{modules} x {strategies}, {selfish} selfish: {(errors <= 0.01).sum()} of {GAMES} within 1%, "
            f"worst {errors.max():.2%}, {(time.perf_counter() - started) / GAMES:.2f} s",
            flush=True,
        )


def at_equal_time():
    for coupling in (1, 4):
        rows = []
        for seed in range(GAMES):
            game, started = random_game(FIRST_SEED + seed, 8, 20, coupling=coupling), time.perf_counter()
            value, seconds = TreeSearch().find_equilibrium(game).value, time.perf_counter() - started
            rows.append((value, *(repeated(m, game, seconds) for m in (coordinate_ascent, random_search)), seconds))
        means = np.mean(rows, axis=0)
        print(f"8 x 20, coupling {coupling}: " + "tree {:.4f}, ascent {:.4f}, random {:.4f}, {:.2f} s".format(*means))


if __name__ == "__main__":
    TreeSearch(1).find_equilibrium(random_game(0, 2, 2))  # compiles
    against_exact()
    at_equal_time()
