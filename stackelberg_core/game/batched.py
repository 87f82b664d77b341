"""Solves many small games at once in torch, such as draws from a posterior. Ties go the leader's way."""

from typing import NamedTuple

import torch

from stackelberg_core.errors import UserError

MAX_SIDE = 64
_CELLS_AT_ONCE = 2**22
_TINY = 1e-9


class Commitments(NamedTuple):
    value: torch.Tensor  # [games]
    commitment: torch.Tensor  # [games, rows]
    response: torch.Tensor  # [games]
    shortfall: torch.Tensor  # [games]: what the follower's best response would bring it beyond this one


def solve_many(leader: torch.Tensor, follower: torch.Tensor, *, pure: bool = False) -> Commitments:
    """leader, follower: [games, rows, columns], on any device that has float64."""
    leader, follower = (torch.as_tensor(side, dtype=torch.float64) for side in (leader, follower))
    if leader.ndim != 3 or leader.shape != follower.shape or not leader.numel():
        raise UserError(f"Give two tensors of [games, rows, columns], not {[*leader.shape]} and {[*follower.shape]}.")
    if not (leader.isfinite().all() and follower.isfinite().all()):
        raise UserError("A payoff is NaN or infinite.")
    games, rows, columns = leader.shape
    if max(rows, columns) > MAX_SIDE and not pure:
        raise UserError(f"These games have over {MAX_SIDE} strategies a side. Use `solve` on each.")
    reachable = leader.masked_fill(follower < follower.amax(2, keepdim=True), -torch.inf)
    value, cell = reachable.flatten(1).max(1)
    commitment, response = torch.nn.functional.one_hot(cell // columns, rows).double(), cell % columns
    # Each game tries its columns in the order of their bounds, for as long as one could still be better.
    bounds, order = leader.amax(1).sort(1, descending=True)
    for turn in range(0 if pure else columns):
        for open_games in (bounds[:, turn] > value).nonzero()[:, 0].split(max(1, _CELLS_AT_ONCE // (rows * columns))):
            column = order[open_games, turn]
            target, own = leader[open_games, :, column], follower[open_games, :, column]
            mixture = _simplex(target - value[open_games, None], (follower[open_games] - own[:, :, None]).mT)
            better = mixture.sum(1) > 0.5
            won, mixture = open_games[better], mixture[better] / mixture[better].sum(1, keepdim=True)
            value[won], commitment[won], response[won] = (mixture * target[better]).sum(1), mixture, column[better]
    payoffs = (commitment[:, None] @ follower)[:, 0]
    return Commitments(value, commitment, response, payoffs.amax(1) - payoffs[range(games), response])


def _simplex(gain: torch.Tensor, cuts: torch.Tensor) -> torch.Tensor:
    """The LP of `cone`, for gain [B, rows] and cuts [B, columns, rows]. Returns x [B, rows]."""
    count, height, width = cuts.shape
    tableau = cuts.new_zeros(count, height + 2, width + 1)
    tableau[:, :height, :width] = cuts / cuts.abs().amax(2, keepdim=True).clamp(min=1e-300)
    # Unequal, tiny slack on the cuts rules out cycling, and lets a response that only just ties count as best.
    tableau[:, :height, width] = 1e-11 * (1 + torch.arange(height).to(cuts).add(2).sqrt().frac())
    tableau[:, height], tableau[:, -1, :width] = 1, -gain / gain.amax(1, keepdim=True)
    labels = torch.arange(width + height + 1, device=cuts.device).repeat(count, 1)  # outside the basis, then in it
    solved, which = cuts.new_zeros(count, width + height + 1), torch.arange(count, device=cuts.device)
    while len(which):
        slope, column = tableau[:, -1, :width].min(1)
        if (done := slope >= -_TINY).any():
            solved[which[done, None], labels[done, width:]] = tableau[done, :-1, width]
            tableau, labels, which, column = (part[~done] for part in (tableau, labels, which, column))
        each = torch.arange(len(which), device=cuts.device)
        factors = tableau[each, :, column]
        row = (tableau[:, :-1, width] / factors[:, :-1]).masked_fill(factors[:, :-1] <= _TINY, torch.inf).argmin(1)
        tableau[each, :, column], tableau[each, row, column] = 0, 1
        tableau[each, row] /= factors[each, row, None]
        factors[each, row] = 0
        tableau.baddbmm_(factors[:, :, None], tableau[each, row][:, None], alpha=-1)
        labels[each, column], labels[each, width + row] = labels[each, width + row], labels[each, column]
    return solved[:, :width].clamp(min=0)
