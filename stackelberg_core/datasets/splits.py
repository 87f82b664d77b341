"""Decides which rows the search may see, and which are sealed for the verdict."""

from collections.abc import Mapping
from dataclasses import dataclass

import polars as pl

from stackelberg_core.datasets.checking import Needs, name_rows
from stackelberg_core.datasets.reading import LINE
from stackelberg_core.datasets.rows import HELD_OUT, KEY, SOURCE, input_key, source_key
from stackelberg_core.errors import UserError

_FEWEST_ROWS = 4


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
    keyed = {name: _with_keys(part.table, needs) for name, part in parts.items()}
    if "test" in keyed:
        _refuse_overlap(keyed, parts, needs)
    in_quarter = pl.col(SOURCE).str.slice(-1).is_in(list("0123"))
    sealed = [
        t.with_columns((pl.lit(n == "test") if "test" in keyed else in_quarter).alias(HELD_OUT))
        for n, t in keyed.items()
    ]
    rows = pl.concat(sealed, how="diagonal").with_columns(pl.col(pl.String).fill_null(""))
    # An input that stands in two groups may fall on both sides. It stays sealed.
    rows = rows.filter(pl.col(HELD_OUT) | ~pl.col(HELD_OUT).any().over(KEY))
    rows = rows.sort(KEY, needs.target, SOURCE).unique([KEY, needs.target], keep="first", maintain_order=True)
    held_out = int(rows[HELD_OUT].sum())
    if min(held_out, rows.height - held_out) < _FEWEST_ROWS:
        mend = "Add rows or groups" if needs.group else "Add rows"
        raise UserError(
            f"{next(iter(parts.values())).where}: too few distinct rows, {rows.height - held_out} to search on and "
            f"{held_out} held out. {mend}: each side needs {_FEWEST_ROWS}, and 100 rows in all is a fair start."
        )
    return rows.drop(LINE)


def _with_keys(table: pl.DataFrame, needs: Needs) -> pl.DataFrame:
    rows = table.select(*dict.fromkeys([*needs.inputs, *filter(None, [needs.group])])).to_dicts()
    keys = [input_key(row, needs.inputs) for row in rows]
    sources = [source_key(row, needs.inputs, needs.group) for row in rows] if needs.group else keys
    return table.with_columns(pl.Series(KEY, keys), pl.Series(SOURCE, sources))


def _refuse_overlap(keyed: Mapping[str, pl.DataFrame], parts: Mapping[str, Part], needs: Needs) -> None:
    for name in sorted(keyed.keys() - {"test"}):
        for column, what in ((KEY, "input"), (SOURCE, f"{needs.group!r}")):
            if (shared := keyed[name].join(keyed["test"], on=column, maintain_order="left")).height:
                here, there = (name_rows(shared[side].unique(maintain_order=True)) for side in (LINE, f"{LINE}_right"))
                raise UserError(
                    f"{parts[name].where}, {here}: the same {what} as in {parts['test'].where}, {there}. "
                    "Test rows must be unseen: remove them from one of the files."
                )
