"""Finds the leaders' edits that change the form of what their followers read.

Those are the edits that may pay only after a follower adapts. The outputs show them after a handful of rollouts,
where the scores would take dozens.
"""

import re
from collections import Counter

import numpy as np

from stackelberg_core.search.space import Space

_MARK = re.compile(r"\w+(?:-\w+)*|[^\w ]")  # a word, a punctuation mark or a line break
_FEWEST_OUTPUTS = 4  # with the edit, and without it
_SHIFT = 0.7  # in the share of outputs that hold a mark
_LATEST_OUTPUTS = 2000


def reshaping_edits(space: Space) -> dict[int, frozenset[str]]:
    """Each such edit, with the marks that come or go with it. A mark is put down to the edit that best predicts it."""
    found: dict[int, frozenset[str]] = {}
    for leader in space.baseline.graph.players[:-1]:
        edits = [index for index, edit in space.edits.items() if edit.module == leader]
        seen = [o for o in space.observations[-_LATEST_OUTPUTS:] if leader in o.trace.steps] if edits else []
        marked = [set(_MARK.findall(o.trace.steps[leader].output.casefold())) for o in seen]
        counts = Counter(mark for marks in marked for mark in marks)
        if not (common := sorted(mark for mark, count in counts.items() if count >= _FEWEST_OUTPUTS)):
            continue
        holds = np.array([[mark in marks for mark in common] for marks in marked], dtype=float)
        present = np.array([[index in o.genome for o in seen] for index in edits], dtype=float)
        on, off = present.sum(1, keepdims=True), (1 - present).sum(1, keepdims=True)
        shift = np.abs(present @ holds / on.clip(1) - (1 - present) @ holds / off.clip(1))
        shift *= np.minimum(on, off) >= _FEWEST_OUTPUTS
        for index, own in zip(edits, (shift > _SHIFT) & (shift == shift.max(0)), strict=True):
            if own.any():
                found[index] = frozenset(np.array(common)[own].tolist())
    return found
