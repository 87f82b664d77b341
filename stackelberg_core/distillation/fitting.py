"""Trains a student's policy, and a value head on the policy's mistakes."""

import os
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.optimize import minimize
from scipy.special import expit, log_expit

from stackelberg_core.payoff.threads import one_thread
from stackelberg_core.program.student import Floats, Weights, evidence, policy

FOLDS = 10
_HIDDEN, _STEPS, _BATCH, _SHARPNESS, _NOISE = 64, 80, 512, 20.0, 0.5
# Until mistakes show otherwise, the value head trusts the policy's own odds.
_VALUE_PRIOR, _VALUE_SPREAD = np.array([1.0, 0, 0, 0]), np.array([0.5, 5, 5, 3])

Ints = NDArray[np.int64]


@dataclass(frozen=True)
class Fit:
    whole: Weights
    without: list[Weights]  # each fold, so that every example can be validated by a network that never saw it


@one_thread()
def fit_student(vectors: Floats, labels: Ints, folds: Ints, choices: int) -> Fit:
    taught = (folds != fold for fold in range(FOLDS + 1))  # no example is in the last
    with ThreadPoolExecutor(os.cpu_count()) as threads:
        *without, whole = threads.map(lambda rows: _fit_policy(vectors[rows], labels[rows], choices), taught)
    picked, seen = np.empty_like(labels), np.empty((len(labels), len(_VALUE_PRIOR)))
    for fold, weights in enumerate(without):
        picked[folds == fold], seen[folds == fold] = evidence(weights, vectors[folds == fold])
    value = {"value": _fit_value(seen, picked == labels)}
    return Fit(whole | value, [weights | value for weights in without])


def _fit_policy(vectors: Floats, labels: Ints, choices: int) -> dict[str, Floats]:
    """It starts as the nearest mean, which is hard to beat on few rows."""
    inputs, wanted, generator = torch.from_numpy(vectors), torch.from_numpy(labels), torch.Generator().manual_seed(0)
    width = inputs.shape[1]
    centres = torch.nn.functional.normalize(torch.zeros(choices, width).index_add(0, wanted, inputs)).T
    weights = {"direct": _SHARPNESS * centres, "hidden": torch.randn(width, _HIDDEN, generator=generator)}
    weights |= {"out": torch.zeros(_HIDDEN, choices), "bias": torch.zeros(choices)}
    optimizer = torch.optim.Adam([part.requires_grad_() for part in weights.values()], 0.01)
    for _ in range(_STEPS * (1 + len(inputs) // (2 * _BATCH)) if len(inputs) else 0):
        batch = torch.randperm(len(inputs), generator=generator)[:_BATCH]
        noisy = inputs[batch] + _NOISE / width**0.5 * torch.randn(len(batch), width, generator=generator)
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(policy(weights, noisy), wanted[batch], label_smoothing=0.02).backward()
        optimizer.step()
    return {name: part.detach().numpy() for name, part in (weights | {"centres": centres}).items()}


def _fit_value(seen: NDArray[np.float64], right: NDArray[np.bool_]) -> Floats:
    def loss(value: NDArray[np.float64]) -> tuple[float, NDArray[np.float64]]:
        odds, straying = seen @ value, (value - _VALUE_PRIOR) / _VALUE_SPREAD
        total = straying @ straying / 2 - log_expit(np.where(right, odds, -odds)).sum()
        return total, straying / _VALUE_SPREAD + (expit(odds) - right) @ seen

    return minimize(loss, _VALUE_PRIOR, jac=True).x.astype(np.float32)
