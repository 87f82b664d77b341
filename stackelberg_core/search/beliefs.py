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
from stackelberg_core.payoff.threads import one_thread
from stackelberg_core.search.adversary import AS_GIVEN
from stackelberg_core.search.evidence import unit_scale
from stackelberg_core.search.forms import reshaping_edits
from stackelberg_core.search.sentences import words_of
from stackelberg_core.search.space import Space
from stackelberg_core.search.state import Genome, Mixed, Proposal

DRAWS = 128
_OVERLAP = 0.8  # what a repeated proposal counts for when all were shown one row, and may all be about it
_TOKEN_COST = 1e-5  # a thousand more tokens must earn a point, so the cheaper of two equals wins
_CHANGE_COST = 0.002  # what any change must promise
# Prior deviations of: the mean, having demos at all, a family of options, one option, a pair, an edit.
_SPREADS = torch.tensor([0.6, 0.15, 0.08, 0.04, 0.015, 0.02], dtype=torch.float64)

Unit = tuple[int, Genome]  # a row under one choice of options


class Beliefs:
    moves: tuple[str, ...]

    @one_thread()
    def __init__(self, space: Space, proposals: Sequence[Proposal], seed: int, paying: str | None = None) -> None:
        """`paying` names a module whose token penalty is taken off net values."""
        self.space, self.generator = space, torch.Generator().manual_seed(seed)
        self._edit_ids, self._option_ids = list(space.edits), list(space.options)
        self.seen = seen = [o for o in space.observations if o.signal is not None]
        self._low, self._range = unit_scale(seen)
        signal = ((torch.tensor([o.signal for o in seen], dtype=torch.float64) - self._low) / self._range).clamp(0, 1)
        self.signal, self.moves = signal, (AS_GIVEN,)
        self.own: dict[str, Beliefs] = {}  # of modules with an objective of their own
        chosen = torch.from_numpy(self.space.encode([o.genome for o in seen]))
        self.reshaping = reshaping_edits(space)
        self.units: dict[Unit, int] = {}
        unit = torch.tensor([self.units.setdefault((o.row, space.options_in(o.genome)), len(self.units)) for o in seen])
        self._fit_edits(proposals, unit, signal, chosen[:, self._edit_ids])
        self._fit_options(torch.tensor([o.row for o in seen]), signal, chosen)
        penalty = space.baseline.modules[paying].token_penalty / 1000 / self._range if paying else 0.0
        prices = np.array([_TOKEN_COST + penalty * (change.module == paying) for change in space.changes])
        prices *= [space.reach.get(change.module, ((), 1.0))[1] for change in space.changes]
        self._costs = prices * [space.added_tokens(index) for index in range(len(space.changes))] + _CHANGE_COST
        self._floor = -np.inf if penalty else 0.001  # below zero, a penalty still ranks candidates

    def values(self, genomes: Sequence[Genome], *, net: bool = False) -> Floats:
        """[draws, candidates], from 0 to 1. `net` takes off what their changes cost."""
        return np.asarray(self.by_move(genomes, net=net).min(2))

    def by_move(self, genomes: Sequence[Genome], *, net: bool = False) -> Floats:
        """[draws, candidates, the adversary's moves]."""
        chosen = self.space.encode(genomes)
        edits = (
            self._edits.values(chosen[:, self._edit_ids])
            - net * chosen[:, self._edit_ids] @ self._costs[self._edit_ids]
        )
        options = self._options.values(chosen[:, self._option_ids])
        options -= net * chosen[:, self._option_ids] @ self._costs[self._option_ids]
        values: Floats = self._base[:, None] + options + self._unedited * np.expm1(edits)
        return values.clip(self._floor)[:, :, None]

    def own_values(self, genomes: Sequence[Genome]) -> dict[str, Floats]:
        """Net values to each module that has an objective of its own."""
        return {}

    def mixture(self, genomes: Sequence[Genome], single: Genome) -> Mixed:
        """A mixture of `genomes` that beats `single`. Against one objective, none does."""
        return ()

    @property
    def contenders(self) -> list[Genome]:
        """Candidates that belong in the payoff table, though no draw may favour them."""
        return []

    @cached_property
    def attention(self) -> Floats:
        """[rows]: how much each matters, up to 1."""
        return np.ones(len(self.space.rows))

    @cached_property
    def row_order(self) -> Sequence[int]:
        return range(len(self.space.rows))

    def in_metric_units(self, values: Floats) -> Floats:
        return np.asarray(self._low + self._range * values.clip(0, 1))

    @cached_property
    def optima(self) -> list[Genome]:
        """The best candidate under the posterior mean, then the best under each draw."""
        chosen = self.choices(np.zeros((DRAWS + 1, len(self.space.changes))))
        return [self.within_limits(tuple(row.nonzero()[0].tolist())) for row in chosen]

    def choices(self, tilt: Floats) -> Choices:
        """[1 + draws, changes]: the best set for the mean and each draw, where each change is worth `tilt` more."""
        slots: dict[tuple[str, str], list[int]] = {}
        for position, option in enumerate(self.space.options.values()):
            slots.setdefault((option.module, option.kind), []).append(position)
        blocks: list[list[Slot]] = [[slots[a], slots[b]] for a, b in product(slots, slots) if self._leads(a[0], b[0])]
        clashing = [[int(edit)] for edit in np.unique(self._edits.pairs)]
        chosen = np.zeros((DRAWS + 1, len(self.space.changes)), dtype=bool)
        for surface, ids, unit, groups in (
            (self._edits, self._edit_ids, self._unedited, [clashing] if clashing else []),
            (self._options, self._option_ids, 1.0, [[slot] for slot in slots.values()] + blocks),
        ):
            chosen[:, ids] = surface.with_mean_first().best(self._costs[ids] - tilt[:, ids] / unit, groups)
        return chosen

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

    @one_thread()
    def forecast(self, genomes: Sequence[Genome]) -> tuple[Floats, Floats]:
        """[candidates, units]: the chance of passing, and the value of finding out."""
        effects = self.edit_effects
        regret = np.maximum(effects, 0).mean(0) - np.maximum(effects.mean(0), 0)
        present = torch.from_numpy(self.space.encode(genomes)[:, self._edit_ids])
        passing, teaching = self._posterior.forecast(present, torch.from_numpy(regret))
        return passing.numpy(), teaching.numpy()

    def option_traits(self) -> tuple[torch.Tensor, list[int]]:
        """[options, traits], and each trait's family. An option's effect is its kind's, its family's and its own."""
        options = self.space.options.values()
        traits = [[(1, o.module, o.kind), (2, o.module, o.author), (3, "", str(at))] for at, o in enumerate(options)]
        names = sorted({trait for own in traits for trait in own})
        loadings = torch.tensor([[name in own for name in names] for own in traits], dtype=torch.float64)
        return loadings.view(len(traits), len(names)), [name[0] for name in names]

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
        main, together = self._posterior.draw(DRAWS, self.generator)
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
        loadings, families = self.option_traits()
        taken, reach = chosen[:, self._option_ids].double(), np.ones(len(options))
        for at, option in enumerate(options):
            if option.module in self.space.reach:  # its effect is learnt on the rows that reach it, then scaled down
                taken[:, at] *= torch.tensor([option.module in seen.trace.steps for seen in self.seen])
                reach[at] = self.space.reach[option.module][1]
        columns = [torch.ones_like(signal)[:, None], taken @ loadings, taken[:, pairs[:, 0]] * taken[:, pairs[:, 1]]]
        columns.append(chosen[:, self._edit_ids].double())
        family = torch.tensor([0, *families, *[4] * len(pairs), *[5] * len(self._edit_ids)])
        draws = LinearPosterior(row, signal, torch.cat(columns, 1), family, _SPREADS).draw(DRAWS, self.generator)
        base, effects, together, _ = draws.split([column.shape[1] for column in columns], dim=1)
        self._base = base[:, 0].numpy()
        self._options = Surface((effects @ loadings.T).numpy() * reach, pairs, together.numpy() * reach[pairs].min(1))
