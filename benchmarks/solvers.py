"""The solvers beside OpenSpiel's `stackelberg_lp`, and alone on larger games.

uv run --with open_spiel,cvxpy python benchmarks/solvers.py
"""

import resource
import time

import numpy as np

from stackelberg_core.game.solving import solve


def timed(function, *arguments, **options):
    started = time.perf_counter()
    return function(*arguments, **options), time.perf_counter() - started


def game(seed, size, opposition=0.0):
    leader, rest = np.random.default_rng(seed).random((2, size, size))
    return leader, (1 - opposition) * rest - opposition * leader


def alone():
    for name, size, opposition in (
        ("random", 1000, 0),
        ("random", 2000, 0),
        ("opposed", 300, 0.75),
        ("zero-sum", 300, 1),
    ):
        seconds = timed(solve, *game(10, size, opposition))[1]
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
        print(f"{name} {size}: {seconds:.2f} s, peak memory so far {peak:.2f} GiB")
    print(f"weak, margin 0.01, 100: {timed(solve, *game(10, 100), margin=0.01)[1]:.3f} s")
    print(f"5 types, 10: {timed(solve, *np.random.default_rng(10).random((2, 5, 10, 10)), [0.2] * 5)[1]:.2f} s")


def batched():
    from stackelberg_core.game.batched import solve_many

    leader, follower = np.random.default_rng(10).random((2, 10_000, 8, 8))
    together, seconds = timed(solve_many, leader, follower)
    apart, apart_seconds = timed(lambda: [solve(*pair).value for pair in zip(leader, follower, strict=True)])
    gap = np.abs(together.value.numpy() - apart).max()
    print(f"10,000 games of 8: {seconds:.2f} s at once, {apart_seconds:.1f} s one by one, values within {gap:.0e}")


def against_open_spiel():
    import pyspiel
    from open_spiel.python.algorithms.stackelberg_lp import solve_stackelberg

    for name, opposition, seeds in (("random", 0, 5), ("opposed", 0.75, 1), ("zero-sum", 1, 1)):
        for seed in range(10, 10 + seeds):
            payoffs = game(seed, 100, opposition)
            ours, seconds = timed(solve, *payoffs)
            theirs, peer = timed(solve_stackelberg, pyspiel.create_matrix_game(*(side.tolist() for side in payoffs)))
            gap = abs(ours.value - theirs[2])
            print(f"{name} 100: {seconds:.4f} s against {peer:.1f} s ({peer / seconds:.0f}×), values within {gap:.0e}")


if __name__ == "__main__":
    alone()
    batched()
    against_open_spiel()
