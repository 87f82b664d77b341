"""The parts of a report that hold users' text, as plain data for the template to escape."""

import json
from difflib import SequenceMatcher
from typing import Any

import numpy as np
import polars as pl

from stackelberg_core.program.graph import Graph
from stackelberg_core.search.result import Gain
from stackelberg_core.search.sentences import split_sentences

_SHOWN_ROWS = 50
_NODE_HEIGHT, _GAP = 34, 30


def diff(before: str, after: str) -> list[tuple[str, str]]:
    """Pieces of text, each with the tag that shows it: span, del or ins."""
    old, new = split_sentences(before), split_sentences(after)
    pieces = []
    for kind, a, b, c, d in SequenceMatcher(
        None, [s.strip() for s in old], [s.strip() for s in new], False
    ).get_opcodes():
        pieces += (
            [("span", "".join(new[c:d]))]
            if kind == "equal"
            else [("del", "".join(old[a:b])), ("ins", "".join(new[c:d]))]
        )
    return [(tag, text) for tag, text in pieces if text]


def interval_bar(gain: Gain, reach: float) -> dict[str, float]:
    """Places from 0 to 100, on a scale of ±`reach`."""
    return {name: round(50 + 48 * value / (reach or 1), 1) for name, value in gain}


def graph_layout(graph: Graph) -> dict[str, Any]:
    """Top to bottom. An arrow that skips a module bends round it."""
    y = {name: at * (_NODE_HEIGHT + _GAP) + 2 for at, name in enumerate(graph.order)}
    paths = []
    for name, sources in graph.reads.items():
        for source in sources[-1:] if graph.is_traced else sources:
            span, start, end = y[name] - y[source], y[source] + _NODE_HEIGHT / 2, y[name] + _NODE_HEIGHT / 2
            bend = 250 + min(90, span / 3)
            is_next = span == _NODE_HEIGHT + _GAP
            paths.append(
                f"M130 {y[source] + _NODE_HEIGHT}V{y[name] - 2}"
                if is_next
                else f"M250 {start}C{bend} {start} {bend} {end} 253 {end}"
            )
    nodes = [{"name": name, "role": graph.role(name), "y": top} for name, top in y.items()]
    return {"nodes": nodes, "paths": paths, "height": max(y.values()) + _NODE_HEIGHT + 2, "is_traced": graph.is_traced}


def heat_map(game: dict[str, Any], descriptions: dict[int, str]) -> dict[str, Any]:
    """The first two modules against each other, with any later ones at the equilibrium."""
    payoffs, cell = np.array(game["payoffs"]), game["equilibrium"]
    # The equilibrium comes first, so that it shows on a narrow screen too.
    orders = [[at, *(i for i in range(size) if i != at)] for at, size in zip(cell[:2], payoffs.shape, strict=False)]
    shown = np.asarray(payoffs[(*np.ix_(*orders), *cell[2:])]).reshape(len(payoffs), -1)
    low, high = max(0.0, shown.min()), shown.max()
    cells = [[{"value": v, "shade": max(0.0, v - low) / (high - low or 1)} for v in row] for row in shown.tolist()]
    keys = [
        [[descriptions[index] for index in strategies[at]] for at in order]
        for strategies, order in zip(game["strategies"], orders, strict=False)
    ]
    return {"players": game["players"][:2], "cells": cells, "strategies": keys, "has_more": payoffs.ndim > 2}


def paired_rows(before: pl.DataFrame, after: pl.DataFrame) -> pl.DataFrame:
    return before.join(after, ["row_id", "expected"], suffix="_after").with_columns(
        change=pl.col("score_after") - pl.col("score")
    )


def changed_rows(pairs: pl.DataFrame) -> dict[str, dict[str, Any]]:
    groups = {"Fixed": pairs.filter(pl.col("change") > 0), "Broken": pairs.filter(pl.col("change") < 0)}
    found = {}
    for title, rows in groups.items():
        shown = rows.sort(pl.col("change").abs(), "row_id", descending=True).head(_SHOWN_ROWS).to_dicts()
        found[title] = {"count": rows.height, "rows": [row | {"inputs": json.loads(row["inputs"])} for row in shown]}
    return found
