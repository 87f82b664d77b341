"""The two kinds of work that an engine does, and the rule for picking each next token."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

import numpy as np
import torch
from numpy.typing import NDArray

from stackelberg_core.models.local.chat import Tokens
from stackelberg_core.models.local.labels import Fork
from stackelberg_core.models.local.residual import Offsets, Residual


class Read(NamedTuple):
    """Asks for the logits of a fork's options, after a prompt and the fork's path."""

    prompt: Tokens
    fork: Fork
    offsets: Offsets | None = None

    @property
    def tokens(self) -> Tokens:
        return np.concatenate([self.prompt, self.fork.path])


@dataclass(eq=False)
class Generation:
    """A reply being written. It has its own random numbers, so that its batch cannot change it."""

    prompt: Tokens
    max_tokens: int
    is_complete: Callable[[list[int]], bool]
    temperature: float = 0.0
    seed: int = 0
    offsets: Offsets | None = None
    tokens: list[int] = field(default_factory=list)
    stopped: bool = False

    @property
    def done(self) -> bool:
        return self.stopped or len(self.tokens) >= self.max_tokens

    def guess(self, most: int) -> list[int]:
        """What followed the last two tokens where they last stood, since replies often copy (prompt lookup)."""
        most = min(most, self.max_tokens - len(self.tokens) - 1)
        if most < 1 or self.temperature or len(self.tokens) < 2:
            return []
        text = np.concatenate([self.prompt, self.tokens])
        (found,) = ((text[:-2] == text[-2]) & (text[1:-1] == text[-1])).nonzero()
        return text[found[-1] + 2 :][:most].tolist() if len(found) else []

    def add(self, token: int) -> None:
        self.tokens.append(token)
        self.stopped = self.is_complete(self.tokens)


class Engine(Protocol):
    residual: Residual

    def read(self, reads: Sequence[Read]) -> list[NDArray[np.float32]]:
        """Reads run in the order of `read_order`."""

    def read_order(self, reads: Sequence[Read]) -> list[int]: ...

    def generate(self, generations: Sequence[Generation]) -> None:
        """Extend each generation, in place, until it is done."""

    def forget(self) -> None:
        """Drop whatever is cached."""

    def shrink(self) -> bool:
        """Halve the batch size after running out of memory. False if it cannot get smaller."""


def pick_tokens(logits: torch.Tensor, generations: Sequence[Generation]) -> list[int]:
    """Each generation's next token, from logits of shape [generations, vocabulary]."""
    picks = logits.argmax(-1)
    if sampled := [index for index, generation in enumerate(generations) if generation.temperature > 0]:
        rows = [generations[index] for index in sampled]
        settings = [(row.temperature, np.random.default_rng([row.seed, len(row.tokens)]).random()) for row in rows]
        temperature, uniform = torch.tensor(settings, dtype=torch.float32, device=logits.device).split(1, dim=1)
        mass = (logits[sampled].float() / temperature).softmax(-1).cumsum(-1)
        picks[sampled] = torch.searchsorted(mass, uniform * mass[:, -1:]).squeeze(1)
    return picks.tolist()


def option_logits(logits: torch.Tensor, reads: Sequence[Read]) -> torch.Tensor:
    """The logits that `reads` ask for, end to end, from logits of shape [reads, vocabulary]."""
    rows = np.arange(len(reads)).repeat([len(read.fork.options) for read in reads])
    columns = np.array([token for read in reads for token in read.fork.options])
    return logits.flatten()[torch.from_numpy(rows * logits.shape[1] + columns).to(logits.device, non_blocking=True)]


def split_logits(
    parts: Sequence[torch.Tensor], reads: Sequence[Read], order: Sequence[int]
) -> list[NDArray[np.float32]]:
    """Undo `option_logits` for reads that ran in `order`."""
    flat = torch.cat(list(parts)).float().cpu().numpy()
    ends = np.cumsum([len(reads[index].fork.options) for index in order])
    by_read = dict(zip(order, np.split(flat, ends[:-1]), strict=True))
    return [by_read[index] for index in range(len(reads))]
