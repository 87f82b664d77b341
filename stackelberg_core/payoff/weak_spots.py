"""Exact inference about why one row passes under some candidates and fails under others.

A row has hidden weak spots, each tied to a trigger such as "edit 7 is absent" or "edit 3 is present". A rollout that
fires one of them almost surely fails; any other succeeds at the row's own level. That is a noisy OR, and a row has
few rollouts, so every subset of them can be summed over (Quickscore; Heckerman, 1989).

Shapes: U units (rows), K triggers, L levels, and subsets of a unit's n rollouts as integers below 2**n.
"""

from functools import cache

import torch

FLOOR = 0.04  # the chance of passing despite a weak spot
LEVELS = torch.tensor([FLOOR, 0.3, 0.6, 0.8, 0.9, 0.97], dtype=torch.float64)
MOST_ROLLOUTS = 10
_MOST_SUBSETS = 2**18  # over all units
_TINY = 1e-14


class WeakSpots:
    """unit: [rollouts], in time order. score: [rollouts], from 0 to 1. fired: [rollouts, K]."""

    def __init__(self, units: int, unit: torch.Tensor, score: torch.Tensor, fired: torch.Tensor) -> None:
        counts = torch.bincount(unit, minlength=units)
        self._bits = bits = max(1, min(int(counts.max()), MOST_ROLLOUTS, (_MOST_SUBSETS // units).bit_length() - 1))
        order = unit.argsort(stable=True)
        age = torch.empty_like(unit)
        age[order] = counts.cumsum(0)[unit[order]] - 1 - torch.arange(len(unit))
        kept = age < bits  # a unit's oldest rollouts give way
        unit, age, score = unit[kept], age[kept], score[kept, None]
        self._pattern = torch.zeros(units, fired.shape[1], dtype=torch.long)
        self._pattern.index_add_(0, unit, fired[kept].long() << age[:, None])
        fit = torch.ones(units, bits, len(LEVELS), dtype=torch.float64)
        fit[unit, age] = LEVELS**score * (1 - LEVELS) ** (1 - score)
        # The likelihood is the sum over subsets B of coefficient[B] * P(every hit rollout lies in B).
        coefficients = torch.ones(units, len(LEVELS), 1, dtype=torch.float64)
        for bit in range(bits):
            hit, clear = fit[:, bit, :1, None], fit[:, bit, :, None]
            coefficients = torch.cat([coefficients * (clear - hit), coefficients * hit], dim=2)
        self._coefficients = coefficients

    def update(self, chance: torch.Tensor, level_prior: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """From each weak spot's prior chance [U, K]: its Bayes factor [U, K], and the levels' posterior [U, L]."""
        self._chance, self._level_prior, self._log_clear = chance, level_prior, torch.log1p(-chance)
        self._within = (self._log_clear.sum(1, keepdim=True) - self._sum_inside(self._log_clear)).exp()
        by_level = ((self._coefficients @ self._within[:, :, None]).squeeze(2) * level_prior).clamp(min=0)
        self._likelihood = by_level.sum(1, keepdim=True).clamp(min=_TINY)
        self._with_spot = self._sum_around(level_prior @ self._coefficients * self._within).clamp(min=0)
        without = (self._likelihood - chance * self._with_spot) / (1 - chance)
        return self._with_spot / without.maximum(self._likelihood * 1e-6), by_level / self._likelihood

    def forecast(self, firing: torch.Tensor, worth: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """For one more rollout of each of C candidates on each unit: its chance of passing, and what it would teach.

        firing: [C, K]. The second result is the variance of each weak spot's posterior, summed with weights `worth`
        [U, K]. Both are [C, U].
        """
        lift = (self._level_prior * (LEVELS - FLOOR)) @ self._coefficients * self._within
        belief = self._chance * self._with_spot / self._likelihood
        passing, teaching = [], []
        for fires in firing:
            unhit = lift * self._sum_inside(self._log_clear * fires).exp()
            chance = (FLOOR + unhit.sum(1, keepdim=True) / self._likelihood).clamp(FLOOR, float(LEVELS[-1]))
            together = FLOOR * belief + self._chance * ~fires * self._sum_around(unhit) / self._likelihood
            variance = (together - belief * chance) ** 2 / (chance * (1 - chance))
            passing.append(chance.squeeze(1))
            teaching.append((variance * worth).sum(1))
        return torch.stack(passing), torch.stack(teaching)

    def _sum_inside(self, values: torch.Tensor) -> torch.Tensor:
        """[U, K] to [U, subsets]: the sum over the triggers that fired only inside each subset."""
        by_pattern = values.new_zeros(len(values), 2**self._bits).scatter_add_(1, self._pattern, values)
        high, low = _inclusion(self._bits // 2), _inclusion(self._bits - self._bits // 2)
        return (high @ (by_pattern.view(-1, len(high), len(low)) @ low.T)).flatten(1)

    def _sum_around(self, values: torch.Tensor) -> torch.Tensor:
        """[U, subsets] to [U, K]: the sum over the subsets that hold all of each trigger's firings."""
        high, low = _inclusion(self._bits // 2), _inclusion(self._bits - self._bits // 2)
        return (high.T @ (values.view(-1, len(high), len(low)) @ low)).flatten(1).gather(1, self._pattern)


@cache
def _inclusion(bits: int) -> torch.Tensor:
    """[a, b] is 1 where b is a subset of a."""
    subsets = torch.arange(2**bits)
    return ((subsets[:, None] & subsets) == subsets).double()
