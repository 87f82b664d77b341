"""The payoff of instruction edits. An edit matters on few rows: it helps a share of them, and harms another.

Rows are explained exactly by `WeakSpots`. Expectation propagation pools them into each edit's two rates, and the
prior over rates is learnt from all edits, so that where most of them harm, an untested one is expected to harm too.
"""

from dataclasses import dataclass

import torch
from torch.nn.functional import one_hot, pad

from stackelberg_core.payoff.weak_spots import FLOOR, LEVELS, WeakSpots


def _tensor(*values: float) -> torch.Tensor:
    return torch.tensor(values, dtype=torch.float64)


RATES = _tensor(0, 0.005, 0.01, 0.02, 0.04, 0.08, 0.16, 0.32, 0.55, 0.9)
_ABOVE_ZERO = (RATES > 0).long()

# Where learning starts, and how many edits or rows each start counts for.
_KINDS, _KINDS_WEIGHT = _tensor(0.15, 0.35, 0.4, 0.1).view(2, 2), 8.0  # [helps some rows, harms some rows]
_SIZES, _SIZES_WEIGHT = _tensor(1, 2, 3, 3, 2, 1, 0.4, 0.12, 0.03) / 12.55, 16.0  # of a rate above zero
_SWEEPING_SIZES = _tensor(0, 0, 0.5, 1, 2, 3, 3, 2, 0.5) / 12
_LEVELS, _LEVELS_WEIGHT = _tensor(0.2, 0.1, 0.05, 0.15, 0.25, 0.25), 20.0  # most rows pass or fail consistently
_CLASH_RATES = _tensor(0.9, 0, 0, 0, 0, 0.02, 0.02, 0.02, 0.02, 0.02)
_SWEEPING_CLASH = _tensor(0.5, 0, 0, 0, 0, 0.1, 0.1, 0.1, 0.1, 0.1)
# The chance, by rate of helping, that an edit mends none of the rows that prompted it.
_MENDS_NONE = torch.where(RATES > 0, 0.03, 0.6)
# An edit is proposed at a rate of chance + link * (the share of rows it helps). Both are learnt on this grid.
_CHANCE, _LINK = torch.cartesian_prod(_tensor(0.001, 0.01, 0.05, 0.25), _tensor(0, 0.5, 1, 2, 4, 8)).T
_GRID_PRIOR = torch.outer(_tensor(0.55, 0.25, 0.12, 0.08), _tensor(0.1, 0.18, 0.18, 0.18, 0.18, 0.18)).flatten()
_GRID_TRUST = 0.5  # proposals are burstier than a Poisson count, so they teach less about the grid
_TRIAL_ROLLOUTS = 8
_ITERATIONS, _DAMPING = 14, 0.35


@dataclass(frozen=True)
class EditData:
    unit: torch.Tensor  # [rollouts]: rollouts of one unit differ only in their edits
    score: torch.Tensor  # [rollouts], from 0 to 1
    present: torch.Tensor  # [rollouts, edits]
    prompted: torch.Tensor  # [units, edits]: the row was shown when the edit was written
    author: torch.Tensor  # [edits]: edits with one author share a prior
    proposals: torch.Tensor  # [edits]: how often it was proposed
    chances: torch.Tensor  # [edits]: how often it could have been
    sweeping: torch.Tensor  # [edits]: it changes every output, so its effects are seldom small
    clashes: torch.Tensor  # [pairs, 2]: a leader's edit that may harm unless a follower's edit is present too


