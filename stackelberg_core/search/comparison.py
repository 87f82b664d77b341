"""Compares two programs on held-out rows: in the worst case, in their modules' own objectives, and in cost."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from statistics import fmean

from stackelberg_core.datasets.rows import SOURCE, Row
from stackelberg_core.errors import ModelError
from stackelberg_core.payoff.interval import paired_interval, unpaired_interval
from stackelberg_core.program.candidate import SystemCandidate
from stackelberg_core.search.adversary import PLACE, covers_every_row, move_of
from stackelberg_core.search.cost_limit import cost_of
from stackelberg_core.search.evidence import Observation
from stackelberg_core.search.intake import Rows
from stackelberg_core.search.interests import own_payoff, self_interested
from stackelberg_core.search.result import Gain, Measure
from stackelberg_core.search.spec import CostLimit

Pair = tuple[Observation, Observation]


class Scores:
    """The incumbent's and the challenger's score on each row, by move. With no adversary there is one move."""

    def __init__(self, rows: Rows, pairs: Sequence[Pair], worst: float, reach: float) -> None:
        self._shares, self._worst, self._reach = rows.shares, worst, reach
        self._by_move: dict[str, dict[object, tuple[float, float, str]]] = {move: {} for move in rows.shares}
        for pair in pairs:
            row, (before, after) = rows.held_out[pair[0].row], (worst if o.score is None else o.score for o in pair)
            self._by_move[move_of(row)][row.get(PLACE, pair[0].row)] = before, after, row[SOURCE]
        self.moves = []
        for move, own in self._by_move.items():
            if not own:
                raise ModelError(f"No held-out row could be scored under {move!r}. Raise the budget.")
            before, after = fmean(old for old, *_ in own.values()), fmean(new for _, new, _ in own.values())
            self.moves.append(Measure(kind="move", name=move, rows=len(own), before=before, after=after))
        self.before, self.after = min(m.before for m in self.moves), min(m.after for m in self.moves)

    def mean(self) -> Measure:
        """On ordinary input."""
        before, after = (sum(self._shares[m.name] * getattr(m, s) for m in self.moves) for s in ("before", "after"))
        rows = sum(move.rows for move in self.moves if self._shares[move.name])
        return Measure(kind="mean", name="mean", rows=rows, before=before, after=after)

    def gain(self, against_incumbent: str, against_challenger: str, level: float) -> Gain:
        """In the worst case. The two moves are guesses at each side's worst, made before looking.

        The incumbent's worst case is at most its score under any one move. So the challenger gains at least its least
        lead over that score, and a bound on the least of several things needs no correction for their number.
        """
        low = min(self._lead(move, against_incumbent, level)[0] for move in self._by_move)
        high = max(self._lead(against_challenger, move, level)[1] for move in self._by_move)
        mean = self.after - self.before
        return Gain(mean=mean, low=min(low, mean), high=max(high, mean))

    def _lead(self, ours: str, theirs: str, level: float) -> tuple[float, float]:
        """Bounds on the challenger's score under one move, less the incumbent's under another."""
        new, old = self._by_move[ours], self._by_move[theirs]
        shared = [place for place in new if place in old]
        if shared and (ours == theirs or (covers_every_row(ours) and covers_every_row(theirs))):
            differences = [new[place][1] - old[place][0] for place in shared]
            return paired_interval(differences, [new[place][2] for place in shared], self._reach, level)
        after = [score for _, score, _ in new.values()], [source for *_, source in new.values()]
        before = [score for score, *_ in old.values()], [source for *_, source in old.values()]
        return unpaired_interval(after, before, self._worst, self._reach, level)


def own_objectives(program: SystemCandidate, pairs: Sequence[Pair]) -> list[Measure]:
    measures = []
    for name in self_interested(program):
        payoffs = [(own_payoff(program, name, old), own_payoff(program, name, new)) for old, new in pairs]
        if whole := [(before, after) for before, after in payoffs if before is not None and after is not None]:
            before, after = map(fmean, zip(*whole, strict=True))
            measures.append(Measure(kind="own", name=name, rows=len(whole), before=before, after=after))
    return measures


def mean_cost(program: SystemCandidate, rows: Sequence[Row], seen: Sequence[Observation], limit: CostLimit) -> float:
    """A mixture's parts count by their shares, and not by how often they happened to be drawn."""
    parts, costs = program.parts, defaultdict(list)
    for observation in seen:
        index = program.part_for(rows[observation.row])
        costs[index].append(cost_of(parts[index][1], observation.trace, limit))
    means: Mapping[int, float] = {index: fmean(own) for index, own in costs.items()}
    return sum(share * means.get(index, max(means.values())) for index, (share, _) in enumerate(parts))
