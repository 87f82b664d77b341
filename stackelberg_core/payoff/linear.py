"""The payoff of changes that touch every row, such as demos: score = row effect + feature effects + noise.

Features come in families, and each family's spread is learnt, so one that does not matter shrinks to nothing.
"""

import torch

_ITERATIONS = 12
_PRIOR_WEIGHT = 2.0  # what a family's starting spread counts for, in features


class LinearPosterior:
    """row, score: [rollouts]. features: [rollouts, F]. family: [F], indexing `spread`, a prior deviation each."""

    def __init__(
        self, row: torch.Tensor, score: torch.Tensor, features: torch.Tensor, family: torch.Tensor, spread: torch.Tensor
    ) -> None:
        row = row.unique(return_inverse=True)[1]
        counts = torch.bincount(row).double()
        sums = features.new_zeros(len(counts), features.shape[1]).index_add(0, row, features)
        totals = torch.zeros_like(counts).index_add(0, row, score)
        gram, moment, members = features.T @ features, features.T @ score, torch.bincount(family, minlength=len(spread))
        variance, noise, between_rows = spread**2, 0.08, 0.05
        for _ in range(_ITERATIONS):
            shrink = 1 / (counts + noise / between_rows)  # integrates the row effects out
            precision = (gram - sums.T @ (shrink[:, None] * sums)) / noise + torch.diag(1 / variance[family])
            self._covariance = torch.linalg.inv(precision)
            self.mean = self._covariance @ (moment - sums.T @ (shrink * totals)) / noise
            row_effect = shrink * (totals - sums @ self.mean)
            residual = score - features @ self.mean - row_effect[row]
            noise = float((residual @ residual + noise * (counts @ shrink) + 0.4) / (len(score) + 4))
            between_rows = float((row_effect @ row_effect + noise * shrink.sum() + 0.1) / (len(counts) + 2))
            squares = torch.zeros_like(spread).index_add(0, family, self.mean**2 + self._covariance.diagonal())
            variance = (squares + _PRIOR_WEIGHT * spread**2) / (members + _PRIOR_WEIGHT)

    def draw(self, count: int, generator: torch.Generator) -> torch.Tensor:
        """[count, F], in mirrored pairs, so that their mean is the posterior's."""
        half = torch.randn(count // 2, len(self.mean), generator=generator, dtype=torch.float64)
        draws: torch.Tensor = self.mean + torch.cat([half, -half]) @ torch.linalg.cholesky(self._covariance).T
        return draws
