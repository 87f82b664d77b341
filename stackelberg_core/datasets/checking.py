"""Checks a table against what a program needs of it."""

from collections.abc import Sequence
from dataclasses import dataclass

import polars as pl

from stackelberg_core.datasets.rows import LINE
from stackelberg_core.errors import UserError, did_you_mean
from stackelberg_core.metrics.builtin import TARGET_FORMS, plain


@dataclass(frozen=True)
class Needs:
    inputs: Sequence[str]
    target: str
    group: str | None = None
    choices: Sequence[str] = ()
    metric: str = "exact_match"


def check_table(table: pl.DataFrame, needs: Needs, where: str) -> pl.DataFrame:
    """Returns the table, with each target spelt as its choice is."""
    target = pl.col(needs.target)
    rules = {f"{needs.target!r} is empty. Fill it in or delete the row.": target != ""}
    rules[f"there is no input: {', '.join(needs.inputs)} is empty."] = pl.any_horizontal(pl.col(needs.inputs) != "")
    distinct = (
        table[needs.target].unique(maintain_order=True).to_list()
        if needs.choices or needs.metric in TARGET_FORMS
        else []
    )
    if needs.choices:
        spelling = {plain(choice): choice for choice in needs.choices} | {choice: choice for choice in needs.choices}
        respelt = {text: spelling.get(text) or spelling.get(plain(text), text) for text in distinct}
        table = table.with_columns(target.replace(respelt))
        if unknown := [text for text in respelt.values() if text and text not in spelling]:
            hint = did_you_mean(unknown[0], needs.choices)
            listed = ", ".join(f"{text!r:.60}" for text in unknown[:5])
            rules[f"{needs.target!r} is not among the choices: {listed}. {hint}"] = ~target.is_in(unknown)
    if needs.metric in TARGET_FORMS:
        parse, form = TARGET_FORMS[needs.metric]
        unfit = pl.Series([text for text in distinct if text and parse(text) is None], dtype=pl.String)
        rules[f"{needs.target!r} must hold {form} for the {needs.metric} metric."] = ~target.is_in(unfit.implode())
    _enforce(table, rules, where)
    return table


def _enforce(table: pl.DataFrame, rules: dict[str, pl.Expr], where: str) -> None:
    # Importing pandera takes longer than checking a million rows, so it sees only a table that has a fault.
    if table.select(pl.all_horizontal(rules.values()).all()).item():
        return
    import pandera.polars as pa

    checks = [
        pa.Check(lambda data, rule=rule: data.lazyframe.select(rule), error=problem) for problem, rule in rules.items()
    ]
    try:
        pa.DataFrameSchema(checks=checks).validate(table, lazy=True)
    except pa.errors.SchemaErrors as failed:
        problems = [error.check.error for error in failed.schema_errors]
        lines = [f"{where}, {name_rows(table.filter(~rules[problem])[LINE])}: {problem}" for problem in problems]
        raise UserError("\n".join(lines)) from None


def name_rows(lines: pl.Series) -> str:
    shown = ", ".join(map(str, lines.head(8)))
    return f"row{'s' * (len(lines) > 1)} {shown}" + (f" and {len(lines) - 8:,} more" if len(lines) > 8 else "")