class _Prior:
    """The prior over each edit's [help rate, harm rate], learnt from their posteriors."""

    def __init__(self, data: EditData) -> None:
        self._author, self._sweeping = data.author, data.sweeping
        self._authors = one_hot(data.author, 1 + max(data.author.tolist(), default=0)).double()
        self._kinds, self._sizes = _KINDS.expand(self._authors.shape[1], 2, 2), _SIZES.expand(2, -1)
        # [grid, edits, rates]: a Poisson count of proposals, given that it is at least one.
        mean = (_CHANCE[:, None] + _LINK[:, None] * RATES).clamp(max=1)[:, None, :] * data.chances[:, None]
        count = data.proposals[:, None]
        log = count * mean.log() - mean - torch.lgamma(count + 1) - torch.log(-torch.expm1(-mean))
        self._repeats = log.exp().clamp(min=1e-12)

    def posterior(self, helps: torch.Tensor, harms: torch.Tensor) -> torch.Tensor:
        """[edits, rates, rates], from the rows' likelihood of each rate. Also takes a step of learning."""
        own_sizes = torch.where(self._sweeping[:, None, None], _SWEEPING_SIZES, self._sizes)
        help_size, harm_size = pad(own_sizes, (1, 0), value=1).unbind(1)
        prior = (
            self._kinds[self._author][:, _ABOVE_ZERO][:, :, _ABOVE_ZERO] * help_size[:, :, None] * harm_size[:, None]
        )
        joint = prior * helps[:, :, None] * harms[:, None, :]
        fit = (self._repeats * joint.sum(2)).sum(2).clamp(min=1e-300).log()
        grid = (_GRID_PRIOR.log()[:, None] + _GRID_TRUST * (fit.sum(1, keepdim=True) - fit)).softmax(0)
        joint = _normalized(joint * torch.einsum("ge,ger->er", grid, self._repeats)[:, :, None], 1, 2)
        by_kind = one_hot(_ABOVE_ZERO).double()
        counts = (self._authors.T @ (by_kind.T @ joint @ by_kind).flatten(1)).view(-1, 2, 2)
        pooled = _normalized(_KINDS_WEIGHT * _KINDS + counts.sum(0), 0, 1)
        self._kinds = _normalized(_KINDS_WEIGHT * pooled + counts, 1, 2)
        narrow = joint[~self._sweeping].sum(0)
        sizes = torch.stack([narrow.sum(1)[1:], narrow.sum(0)[1:]])
        self._sizes = _normalized(_SIZES_WEIGHT * _SIZES + sizes, 1)
        return joint


class _Origins:
    """An edit is written to mend one of the rows it was shown, so mending one of them is no evidence for it."""

    def __init__(self, prompted: torch.Tensor) -> None:
        self._share = prompted.double() / prompted.sum(0).clamp(min=1)
        self.chance = self._share  # [units, edits]: that this is the row, as far as the other rows tell
        self.correction = torch.ones(prompted.shape[1], len(RATES), dtype=torch.float64)  # to the rows' likelihood

    def update(self, factor: torch.Tensor, messages: torch.Tensor, belief: torch.Tensor) -> None:
        """factor: [units, edits]. messages: [units, edits, rates]. belief: [edits, rates]."""
        fits = (1 - _MENDS_NONE) * (self._share * factor).float()[:, :, None] / messages
        total = _MENDS_NONE + fits.sum(0)
        self.correction = torch.where(self._share.any(0)[:, None], total.double(), 1.0).lerp(self.correction, _DAMPING)
        rivals = ((total - fits).clamp_(min=1e-3) * belief).sum(2)
        own = self._share * ((1 - _MENDS_NONE) * belief).sum(1)
        self.chance = (own / (own + rivals)).lerp(self.chance, _DAMPING).clamp(max=0.9)


