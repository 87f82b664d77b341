"""Finds the few pairs of a leader's edit and a follower's edit that may pay only together."""

import torch

_MOST_CLASHES, _LIKELY_RESPONSES = 4, 2
_STRONG = 3.0  # standard errors
_HEAD_START = 8.0


def screen_clashes(
    unit: torch.Tensor, score: torch.Tensor, present: torch.Tensor, affinity: torch.Tensor, sweeping: torch.Tensor
) -> torch.Tensor:
    """[pairs, 2] of edits, from rollouts as in `EditData`.

    affinity: [edits, edits], above zero where the follower's edit was written for outputs of the leader's. A pair is
    picked if the rollouts show an interaction, or if the leader's edit is sweeping and this is a likely response.
    The second rule is what gets a leader's bold move tried again once its follower has adapted.
    """
    if not affinity.any():
        return torch.zeros(0, 2, dtype=torch.long)
    on = present.double()

    def by_unit(values: torch.Tensor) -> torch.Tensor:
        return values.new_zeros(int(unit.max()) + 1, values.shape[1]).index_add(0, unit, values)[unit]

    counts = by_unit(torch.ones_like(score)[:, None])
    x, y = on - by_unit(on) / counts, score[:, None] - by_unit(score[:, None]) / counts
    residual = y - x @ torch.linalg.solve(x.T @ x + 10 * torch.eye(x.shape[1]), x.T @ y)
    centred = on - on.mean(0)
    interaction = (centred * residual).T @ centred / (((centred * residual) ** 2).T @ centred**2 + 0.05).sqrt()
    likely = affinity >= affinity.topk(min(_LIKELY_RESPONSES, len(affinity)), dim=1).values[:, -1:]
    strength = (interaction + _HEAD_START * likely * sweeping[:, None]) * (affinity > 0)
    top = strength.flatten().topk(min(_MOST_CLASHES, strength.numel()))
    return torch.stack(torch.unravel_index(top.indices[top.values > _STRONG], strength.shape), dim=1)
