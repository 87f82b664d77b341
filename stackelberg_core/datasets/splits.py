"""Decides which rows the search may see, and which are sealed for the verdict."""

import json
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from hashlib import blake2b

import polars as pl

from stackelberg_core.datasets.checking import Needs, name_rows
from stackelberg_core.datasets.rows import HELD_OUT, KEY, LINE, SOURCE, fold
from stackelberg_core.errors import UserError

_FEWEST_ROWS = 4
_SLICE_ROWS, _SLICE_BYTES = 50_000, 2**24
_NUMBER = "__number"


@dataclass(frozen=True)
class Part:
    """One checked table, and the name that messages give it."""

    where: str
    table: pl.DataFrame


def split(parts: Mapping[str, Part], needs: Needs) -> pl.DataFrame:
    """All rows, with `KEY`, `SOURCE` and `HELD_OUT`, in an order that does not depend on the files' order.

    Without a part named test, a hash of the inputs (or the group) holds out a quarter, so that no row crosses over
    as a file grows or a label is corrected.
    """
    keyed = {name: with_keys(part.table, needs) for name, part in parts.items()}
    if "test" in keyed:
        _refuse_overlap(keyed, parts, needs)
    sealed = [
        t.with_columns((pl.lit(n == "test") if "test" in keyed else in_held_out_quarter()).alias(HELD_OUT))
        for n, t in keyed.items()
    ]
    rows = pl.concat(sealed, how="diagonal").with_columns(pl.col(pl.String).fill_null(""))
    # As numbers, the keys sort in the same order and several times faster.
    rows = rows.with_columns(pl.col(KEY).str.to_integer(base=16, dtype=pl.UInt64).alias(_NUMBER))
    if needs.group:  # an input that stands in two groups may fall on both sides, and then stays sealed
        rows = rows.filter(pl.col(HELD_OUT) | ~pl.col(HELD_OUT).any().over(_NUMBER))
    rows = rows.sort(_NUMBER, needs.target, SOURCE, maintain_order=True)
    rows = rows.filter(pl.any_horizontal(pl.col(c).ne_missing(pl.col(c).shift()) for c in (_NUMBER, needs.target)))
    refuse_too_few(rows, next(iter(parts.values())).where, needs)
    return rows.drop(LINE, _NUMBER)


def in_held_out_quarter() -> pl.Expr:
    return pl.col(SOURCE).str.slice(-1).is_in(list("0123"))


def refuse_too_few(rows: pl.DataFrame, where: str, needs: Needs) -> None:
    held_out = int(rows[HELD_OUT].sum())
    if min(held_out, rows.height - held_out) < _FEWEST_ROWS:
        mend = "Add rows or groups" if needs.group else "Add rows"
        raise UserError(
            f"{where}: too few distinct rows, {rows.height - held_out} to search on and "
            f"{held_out} held out. {mend}: each side needs {_FEWEST_ROWS}, and 100 rows in all is a fair start."
        )


def with_keys(table: pl.DataFrame, needs: Needs) -> pl.DataFrame:
    """`input_key` and `source_key` of every row."""
    size = sum(int(table[column].str.len_bytes().cast(pl.Int64).sum()) for column in needs.inputs)
    step = max(1, min(_SLICE_ROWS, _SLICE_BYTES * table.height // max(size, 1)))
    with ThreadPoolExecutor(2) as threads:  # polars prepares one slice while Python hashes another
        keys = threads.map(lambda rows: _digests(rows, sorted(needs.inputs), "[[{}]]"), table.iter_slices(step))
        table = table.with_columns(pl.concat(keys).alias(KEY))
    if not needs.group:
        return table.with_columns(pl.col(KEY).alias(SOURCE))
    groups = table.select(pl.col(needs.group).unique())
    sources = pl.col(needs.group).replace_strict(groups.to_series(), _digests(groups, [needs.group], "[{}]"))
    return table.with_columns(pl.when(pl.col(needs.group) != "").then(sources).otherwise(KEY).alias(SOURCE))


def _digests(table: pl.DataFrame, columns: Sequence[str], frame: str) -> pl.Series:
    """As `digest` gives for folded text. Most text is its own JSON but for its case, and polars can write that."""
    quoted = []
    for column in table.select(columns):
        odd = column.str.contains(r'[^ -~]|["\\]|  |^ | $').arg_true()
        spelt = [json.dumps(fold(text))[1:-1] for text in column.gather(odd)]
        quoted.append(pl.format('"{}"', column.str.to_lowercase().scatter(odd, spelt)))
    texts = pl.select(pl.format(frame, pl.concat_str(quoted, separator=", ")).cast(pl.Binary)).to_series()
    hashes = pl.Series([blake2b(text, digest_size=16).digest() for text in texts.to_list()], dtype=pl.Binary)
    return hashes.bin.encode("hex").str.head(16)


def _refuse_overlap(keyed: Mapping[str, pl.DataFrame], parts: Mapping[str, Part], needs: Needs) -> None:
    for name in sorted(keyed.keys() - {"test"}):
        for column, what in ((KEY, "input"), (SOURCE, f"{needs.group!r}")):
            if (shared := keyed[name].join(keyed["test"], on=column, maintain_order="left")).height:
                here, there = (name_rows(shared[side].unique(maintain_order=True)) for side in (LINE, f"{LINE}_right"))
                raise UserError(
                    f"{parts[name].where}, {here}: the same {what} as in {parts['test'].where}, {there}. "
                    "Test rows must be unseen: remove them from one of the files."
                )
