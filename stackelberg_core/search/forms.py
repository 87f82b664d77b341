"""Finds the leaders' edits that change the form of what their followers read.

Those are the edits that may pay only after a follower adapts. The outputs show them after a handful of rollouts,
where the scores would take dozens.
"""

import re
from collections import Counter
from functools import lru_cache
from itertools import chain

import numpy as np
from scipy.sparse import coo_array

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
        marked = [_marks(o.trace.steps[leader].output) for o in seen]
        counts = Counter(chain.from_iterable(marked))
        if not (common := sorted(mark for mark, count in counts.items() if count >= _FEWEST_OUTPUTS)):
            continue
        column = {mark: at for at, mark in enumerate(common)}
        cells = [(column[mark], at) for at, marks in enumerate(marked) for mark in marks if mark in column]
        present = space.encode([o.genome for o in seen])[:, edits].astype(float)
        holds = coo_array((np.ones(len(cells)), np.array(cells).T), (len(common), len(seen)))
        with_edit, on = (holds @ present).T, present.sum(0)[:, None]
        without, off = holds.sum(1) - with_edit, len(seen) - on
        shift = np.abs(with_edit / on.clip(1) - without / off.clip(1)) * (np.minimum(on, off) >= _FEWEST_OUTPUTS)
        for index, own in zip(edits, (shift > _SHIFT) & (shift == shift.max(0)), strict=True):
            if own.any():
                found[index] = frozenset(np.array(common)[own].tolist())
    return found


@lru_cache(maxsize=4 * _LATEST_OUTPUTS)
def _marks(output: str) -> frozenset[str]:
    return frozenset(_MARK.findall(output.casefold()))
