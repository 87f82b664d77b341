"""The payoff of instruction edits. An edit matters on few rows: it helps a share of them, and harms another.

Rows are explained exactly by `WeakSpots`. Expectation propagation pools them into each edit's two rates, and the
prior over rates is learnt from all edits, so that where most of them harm, an untested one is expected to harm too.
"""

from dataclasses import dataclass

import torch

from stackelberg_core.payoff.weak_spots import FLOOR, LEVELS, WeakSpots


def _tensor(*values: float) -> torch.Tensor:
    return torch.tensor(values, dtype=torch.float64)


RATES = _tensor(0, 0.005, 0.01, 0.02, 0.04, 0.08, 0.16, 0.32, 0.55)
_SIZES = _tensor(1, 2, 3, 3, 2, 1, 0.4, 0.15) / 12.55  # a prior over the rates above zero: large ones are rare
_KINDS = _tensor(0.15, 0.35, 0.4, 0.1).view(2, 2)  # [helps some rows, harms some rows]
_CLASH_RATES = _tensor(0.9, 0, 0, 0, 0, 0.025, 0.025, 0.025, 0.025)
_PRIOR_WEIGHT = 4.0  # what the priors above count for, in edits
_SOURCE_CHANCE = 0.15  # that an edit mends a given row among those it was written for
# An edit is proposed at a rate of chance + link * (the share of rows it helps). Both are learnt on this grid.
_CHANCE, _LINK = torch.cartesian_prod(_tensor(0.001, 0.01, 0.05, 0.25), _tensor(0, 0.5, 1, 2, 4, 8)).T
_PROPOSAL_PRIOR = torch.outer(_tensor(0.55, 0.25, 0.12, 0.08), _tensor(0.1, 0.18, 0.18, 0.18, 0.18, 0.18)).flatten()
_ITERATIONS, _DAMPING = 14, 0.35


@dataclass(frozen=True)
class EditData:
    unit: torch.Tensor  # [rollouts]: rollouts of one unit differ only in their edits
    score: torch.Tensor  # [rollouts], from 0 to 1
    present: torch.Tensor  # [rollouts, edits]
    prompted: torch.Tensor  # [units, edits]: the row was shown when the edit was written
    author: torch.Tensor  # [edits]: edits with one author share a prior
    proposals: torch.Tensor  # [edits]: how often it was proposed from different rows
    chances: torch.Tensor  # [edits]: how often it could have been
    clashes: torch.Tensor  # [pairs, 2]: a leader's edit that may harm unless a follower's edit is present too


