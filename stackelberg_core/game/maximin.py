"""The mixture with the best worst case."""

import numpy as np

from stackelberg_core.game.chain import Floats
from stackelberg_core.game.cone import TOLERANCE, Cone


def maximin(payoffs: Floats, excess: Floats | None = None) -> Floats | None:
    """A mixture of the rows of `payoffs` against whichever column is worst for it.

    With `excess`, each row's cost less a limit, the mixture's mean excess is at most zero. None if none can be.
    """
    rows = len(payoffs)
    scaled = (payoffs - payoffs.min()) / (np.ptp(payoffs) or 1)
    # One helper is the worst case. Each row gains 1 more, so that any mixture beats none.
    cone = Cone(rows, 1)
    cone.add(np.column_stack([-scaled.T, np.ones(payoffs.shape[1])]))
    if excess is not None:
        cone.add(np.append(excess, 0)[None])
    found = cone.maximize(np.ones(rows + 1), TOLERANCE)
    return None if found is None else found[:rows]
