"""The payoff of every candidate, as posterior draws: a base, plus the options' effects, plus the edits'."""

from collections import Counter
from collections.abc import Sequence
from functools import cached_property
from itertools import product

import numpy as np
import torch

from stackelberg_core.payoff.clashes import screen_clashes
from stackelberg_core.payoff.edits import EditData, EditPosterior
from stackelberg_core.payoff.linear import LinearPosterior
from stackelberg_core.payoff.surface import Choices, Floats, Slot, Surface
from stackelberg_core.search.evidence import unit_scale
from stackelberg_core.search.forms import reshaping_edits
from stackelberg_core.search.sentences import words_of
from stackelberg_core.search.space import Space
from stackelberg_core.search.state import Genome, Proposal

DRAWS = 128
_OVERLAP = 0.8  # what a repeated proposal counts for when all were shown one row, and may all be about it
_TOKEN_COST = 1e-5  # a thousand more tokens must earn a point, so the cheaper of two equals wins
_CHANGE_COST = 0.002  # what any change must promise
# Prior deviations of: the mean, having demos at all, a family of options, one option, a pair, an edit.
_SPREADS = torch.tensor([0.6, 0.15, 0.08, 0.04, 0.015, 0.02], dtype=torch.float64)

Unit = tuple[int, Genome]  # a row under one choice of options


