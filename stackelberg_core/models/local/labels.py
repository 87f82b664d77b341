"""Scores labels on the tokens that tell them apart."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from stackelberg_core.models.local.chat import Tokens


class Fork(NamedTuple):
    """A place where labels part ways: after `path`, one of `options` comes next."""

    path: Tokens
    options: list[int]


class LabelTree:
    """A trie of labels. Each label ends in the end token, so one may be a prefix of another."""

    def __init__(self, labels: Sequence[Sequence[int]], end: int) -> None:
        followers: dict[tuple[int, ...], dict[int, list[int]]] = defaultdict(lambda: defaultdict(list))
        for index, label in enumerate(labels):
            for depth, token in enumerate([*label, end]):
                followers[tuple(label[:depth])][token].append(index)
        forks = {path: options for path, options in followers.items() if len(options) > 1 or not path}
        self.forks = [Fork(np.array(path, dtype=np.int32), list(options)) for path, options in forks.items()]
        self.lengths = [len(label) for label in labels]
        takers = [indices for options in forks.values() for indices in options.values()]
        self._taken = np.zeros((len(takers), len(labels)), dtype=np.float32)
        for option, indices in enumerate(takers):
            self._taken[option, indices] = 1
        self._sizes = [len(fork.options) for fork in self.forks]
        self._starts = np.cumsum([0, *self._sizes[:-1]])

    def logprobs(self, logits: Sequence[NDArray[np.float32]]) -> NDArray[np.float32]:
        """Each label's log-probability under constrained decoding, from the logits of each fork's options."""
        flat = np.concatenate(logits)
        return np.asarray((flat - np.logaddexp.reduceat(flat, self._starts).repeat(self._sizes)) @ self._taken)
