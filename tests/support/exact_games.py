"""Slow, plain answers to small games, for checking the solvers."""

from fractions import Fraction
from itertools import combinations, product

import numpy as np
from scipy.optimize import linprog

exact = np.vectorize(Fraction, otypes=[object])


def determinant(rows):
    if len(rows) == 0:
        return 1
    return sum((-1) ** at * cell * determinant(np.delete(rows[1:], at, 1)) for at, cell in enumerate(rows[0]) if cell)


def vertices(planes, size):
    """Every mixture that lies on `size - 1` of the planes through zero, or of the simplex's faces."""
    for chosen in combinations([*planes, *exact(np.eye(size))], size - 1):
        rows = np.array(chosen, dtype=object).reshape(size - 1, size)
        point = np.array([(-1) ** at * determinant(np.delete(rows, at, 1)) for at in range(size)], dtype=object)
        if point.sum() and min(point := point / Fraction(point.sum())) >= 0:
            yield point


def brute_force(leader, follower, chances=(1,), margin=0):
    """In fractions. The best commitment lies where indifferences meet. Payoffs are [types, rows, columns]."""
    leader, follower, margin = exact(leader), exact(follower), Fraction(margin)
    pairs = list(combinations(range(leader.shape[2]), 2))
    planes = [own[:, a] - own[:, b] + shift for own in follower for a, b in pairs for shift in {0, margin, -margin}]
    planes += [own[:, a] - own[:, b] for own in leader for a, b in pairs if margin]

    def value(mixture):
        for chance, ours, theirs in zip(exact(chances), mixture @ leader, mixture @ follower, strict=True):
            yield chance * (min(ours[theirs > max(theirs) - margin]) if margin else max(ours[theirs == max(theirs)]))

    return float(max(sum(value(mixture)) for mixture in vertices(planes, leader.shape[1])))


def one_lp_each(leader, follower, chances=(1,)):
    types, rows, columns = leader.shape
    values = []
    for responses in product(range(columns), repeat=types):
        ahead = np.vstack([own.T - own[:, response] for own, response in zip(follower, responses, strict=True)])
        gain = np.array(chances) @ leader[range(types), :, responses]
        found = linprog(-gain, ahead, np.zeros(len(ahead)), np.ones((1, rows)), [1])
        values += [-found.fun] if found.success else []
    return max(values)
