"""The interval behind a verdict."""

from collections.abc import Iterable, Sequence

import numpy as np

Sample = tuple[Sequence[float], Sequence[str]]  # scores, and the group of each

_DRAWS_IN_THE_TAIL = 500
_MOST_DRAWS = 4_000_000


def score_range(scores: Iterable[float]) -> tuple[float, float]:
    """The worst score and the reach from there, taken to be 0 and 1 unless the metric leaves them."""
    seen = [0.0, 1.0, *scores]
    return min(seen), max(seen) - min(seen)


def paired_interval(
    differences: Sequence[float], groups: Sequence[str], reach: float, alpha: float = 0.05
) -> tuple[float, float]:
    """Bounds on the mean of differences that lie within ±`reach`. Rows of one group count as one draw.

    This is Gaffke's bound (Learned-Miller and Thomas, 2019): a quantile of the mean under random weights, with one
    extra group at the worst value. It needs no large sample, and for right-or-wrong scores its lower end is above
    zero just when McNemar's exact test says so.
    """
    group = np.unique(groups, return_inverse=True)[1]
    pairs = np.stack([np.bincount(group, differences), np.bincount(group)], axis=1)
    # Groups that are alike share one gamma weight, which keeps this quick on many rows.
    alike, counts = np.unique(pairs, axis=0, return_counts=True)
    draws, rng = min(int(2 * _DRAWS_IN_THE_TAIL / alpha) * 2, _MOST_DRAWS), np.random.default_rng(0)
    total, size = np.zeros(draws), np.zeros(draws)
    for (group_total, group_size), count in zip(alike, counts, strict=True):
        weight = rng.standard_gamma(count, draws)
        total += weight * group_total
        size += weight * group_size
    extra = rng.standard_exponential(draws) * np.average(pairs[:, 1], weights=pairs[:, 1])
    low = np.quantile((total - extra * reach) / (size + extra), alpha / 2)
    return float(low), float(np.quantile((total + extra * reach) / (size + extra), 1 - alpha / 2))


def unpaired_interval(new: Sample, old: Sample, worst: float, reach: float, alpha: float) -> tuple[float, float]:
    """Bounds on one mean less another, for scores from `worst` to `worst + reach`. The samples may overlap."""
    (new_low, new_high), (old_low, old_high) = (
        paired_interval([score - worst - reach / 2 for score in scores], groups, reach / 2, alpha / 2)
        for scores, groups in (new, old)
    )
    return new_low - old_high, new_high - old_low


def level_for_look(look: int) -> float:
    """The two-sided level for the `look`-th comparison on the same rows.

    The upper tails sum to 0.025 * pi**2 / 6, so over any number of looks, luck wins at most 4.1% of the time.
    """
    return 0.05 / look**2


def smallest_gain(rows: int) -> float:
    """The gain that `rows` right-or-wrong pairs show four times in five, if a tenth of them also change by chance."""
    for gain in np.arange(0.005, 0.9, 0.005):
        if gain * rows >= 2.8 * np.sqrt(rows * (gain + 0.1 - gain**2)) + 1:
            return round(float(gain), 3)
    return 1.0
