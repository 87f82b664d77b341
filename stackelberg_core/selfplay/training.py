"""One training run, and the stages of its rounds."""

import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, nullcontext, suppress
from copy import deepcopy
from pathlib import Path
from typing import Self

import numpy as np
import torch

from stackelberg_core.datasets.documents import read_settings
from stackelberg_core.functions import source_of
from stackelberg_core.hashing import digest, seed_of
from stackelberg_core.progress import announce
from stackelberg_core.selfplay.config import TrainConfig, layout_of
from stackelberg_core.selfplay.courses import Course, GameCourse, PuzzleCourse
from stackelberg_core.selfplay.learner import Learner
from stackelberg_core.selfplay.networks import Network
from stackelberg_core.selfplay.puzzles import Puzzle
from stackelberg_core.selfplay.replay import Examples
from stackelberg_core.selfplay.team import joined
from stackelberg_core.selfplay.weights import pack, unpack
from stackelberg_core.store.home import Home, write_atomically
from stackelberg_core.store.locks import locked
from stackelberg_core.store.records import Record
from stackelberg_core.store.tables import RunTables

_UNSEEN = {"wandb": True, "device": True, "learn": {"compile", "gradient_checkpointing"}}  # they shape no result


class Round(Record):
    round: int
    progress: float  # the share of all training that is done
    seconds: float  # since the start
    examples: int
    error: float
    arena: float
    promoted: bool


class Training:
    """Each stage draws from a generator seeded by the round, so a checkpoint's round is also its random state."""

    def __init__(self, config: TrainConfig, home: Home) -> None:
        self.config, self.home, self._subject = config, home, config.subject()
        settings = config.model_dump(mode="json", exclude=_UNSEEN)  # type: ignore[arg-type]
        self.game_id = digest(source_of(config.game) if isinstance(config.game, str) else settings["game"])
        self.id = f"{config.name}-train-{digest(settings | {'game': self.game_id})[:12]}"
        self.folder = home.run_folder(self.id)
        self._file = self.folder / "checkpoint.safetensors"
        self.history: list[Round] = []

    @classmethod
    def from_file(cls, path: str | Path, home: str | Path | None = None) -> Self:
        return cls(read_settings(path, TrainConfig, home), Home.at(home))

    @asynccontextmanager
    async def opened(self) -> AsyncIterator[Self]:
        """Resumes from the checkpoint, if there is one."""
        config, subject = self.config, self._subject
        with joined(config.device) as self.team:
            self.home.create()
            async with nullcontext() if self.team.rank else locked(self.home, self.folder):
                with torch.random.fork_rng(devices=[]):
                    torch.manual_seed(config.seed)
                    network = Network(layout_of(subject), config.network)
                self._learner = Learner(network, config.learn, self.team)
                self.best = deepcopy(network)
                self.course: Course = (
                    PuzzleCourse(subject, config, self.team)
                    if isinstance(subject, Puzzle)
                    else GameCourse(subject, config, self.team, self._learner.dtype)
                )
                self._resume()
                yield self

    @property
    def progress(self) -> float:
        return self.history[-1].progress if self.history else 0.0

    def gather_examples(self) -> int:
        """Self-play, or new puzzles."""
        own = self.course.examples(self._learner.network, self.random("examples", self.team.rank))
        self._learner.replay.add(new := Examples.joined(self.team.gathered(own)))
        return len(new.planes)

    def learn(self) -> float:
        rng, step = self.random("learn"), self.progress - (self.history[-2].progress if len(self.history) > 1 else 0)
        span = self.progress, min(1.0, self.progress + (step or 1 / self.config.rounds))
        return self._learner.learn(span, lambda examples: self.course.augment(examples, rng), rng)

    def arena(self, examples: int, error: float) -> Round:
        """The learner becomes the best unless it does worse than the best so far."""
        score = self.course.contest(self._learner.network, self.best, self.random("arena", self.team.rank))
        scores, clocks = zip(*self.team.gathered((score, time.monotonic() - self._started)), strict=True)
        number, score, seconds = len(self.history) + 1, float(np.mean(scores)), clocks[0]
        if promoted := score >= 0.5:
            self.best.load_state_dict(self._learner.network.state_dict())
        progress = number / self.config.rounds
        if minutes := self.config.minutes:
            is_last = seconds * (1 + 1.5 / number) > minutes * 60  # another round might not fit
            progress = 1.0 if is_last else max(progress, seconds / 60 / minutes)
        figures = {"examples": examples, "error": error, "arena": score, "promoted": promoted}
        self.history.append(Round(round=number, progress=progress, seconds=seconds, **figures))
        return self.history[-1]

    def checkpoint(self) -> None:
        if not self.team.rank:
            rounds = [each.model_dump() for each in self.history]
            RunTables(self.home, self.id).write("training", "all", [r | {"name": self.config.name} for r in rounds])
            write_atomically(self._file, pack(self._learner.state() | {"best": self.best.state_dict()}, rounds))
            latest = self.history[-1]
            announce(f"round {latest.round}", latest.progress, error=latest.error, arena=latest.arena)

    def run_rounds(self, after_each: Callable[[Round], None] = lambda _: None) -> None:
        while self.progress < 1:
            latest = self.arena(self.gather_examples(), self.learn())
            self.checkpoint()
            after_each(latest)

    def random(self, *purpose: object) -> np.random.Generator:
        return np.random.default_rng(seed_of(self.config.seed, len(self.history), purpose))

    def _resume(self) -> None:
        content = None
        with suppress(FileNotFoundError):
            content = None if self.team.rank else self._file.read_bytes()
        if content := self.team.gathered(content)[0]:  # the others may be on machines that cannot read the home
            state, rounds = unpack(content, self._file)
            self._learner.restore(state)
            self.best.load_state_dict(state["best"])
            self.history = [Round.model_validate(each) for each in rounds]
        self._started = time.monotonic() - (self.history[-1].seconds if self.history else 0)
