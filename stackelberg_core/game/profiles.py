"""Which response to induce in each type of follower, as a MILP (DOBSS; Paruchuri et al., 2008).

y[type, response, row] is the leader's mixture if the type takes that response, and zero otherwise, so there is no
big M. The MILP only names responses: the caller finds the mixture with a checked LP, and then asks for the next.
"""

from typing import Any

import highspy
import numpy as np

from stackelberg_core.errors import UserError
from stackelberg_core.game.bimatrix import Bimatrix

MAX_TERMS = 2_000_000
_BLUR = 1e-6  # of a range: what HiGHS cannot tell from zero
_OBJECTIVE_RANGE = 1e3  # which puts HiGHS's absolute tolerance on the objective below ours


class Profiles:
    def __init__(self, game: Bimatrix, typical_gap: float) -> None:
        from scipy import sparse

        types, rows, columns = game.leader.shape
        if (terms := types * rows * columns**2) > MAX_TERMS:
            raise UserError(
                f"Types × rows × columns² is {terms:,}, over the limit of {MAX_TERMS:,} for several types. "
                "Drop some, or ask for a pure commitment."
            )
        spread = np.ptp(game.leader) or 1.0
        self._low, self._range = game.leader.min(), spread / _OBJECTIVE_RANGE
        # Where huge payoffs blur the usual ones, the MILP's bound is not trusted on them.
        self._doubt = _BLUR * spread if typical_gap < spread / _OBJECTIVE_RANGE else 0.0
        self._taken = np.arange(types * columns, dtype=np.int32).reshape(types, columns)
        ahead = (game.follower[:, :, None, :] - game.follower[:, :, :, None]).transpose(0, 2, 3, 1)
        ahead = ahead / np.abs(ahead).max(3, keepdims=True).clip(1e-300)
        ahead = np.where(np.abs(ahead) < _BLUR, -_BLUR * (ahead < 0), ahead)  # only ever loosens a constraint
        eye, picks = sparse.eye_array, types * columns
        same_mixture = sparse.kron(np.eye(types)[1:] - np.eye(types)[0], sparse.hstack([eye(rows)] * columns))
        blocks: list[tuple[list[Any], float, float]] = [  # over [taken, y], each with its bounds
            ([sparse.kron(eye(types), np.ones((1, columns))), None], 1, 1),
            ([-eye(picks), sparse.kron(eye(picks), np.ones((1, rows)))], 0, 0),
            ([None, same_mixture], 0, 0),
            ([None, sparse.block_diag(list(ahead.reshape(picks, columns, rows)))], -np.inf, 0),
        ]
        matrix = sparse.block_array([parts for parts, *_ in blocks], format="csr")
        heights = [next(part for part in parts if part is not None).shape[0] for parts, *_ in blocks]
        lower, upper = np.repeat([bounds for _, *bounds in blocks], heights, axis=0).astype(float).T.copy()
        gain = (game.chances[:, None, None] * (game.leader - self._low) / self._range).transpose(0, 2, 1).ravel()
        self._highs, width = highspy.Highs(), matrix.shape[1]
        for name, value in {"output_flag": False, "mip_rel_gap": 0.0, "mip_abs_gap": 0.0}.items():
            self._highs.setOptionValue(name, value)
        self._highs.addVars(width, np.zeros(width), np.ones(width))
        self._highs.changeColsIntegrality(picks, self._taken.ravel(), np.ones(picks, dtype=np.uint8))
        self._highs.changeColsCost(len(gain), np.arange(picks, width, dtype=np.int32), -gain)
        self._highs.addRows(len(lower), lower, upper, matrix.nnz, matrix.indptr[:-1], matrix.indices, matrix.data)

    def next_above(self, value: float, seconds: float) -> tuple[int, ...] | None:
        """The best responses not yet named, unless they cannot bring the leader more than `value` or time runs out."""
        self._highs.setOptionValue("time_limit", seconds)
        self._highs.run()
        if self._highs.getModelStatus() != highspy.HighsModelStatus.kOptimal:
            return None
        if -self._highs.getObjectiveValue() <= (value - self._doubt - self._low) / self._range:
            return None
        responses = np.array(self._highs.getSolution().col_value)[self._taken].argmax(1)
        named = self._taken[range(len(responses)), responses]
        self._highs.addRow(-np.inf, len(named) - 1, len(named), named, np.ones(len(named)))
        return tuple(responses.tolist())
