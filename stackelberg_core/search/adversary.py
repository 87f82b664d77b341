"""The adversary's moves: each is a slice of the rows, or all of them perturbed or steered in one way."""

from collections.abc import Sequence
from itertools import islice, zip_longest
from random import Random

import polars as pl

from stackelberg_core.datasets.perturbations import PERTURBATIONS
from stackelberg_core.datasets.rows import HELD_OUT, KEY, Row, fold
from stackelberg_core.errors import UserError
from stackelberg_core.program.steering import STEER
from stackelberg_core.search.spec import Spec

MOVE, PLACE = "__move", "__place"  # a row's move, and its place among that move's rows
AS_GIVEN, _STEERED = "as given", "steered to "
MOST_SLICES, FEWEST_ROWS_A_MOVE = 20, 4
_LONGEST_WRONG_ANSWER = 200


def move_of(row: Row) -> str:
    return row.get(MOVE, AS_GIVEN)


def is_perturbed(row: Row) -> bool:
    return move_of(row) in PERTURBATIONS


def is_steered(row: Row) -> bool:
    return STEER in row


def original_id(row_id: str) -> str:
    """The id of the row that a perturbed or steered one was made from. Any other row's is its own."""
    return row_id.partition(":")[0]


def covers_every_row(move: str) -> bool:
    return move == AS_GIVEN or move in PERTURBATIONS or move.startswith(_STEERED)


class Adversary:
    """`shares` has each move's share of ordinary input, which is none for a perturbation or steering."""

    def __init__(self, spec: Spec, table: pl.DataFrame) -> None:
        assert spec.robust
        self._spec, self._robust, search = spec, spec.robust, table.filter(~pl.col(HELD_OUT))
        self._table = table.with_columns(self._slices(table).alias(MOVE))
        self.shares = {move: rows / table.height for move, rows in self._table[MOVE].value_counts().sort(MOVE).rows()}
        grid = self._robust.steering.grid if self._robust.steering else []
        self._steers = {f"{_STEERED}{steer}": steer.model_dump_json() for steer in grid}
        self.shares |= dict.fromkeys([*self._robust.perturb, *self._steers], 0.0)
        longest = max(spec.graph.columns, key=lambda column: search[column].str.len_bytes().sum())
        self._column = next((c for c in spec.graph.columns if fold(c) == fold(self._robust.column or "")), longest)
        # Held-out answers must not reach a prompt, even as an injected one.
        self._answers = search[spec.target].unique(maintain_order=True).head(1000).to_list()

    def rows(self, most: int, *, held_out: bool) -> list[Row]:
        """The moves take turns, so that any first so many rows hold all of them alike."""
        side, by_move = self._table.filter(pl.col(HELD_OUT) == held_out).drop(HELD_OUT), []
        for turn, move in enumerate(self.shares):
            own = (side.filter(pl.col(MOVE) == move) if self.shares[move] else side).head(most).to_dicts()
            if len(own) < FEWEST_ROWS_A_MOVE:
                raise UserError(
                    f"robust.slice: {move!r} has {len(own)} rows {'held out' if held_out else 'to search on'}, and "
                    f"each slice needs {FEWEST_ROWS_A_MOVE} on each side. Add rows, or merge it with another."
                )
            # The verdict compares moves on the same rows. The search learns more from different ones.
            start = 0 if held_out else turn * len(own) // len(self.shares)
            by_move.append(map(self._played, own[start:] + own[:start], [move] * len(own), range(len(own))))
        return list(islice((row for turn in zip_longest(*by_move) for row in turn if row), most))

    def _slices(self, table: pl.DataFrame) -> pl.Expr:
        if not (column := self._robust.slice):
            return pl.lit(AS_GIVEN)
        names = {value: f"{column}: {fold(value) or '(empty)'}" for value in table[column].unique()}
        if (count := len(set(names.values()))) > MOST_SLICES:
            raise UserError(
                f"robust.slice: {column!r} has {count:,} values, over the limit of {MOST_SLICES}. Use a coarser column."
            )
        return pl.col(column).replace_strict(names)

    def _played(self, row: Row, move: str, place: int) -> Row:
        played = {**row, MOVE: move, PLACE: str(place)}
        if move in PERTURBATIONS:
            rng = Random(f"{row[KEY]} {move}")
            wrong = _another(self._answers, row[self._spec.target], rng)[:_LONGEST_WRONG_ANSWER]
            played |= {self._column: PERTURBATIONS[move](row[self._column], wrong, rng), KEY: f"{row[KEY]}:{move}"}
        if move in self._steers:
            played |= {STEER: self._steers[move], KEY: f"{row[KEY]}:{move}"}
        return played


def _another(answers: Sequence[str], right: str, rng: Random) -> str:
    return next((answer for answer in rng.sample(answers, min(2, len(answers))) if answer != right), "nothing")
