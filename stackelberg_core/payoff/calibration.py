"""Corrects a model's taste for some labels."""

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]

_FOLDS, _FEWEST_ROWS, _STEPS = 5, 30, 150
_RIDGE = 1.0


def calibrate(logprobs: Floats, labels: NDArray[np.int64]) -> Floats | None:
    """A bias to add to logprobs [rows, labels], or None unless it gets more rows right under cross-validation."""
    if len(labels) < _FEWEST_ROWS:
        return None
    fold, right = np.arange(len(labels)) % _FOLDS, 0
    for held in range(_FOLDS):
        bias = _fit(logprobs[fold != held], labels[fold != held])
        right += int(((logprobs[fold == held] + bias).argmax(1) == labels[fold == held]).sum())
    return _fit(logprobs, labels) if right > (logprobs.argmax(1) == labels).sum() else None


def _fit(logprobs: Floats, labels: NDArray[np.int64]) -> Floats:
    """Multinomial regression with one shared slope, and a ridge on the biases."""
    from scipy.optimize import minimize
    from scipy.special import log_softmax

    truth = np.eye(logprobs.shape[1])[labels]

    def loss(parameters: Floats) -> tuple[float, Floats]:
        slope, bias = parameters[0], parameters[1:]
        fitted = log_softmax(slope * logprobs + bias, axis=1)
        error = np.exp(fitted) - truth
        gradient = np.concatenate([[(error * logprobs).sum()], error.sum(0) + _RIDGE * bias])
        return float(-(fitted * truth).sum() + _RIDGE * bias @ bias / 2), gradient

    start = np.concatenate([[1.0], np.zeros(logprobs.shape[1])])
    bounds = [(0.05, 20.0), *[(-np.inf, np.inf)] * logprobs.shape[1]]
    found = minimize(loss, start, jac=True, bounds=bounds, options={"maxiter": _STEPS}).x
    return np.asarray(found[1:] / found[0])
