"""The one linear program behind every mixed commitment: max gain·z, where cuts·z ≤ 0, z ≥ 0 and sum(x) ≤ 1.

z is a mixture x followed by any helper variables, each of which is at most 1 where it matters. Every constraint on a
mixture can be written as such a cut. With the best value so far taken off the gain, z = 0 is always feasible, and is
the optimum just when the cuts allow nothing better. So no LP is ever infeasible.

HiGHS works to absolute tolerances, which hide small payoffs beside large ones. Its answers are therefore checked from
both sides, and one that fails is found again in rational arithmetic.
"""

from fractions import Fraction

import highspy
import numpy as np

from stackelberg_core.errors import UserError
from stackelberg_core.game.chain import Floats

TOLERANCE = 1e-9
_MOST_EXACT_CELLS = 50_000
_OPTIONS: dict[str, bool | str | float] = {
    "output_flag": False,
    "presolve": "off",
    "solver": "simplex",
    "primal_feasibility_tolerance": 1e-10,
    "dual_feasibility_tolerance": 1e-10,
    "small_matrix_value": 1e-12,
}


def breaches(cuts: Floats, z: Floats) -> Floats:
    """By how much each cut is broken, relative to the terms in its sum. Zero where it holds."""
    used = z.nonzero()[0]
    terms = cuts[:, used] * z[used]
    relative = terms.sum(1) / np.abs(terms).sum(1).clip(1e-300)
    return np.where(relative > TOLERANCE, relative, 0)


class Cone:
    """Cuts are added and dropped like a stack, and each solve starts from the last one's basis."""

    def __init__(self, strategies: int, helpers: int = 0) -> None:
        self._strategies, self._highs = strategies, highspy.Highs()
        self._columns = np.arange(strategies + helpers, dtype=np.int32)
        self.cuts = np.zeros((0, strategies + helpers))
        self._scales = np.zeros(0)
        for name, value in _OPTIONS.items():
            self._highs.setOptionValue(name, value)
        self._highs.addVars(len(self._columns), np.zeros(len(self._columns)), np.full(len(self._columns), np.inf))
        self._highs.addRow(-np.inf, 1, strategies, self._columns[:strategies], np.ones(strategies))

    def add(self, cuts: Floats) -> None:
        count, scales = len(cuts), np.abs(cuts).max(1).clip(1e-300)
        self.cuts, self._scales = np.vstack([self.cuts, cuts]), np.concatenate([self._scales, scales])
        starts, values = np.arange(count, dtype=np.int32) * cuts.shape[1], (cuts / scales[:, None]).ravel()
        self._highs.addRows(
            count, np.full(count, -np.inf), np.zeros(count), cuts.size, starts, np.tile(self._columns, count), values
        )

    def keep(self, count: int) -> None:
        """Drops all but the first `count` cuts."""
        dropped = np.arange(count + 1, len(self.cuts) + 1, dtype=np.int32)
        self._highs.deleteRows(len(dropped), dropped)
        self.cuts, self._scales = self.cuts[:count], self._scales[:count]

    def maximize(self, gain: Floats, precision: float) -> Floats | None:
        """The best z, to within `precision`. None if its gain is no more than that."""
        if (top := float(gain.max())) <= precision:
            return None
        self._highs.changeColsCost(len(gain), self._columns, -(gain / top).clip(-1e9))
        self._highs.run()
        solution = self._highs.getSolution()
        if solution.value_valid and solution.dual_valid:
            # Any prices on the cuts bound the optimum, however they were found.
            prices = (-np.array(solution.row_dual[1:])).clip(0) * top / self._scales
            rest = (gain - prices @ self.cuts).clip(0)
            bound = rest[: self._strategies].max() + rest[self._strategies :].sum()
            if bound <= precision:
                return None
            z = np.array(solution.col_value)
            z[z < 1e-14] = 0
            if (total := z[: self._strategies].sum()) > 0.5:
                z /= total
                if bound - gain @ z <= precision + TOLERANCE * (np.abs(gain) @ z) and not breaches(self.cuts, z).any():
                    return z if gain @ z > 0 else None
        z = _maximize_exactly(gain, self.cuts, self._strategies)
        return z if gain @ z > precision else None


def _maximize_exactly(gain: Floats, cuts: Floats, strategies: int) -> Floats:
    """The simplex method in fractions, with Bland's rule against cycling."""
    if cuts.size > _MOST_EXACT_CELLS:
        raise UserError("These payoffs span too many orders of magnitude for a game of this size. Round the smallest.")
    width, height = len(gain), len(cuts) + 1
    given = np.zeros((height + 1, width + 1))
    given[:-2, :-1], given[-2, :strategies], given[-2, -1], given[-1, :-1] = cuts, 1, 1, -gain
    tableau = np.vectorize(Fraction, otypes=[object])(given)
    outside, basis = list(range(width)), list(range(width, width + height))
    while improving := [column for column in range(width) if tableau[-1, column] < 0]:
        column = min(improving, key=outside.__getitem__)
        limiting = (row for row in range(height) if tableau[row, column] > 0)
        row = min(limiting, key=lambda at: (tableau[at, -1] / tableau[at, column], basis[at]))
        pivot, factors = tableau[row, column], tableau[:, column].copy()
        tableau[:, column], tableau[row, column], factors[row] = Fraction(0), Fraction(1), Fraction(0)
        tableau[row] /= pivot
        tableau -= np.outer(factors, tableau[row])
        outside[column], basis[row] = basis[row], outside[column]
    z = np.zeros(width + height)
    z[basis] = tableau[:-1, -1]
    return z[:width]
