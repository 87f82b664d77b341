"""How confident a student must be."""

from collections.abc import Sequence

import numpy as np


def lowest_threshold(confidence: Sequence[float], gains: Sequence[float], max_loss: float) -> float | None:
    """The lowest at which the mean score is within `max_loss` of the best that any gives. None is never to answer.

    `gains` are what each row's score rises by if the student answers it. The best is at least the model's own score,
    and measuring from it leaves a margin for the luck of these rows. An input that is stranger than any of them
    still goes to the model.
    """
    levels, level = np.unique(-np.asarray(confidence), return_inverse=True)
    totals = np.concatenate([[0], np.bincount(level, gains).cumsum()]) / max(1, len(gains))
    answered = (totals >= totals.max() - max_loss - 1e-9).nonzero()[0][-1]
    return float(-levels[answered - 1]) if answered else None