class Beliefs:
    def __init__(self, space: Space, proposals: Sequence[Proposal], seed: int) -> None:
        self.space, self._generator = space, torch.Generator().manual_seed(seed)
        self._edit_ids, self._option_ids = list(space.edits), list(space.options)
        seen = [o for o in space.observations if o.signal is not None]
        self._low, self._range = unit_scale(seen)
        signal = ((torch.tensor([o.signal for o in seen], dtype=torch.float64) - self._low) / self._range).clamp(0, 1)
        chosen = torch.from_numpy(self.encode([o.genome for o in seen]))
        self.reshaping = reshaping_edits(space)
        self.units: dict[Unit, int] = {}
        unit = torch.tensor([self.units.setdefault((o.row, space.options_in(o.genome)), len(self.units)) for o in seen])
        self._fit_edits(proposals, unit, signal, chosen[:, self._edit_ids])
        self._fit_options(torch.tensor([o.row for o in seen]), signal, chosen)
        self._costs = _TOKEN_COST * np.array([space.added_tokens(index) for index in range(len(space.changes))])
        self._costs += _CHANGE_COST

    def encode(self, genomes: Sequence[Genome]) -> Choices:
        chosen = np.zeros((len(genomes), len(self.space.changes)), dtype=bool)
        for row, genome in zip(chosen, genomes, strict=True):
            row[list(genome)] = True
        return chosen

    def values(self, genomes: Sequence[Genome], *, net: bool = False) -> Floats:
        """[draws, candidates], from 0 to 1. `net` takes off what their changes cost."""
        chosen = self.encode(genomes)
        edits = (
            self._edits.values(chosen[:, self._edit_ids])
            - net * chosen[:, self._edit_ids] @ self._costs[self._edit_ids]
        )
        options = self._options.values(chosen[:, self._option_ids])
        options -= net * chosen[:, self._option_ids] @ self._costs[self._option_ids]
        return np.asarray(np.maximum(self._base[:, None] + options + self._unedited * np.expm1(edits), 0.001))

    def in_metric_units(self, values: Floats) -> Floats:
        return np.asarray(self._low + self._range * values.clip(0, 1))

    @cached_property
    def optima(self) -> list[Genome]:
        """The best candidate under the posterior mean, then the best under each draw."""
        slots: dict[tuple[str, str], list[int]] = {}
        for position, option in enumerate(self.space.options.values()):
            slots.setdefault((option.module, option.kind), []).append(position)
        blocks: list[list[Slot]] = [[slots[a], slots[b]] for a, b in product(slots, slots) if self._leads(a[0], b[0])]
        clashing = [[int(edit)] for edit in np.unique(self._edits.pairs)]
        chosen = np.zeros((DRAWS + 1, len(self.space.changes)), dtype=bool)
        for surface, ids, groups in (
            (self._edits, self._edit_ids, [clashing] if clashing else []),
            (self._options, self._option_ids, [[slot] for slot in slots.values()] + blocks),
        ):
            chosen[:, ids] = surface.with_mean_first().best(self._costs[ids], groups)
        return [self.within_limits(tuple(row.nonzero()[0].tolist())) for row in chosen]

    def within_limits(self, genome: Genome) -> Genome:
        """Drops the least valuable edits of an instruction until it meets its constraints."""
        worth = dict(zip(self._edit_ids, self.edit_effects.mean(0), strict=True))
        for module in self.space.tunable:
            while not self.space.allows(genome, module):
                weakest = min(worth.keys() & self.space.of_module(genome, module), key=lambda i: (worth[i], i))
                genome = tuple(index for index in genome if index != weakest)
        return genome

    @cached_property
    def edit_effects(self) -> Floats:
        """[draws, edits]: the share of the score that each edit adds, net of cost, once followers have adapted."""
        effects: Floats = self._edits.main - self._costs[self._edit_ids]
        np.add.at(effects.T, self._edits.pairs[:, 0], self._edits.together.T)
        return effects

    def forecast(self, genomes: Sequence[Genome]) -> tuple[Floats, Floats]:
        """[candidates, units]: the chance of passing, and the value of finding out."""
        effects = self.edit_effects
        regret = np.maximum(effects, 0).mean(0) - np.maximum(effects.mean(0), 0)
        present = torch.from_numpy(self.encode(genomes)[:, self._edit_ids])
        passing, teaching = self._posterior.forecast(present, torch.from_numpy(regret))
        return passing.numpy(), teaching.numpy()

    def _leads(self, leader: str, follower: str) -> bool:
        return leader in self.space.baseline.graph.reads[follower]

    def _fit_edits(
        self, proposals: Sequence[Proposal], unit: torch.Tensor, signal: torch.Tensor, present: torch.Tensor
    ) -> None:
        edits, position = self.space.edits, {index: at for at, index in enumerate(self._edit_ids)}
        prompted = np.zeros((len(self.space.rows), len(edits)), dtype=bool)
        affinity = np.zeros((len(edits), len(edits)))
        wording = {index: words_of("".join(edit.sentences)) for index, edit in edits.items()}
        uses = Counter(word for words in wording.values() for word in words)
        times, chances = [], []
        for at, (index, edit) in enumerate(edits.items()):
            sources = [set(proposal.rows) for proposal in proposals if index in proposal.edits]
            prompted[list(set().union(*sources)), at] = True
            for leader in edit.answers:
                shared = wording[index] & (wording[leader] | self.reshaping.get(leader, frozenset()))
                rare_shared = sum(1 / uses[word] for word in sorted(shared))
                affinity[position[leader], at] = rare_shared + 0.1 * len(sources) + 1e-6 * at
            times.append(1 + (len(sources) - 1) * (1 if not set.intersection(*sources) else _OVERLAP) * all(sources))
            peers = [
                p for p in proposals if (p.module, p.author) == (edit.module, edit.author) and index not in p.shown
            ]
            chances.append(max(len(peers), times[-1]))
        authors = list(dict.fromkeys(edit.author for edit in edits.values()))
        reshapes = torch.tensor([index in self.reshaping for index in edits], dtype=torch.bool)
        clashes = screen_clashes(unit, signal, present, torch.from_numpy(affinity), reshapes)
        self._posterior = EditPosterior(
            EditData(
                unit=unit,
                score=signal,
                present=present,
                prompted=torch.from_numpy(prompted[[row for row, _ in self.units]]),
                author=torch.tensor([authors.index(edit.author) for edit in edits.values()], dtype=torch.long),
                proposals=torch.tensor(times, dtype=torch.float64),
                chances=torch.tensor(chances, dtype=torch.float64),
                sweeping=reshapes,
                clashes=clashes,
            )
        )
        main, together = self._posterior.draw(DRAWS, self._generator)
        self._edits = Surface(main.numpy(), clashes.numpy(), together.numpy())

    def _fit_options(self, row: torch.Tensor, signal: torch.Tensor, chosen: torch.Tensor) -> None:
        options = list(self.space.options.values())
        positions = product(range(len(options)), repeat=2)
        pairs = np.array([(a, b) for a, b in positions if self._leads(options[a].module, options[b].module)], np.int64)
        pairs = pairs.reshape(-1, 2)
        self._unedited = self._posterior.unedited_score  # what the edits' effects multiply
        if not options:
            self._base = np.full(DRAWS, self._unedited if self._edit_ids else float(signal.mean()))
            self._options = Surface(np.zeros((DRAWS, 0)), pairs, np.zeros((DRAWS, 0)))
            return
        # An option's effect is that of its kind, plus its family's, plus its own.
        traits = [[(1, o.module, o.kind), (2, o.module, o.author), (3, "", str(at))] for at, o in enumerate(options)]
        names = sorted({trait for own in traits for trait in own})
        loadings = torch.tensor([[name in own for name in names] for own in traits], dtype=torch.float64)
        taken = chosen[:, self._option_ids].double()
        columns = [torch.ones_like(signal)[:, None], taken @ loadings, taken[:, pairs[:, 0]] * taken[:, pairs[:, 1]]]
        columns.append(chosen[:, self._edit_ids].double())
        family = torch.tensor([0, *(name[0] for name in names), *[4] * len(pairs), *[5] * len(self._edit_ids)])
        draws = LinearPosterior(row, signal, torch.cat(columns, 1), family, _SPREADS).draw(DRAWS, self._generator)
        base, effects, together, _ = draws.split([column.shape[1] for column in columns], dim=1)
        self._base = base[:, 0].numpy()
        self._options = Surface((effects @ loadings.T).numpy(), pairs, together.numpy())