class EditPosterior:
    """Triggers are ordered: each edit absent, each edit present, each clash."""

    def __init__(self, data: EditData) -> None:
        self._clashes, units = data.clashes, len(data.prompted)
        self._edits = edits = data.present.shape[1]
        self._rows = WeakSpots(units, data.unit, data.score, self._firing(data.present))
        prior, origins, self._levels = _Prior(data), _Origins(data.prompted), _LEVELS
        rates, blame = RATES.float(), _own_blame(data)
        clash_prior = torch.where(data.sweeping[data.clashes[:, :1]], _SWEEPING_CLASH, _CLASH_RATES)
        messages = torch.ones(units, 2 * edits + len(data.clashes), len(RATES))
        for _ in range(_ITERATIONS):
            helps, harms, clashes = messages.log().sum(0).double().softmax(1).split([edits, edits, len(data.clashes)])
            for _ in range(2):
                self._joint = prior.posterior(helps * origins.correction, harms * blame)
            self._belief = torch.cat([self._joint.sum(2), self._joint.sum(1), _normalized(clashes * clash_prior, 1)])
            cavity = self._belief.float() / messages
            chance = ((cavity @ rates) / cavity.sum(2)).double()
            chance[:, :edits] += origins.chance * (1 - chance[:, :edits])
            factor, levels = self._rows.update(chance, self._levels)
            self._levels = _normalized(levels.sum(0) + _LEVELS_WEIGHT * _LEVELS, 0)
            fresh = ((factor - 1).float()[:, :, None] * rates).add_(1)
            origins.update(factor[:, :edits], fresh[:, :edits], self._belief[:edits])
            messages = fresh.lerp_(messages, _DAMPING)

    def draw(self, count: int, generator: torch.Generator) -> tuple[torch.Tensor, torch.Tensor]:
        """Effects on the log of the score: of adding each edit [count, edits], and of each clash's pair together."""
        log_clear = torch.log1p(-RATES)
        main = (log_clear[None, :] - log_clear[:, None]).flatten()[_sample(self._joint.flatten(1), count, generator)]
        pair = -log_clear[_sample(self._belief[2 * self._edits :], count, generator)]
        return main.index_add(1, self._clashes[:, 0], -pair), pair

    def forecast(self, present: torch.Tensor, regret: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """The chance of passing and the value of information, [candidates, units], of rollouts not yet run.

        regret: [edits], the expected loss from deciding on each edit now.
        """
        mean = self._belief @ RATES
        variance = self._belief @ RATES**2 - mean**2
        helps, harms, clashes = variance.split([self._edits, self._edits, len(self._clashes)])
        leader = self._clashes[:, 0]
        per_variance = regret / (helps + harms).index_add(0, leader, clashes).clamp(min=1e-9)
        # Learning that one row has a weak spot moves its trigger's rate by variance / (mean * (1 - mean)).
        step = variance / (mean * (1 - mean)).clamp(min=1e-9)
        worth = torch.cat([per_variance, per_variance, per_variance[leader]]) * step**2
        return self._rows.forecast(self._firing(present), worth)

    @property
    def unedited_score(self) -> float:
        unhit = (1 - self._belief[: self._edits] @ RATES).prod()
        return float(FLOOR + (self._levels @ LEVELS - FLOOR) * unhit)

    def _firing(self, present: torch.Tensor) -> torch.Tensor:
        leader, follower = self._clashes.T
        return torch.cat([~present, present, present[:, leader] & ~present[:, follower]], dim=1)


def _own_blame(data: EditData) -> torch.Tensor:
    """[edits, rates]: until a clash's pair has been run together, heavy harm is put down to the missing response.

    No rollout can tell the two apart before then, and this is the reading under which the pair gets tried.
    """
    leader, follower = data.clashes.T
    untried = (data.present[:, leader] & data.present[:, follower]).sum(0) < _TRIAL_ROLLOUTS
    blame = torch.ones(data.present.shape[1], len(RATES), dtype=torch.float64)
    blame[leader[untried]] = torch.where(RATES > 0.1, 1e-200, torch.ones_like(RATES))
    return blame


def _normalized(weights: torch.Tensor, *dims: int) -> torch.Tensor:
    return weights / weights.sum(dims, keepdim=True)


def _sample(probabilities: torch.Tensor, count: int, generator: torch.Generator) -> torch.Tensor:
    """[count, len(probabilities)] indices, stratified so that few draws give steady means."""
    strata = torch.rand(len(probabilities), count, generator=generator).argsort(1)
    uniform = (strata + 0.5).double() / count
    return torch.searchsorted(probabilities.cumsum(1), uniform).clamp(max=probabilities.shape[1] - 1).T
