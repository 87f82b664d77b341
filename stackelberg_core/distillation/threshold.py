"""How confident a student must be."""

from collections.abc import Sequence

import numpy as np

_DOUBT_ROWS = 30


def lowest_threshold(rows: Sequence[tuple[float, float, float]], max_loss: float) -> float | None:
    """The lowest at which the mean score is within `max_loss` of the best that any gives. None is never to answer.

    Each row is the student's confidence, the score if it answers, and the score if the model does. The best is at
    least the model's own score, and measuring from it leaves a margin for the luck of these rows. An input that is
    stranger than any of them still goes to the model.
    """
    if not rows:
        return None
    confidence, student, model = np.array(rows).T
    # A few rows often hide a loss. So it also counts against a student to be less sure than the model is right.
    doubt = np.minimum(0, confidence - (model.clip(0, 1).sum() + 1) / (len(rows) + 2)) * _DOUBT_ROWS / len(rows)
    levels, level = np.unique(-confidence, return_inverse=True)
    totals = np.concatenate([[0], np.bincount(level, student - model + doubt).cumsum()]) / len(rows)
    answered = (totals >= totals.max() - max_loss - 1e-9).nonzero()[0][-1]
    return float(-levels[answered - 1]) if answered else None