class EditPosterior:
    """Triggers are ordered: each edit absent, each edit present, each clash."""

    def __init__(self, data: EditData) -> None:
        self._data, self._edits = data, data.present.shape[1]
        units = len(data.prompted)
        self._rows = WeakSpots(units, data.unit, data.score, self.firing(data.present))
        self._exempt = torch.zeros(units, 2 * self._edits + len(data.clashes), dtype=torch.bool)
        self._exempt[:, : self._edits] = data.prompted
        self._fit(torch.bincount(data.unit, minlength=units) > 0)

    def firing(self, present: torch.Tensor) -> torch.Tensor:
        leader, follower = self._data.clashes.T
        return torch.cat([~present, present, present[:, leader] & ~present[:, follower]], dim=1)

    def draw(self, count: int, generator: torch.Generator) -> tuple[torch.Tensor, torch.Tensor]:
        """Effects on the log of the score: of adding each edit [count, edits], and of each clash's pair together."""
        log_clear = torch.log1p(-RATES)
        main = (log_clear[None, :] - log_clear[:, None]).flatten()[_sample(self._joint.flatten(1), count, generator)]
        pair = -log_clear[_sample(self._marginal[2 * self._edits :], count, generator)]
        return main.index_add(1, self._data.clashes[:, 0], -pair), pair

    def forecast(self, present: torch.Tensor, regret: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """The chance of passing and the value of information, [candidates, units], of rollouts not yet run.

        regret: [edits], the expected loss from deciding on each edit now.
        """
        mean = self._marginal @ RATES
        variance = self._marginal @ RATES**2 - mean**2
        helps, harms, clashes = variance.split([self._edits, self._edits, len(self._data.clashes)])
        leader = self._data.clashes[:, 0]
        per_variance = regret / (helps + harms).index_add(0, leader, clashes).clamp(min=1e-9)
        # Learning that one row has a weak spot moves its trigger's rate by variance / (mean * (1 - mean)).
        step = variance / (mean * (1 - mean)).clamp(min=1e-9)
        worth = torch.cat([per_variance, per_variance, per_variance[leader]]) * step**2
        return self._rows.forecast(self.firing(present), worth * ~self._exempt)

    @property
    def unedited_score(self) -> float:
        unhit = (1 - self._marginal[: self._edits] @ RATES).prod()
        return float(FLOOR + (self._levels @ LEVELS - FLOOR) * unhit)

    def _fit(self, observed: torch.Tensor) -> None:
        data, edits = self._data, self._edits
        authors = torch.nn.functional.one_hot(data.author).double() if edits else torch.zeros(0, 1).double()
        kinds, sizes = _KINDS.expand(authors.shape[1], 2, 2), _SIZES.expand(2, -1)
        repeats = _repeat_likelihood(data.proposals, data.chances)
        self._levels = torch.full_like(LEVELS, 1 / len(LEVELS))
        messages = torch.ones(*self._exempt.shape, len(RATES), dtype=torch.float32)
        nonzero = (RATES > 0).long()
        for iteration in range(_ITERATIONS + 1):
            evidence = messages.log().sum(0).double().softmax(1)
            helps, harms, clashes = evidence.split([edits, edits, len(data.clashes)])
            for _ in range(2 if iteration else 1):
                help_size, harm_size = torch.cat([sizes.new_ones(2, 1), sizes], dim=1)
                prior = kinds[data.author][:, nonzero][:, :, nonzero] * help_size[:, None] * harm_size
                joint = prior * helps[:, :, None] * harms[:, None, :]
                self._joint = _normalized(joint * _repeat_evidence(repeats, joint.sum(2))[:, :, None], (1, 2))
                marginals = self._joint.sum(2), self._joint.sum(1)
                by_kind = torch.nn.functional.one_hot(nonzero).double()
                counts = torch.einsum("ea,ehb,hi,bj->aij", authors, self._joint, by_kind, by_kind)
                pooled = _normalized(_PRIOR_WEIGHT * _KINDS + counts.sum(0), (0, 1))
                kinds = _normalized(_PRIOR_WEIGHT * pooled + counts, (1, 2))
                sizes = _normalized(2 * _PRIOR_WEIGHT * _SIZES + torch.stack([m.sum(0)[1:] for m in marginals]), (1,))
            self._marginal = torch.cat([*marginals, _normalized(clashes * _CLASH_RATES, (1,))])
            cavity = self._marginal.float() / messages
            chance = ((cavity @ RATES.float()) / cavity.sum(2)).double()
            chance = torch.where(self._exempt, chance.clamp(min=_SOURCE_CHANCE), chance)
            factor, levels = self._rows.update(chance, self._levels)
            self._levels = _normalized(levels[observed].sum(0) + 0.5, (0,))
            fresh = 1 + (factor - 1).masked_fill(self._exempt, 0).float()[:, :, None] * RATES.float()
            messages = fresh.lerp(messages, _DAMPING)


def _repeat_likelihood(proposals: torch.Tensor, chances: torch.Tensor) -> torch.Tensor:
    """[grid, edits, rates]: a Poisson count, given that it is at least one. Tempered, as proposals come in bursts."""
    expected = (_CHANCE[:, None] + _LINK[:, None] * RATES).clamp(max=1)[:, None, :] * chances[:, None]
    count = proposals[:, None]
    log = count * expected.log() - expected - torch.lgamma(count + 1) - torch.log(-torch.expm1(-expected))
    return (0.8 * log).exp().clamp(min=1e-12)


def _repeat_evidence(repeats: torch.Tensor, belief: torch.Tensor) -> torch.Tensor:
    """[edits, rates], averaged over the grid as weighed by all the other edits."""
    fit = (repeats * belief).sum(2).clamp(min=1e-300).log()
    others = (_PROPOSAL_PRIOR.log()[:, None] + fit.sum(1, keepdim=True) - fit).softmax(0)
    return torch.einsum("ge,ger->er", others, repeats)


def _normalized(weights: torch.Tensor, dims: tuple[int, ...]) -> torch.Tensor:
    return weights / weights.sum(dims, keepdim=True)


def _sample(probabilities: torch.Tensor, count: int, generator: torch.Generator) -> torch.Tensor:
    """[count, len(probabilities)] indices, stratified so that few draws give steady means."""
    strata = torch.rand(len(probabilities), count, generator=generator).argsort(1)
    uniform = (strata + 0.5).double() / count
    return torch.searchsorted(probabilities.cumsum(1), uniform).clamp(max=probabilities.shape[1] - 1).T


def screen_clashes(
    unit: torch.Tensor, score: torch.Tensor, present: torch.Tensor, possible: torch.Tensor, most: int = 4
) -> torch.Tensor:
    """The few (leader edit, follower edit) pairs in `possible` [edits, edits] that may pay only together."""
    if not possible.any():
        return torch.zeros(0, 2, dtype=torch.long)
    counts = torch.bincount(unit).clamp(min=1)[:, None]

    def within_units(values: torch.Tensor) -> torch.Tensor:
        return values - (values.new_zeros(len(counts), values.shape[1]).index_add(0, unit, values) / counts)[unit]

    x, y = within_units(present.double()), within_units(score[:, None])
    residual = y - x @ torch.linalg.solve(x.T @ x + 10 * torch.eye(x.shape[1]), x.T @ y)
    centred = present.double() - present.double().mean(0)
    z = (centred * residual).T @ centred / (((centred * residual) ** 2).T @ centred**2 + 0.05).sqrt() * possible
    top = z.flatten().topk(min(most, z.numel()))
    return torch.stack(torch.unravel_index(top.indices[top.values > 1.5], z.shape), dim=1)
