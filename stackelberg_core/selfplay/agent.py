"""A trained network with its game: saved, loaded and asked."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from pydantic import BaseModel, Field, ValidationError

from stackelberg_core.datasets.reading import read_bytes
from stackelberg_core.errors import UserError
from stackelberg_core.functions import function_of
from stackelberg_core.selfplay.config import AgentConfig, layout_of
from stackelberg_core.selfplay.evaluators import Guided, by_player, legal_softmax
from stackelberg_core.selfplay.mcts import search
from stackelberg_core.selfplay.networks import Network, Thought
from stackelberg_core.selfplay.playing import LONGEST_GAME
from stackelberg_core.selfplay.puzzles import Puzzle
from stackelberg_core.selfplay.rules import Rules, States
from stackelberg_core.selfplay.weights import pack, unpack
from stackelberg_core.settings import Settings, explain
from stackelberg_core.store.fetching import local_copy

FILE_NAME = "agent.safetensors"


class Position(Settings):
    moves: tuple[int, ...] = Field((), max_length=LONGEST_GAME)
    """For a game: the actions so far."""
    grid: list[list[int]] | None = None
    """For a puzzle."""


class Question(Position):
    simulations: int | None = Field(None, ge=0, le=100_000)
    """Of tree search. The default is that of training, and 0 is the network's direct answer."""
    steps: int | None = Field(None, ge=1, le=64)
    """The most steps for a reasoner, which may stop sooner. The default is that of training."""
    decompose: bool = False
    """Also give the network's opinion after each step."""


class Opinion(BaseModel):
    action: int | None = None
    policy: list[float] | None = None
    value: float | None = None  # to the mover
    solution: list[list[int]] | None = None
    halt: float | None = None  # the HRM's chance of stopping here


class Answer(Opinion):
    decomposition: list[Opinion] | None = None


class Agent:
    def __init__(self, config: AgentConfig, weights: Mapping[str, torch.Tensor]) -> None:
        self.config, self.subject = config, config.subject()
        self.network = Network(layout_of(self.subject), config.network).eval()
        self.network.load_state_dict(weights)
        self._guide = cache(lambda rules, steps: Guided(rules, self.network, steps=steps))

    @classmethod
    def read(cls, path: Path) -> Self:
        file = path / FILE_NAME if path.is_dir() else path
        groups, record = unpack(read_bytes(str(file)), file)
        try:
            return cls(AgentConfig.model_validate(record, context={"folder": str(file.parent)}), groups["network"])
        except ValidationError as error:
            raise UserError(f"{file} is not a trained agent: {explain(error)}") from None

    def files(self) -> dict[str, bytes]:
        """The folder's contents, by file name."""
        record, files = self.config.model_dump(mode="json", include=set(AgentConfig.model_fields)), {}
        if own := function_of(str(self.config.game)):
            record["game"], files[own[0].name] = f"{own[0].name}:{own[1]}", own[0].read_bytes()
        return files | {FILE_NAME: pack({"network": self.network.state_dict()}, record)}

    def __call__(self, moves: Sequence[int] = (), **options: Any) -> Answer:
        return self.predict([{"moves": moves, **options}])[0]

    def predict(self, questions: Iterable[Mapping[str, Any]]) -> list[Answer]:
        try:
            checked = [Question.model_validate(question) for question in questions]
        except ValidationError as error:
            raise UserError(explain(error)) from None
        return self.answer([(question, self.position(question)) for question in checked])

    @property
    def searches(self) -> bool:
        return isinstance(self.subject, Rules)

    def warm_up(self) -> None:
        """Compiles the search, which takes seconds the first time."""
        if self.searches:
            self(simulations=2)

    def position(self, question: Question) -> States:
        if isinstance(self.subject, Puzzle):
            if question.moves or question.simulations:
                raise UserError("A puzzle takes a grid, and neither moves nor simulations.")
            return self.subject.checked(question.grid or [])
        if question.grid is not None:
            raise UserError("A game takes moves, and no grid.")
        return self.subject.after(question.moves)

    def answer(self, asked: Sequence[tuple[Question, States]]) -> list[Answer]:
        """Questions with the same options are answered in one batch."""
        alike: dict[Question, list[int]] = {}
        for index, (question, _) in enumerate(asked):
            alike.setdefault(question.model_copy(update={"moves": (), "grid": None}), []).append(index)
        answers: dict[int, Answer] = {}
        for options, indices in alike.items():
            found = self._answer(options, np.concatenate([asked[index][1] for index in indices]))
            answers.update(zip(indices, found, strict=True))
        return [answers[index] for index in range(len(asked))]

    def _answer(self, asked: Question, states: States) -> list[Answer]:
        thoughts, last = self.network.reason(torch.from_numpy(self.subject.observe(states)), asked.steps)
        by_step = [self._opinions(thought, states) for thought in thoughts]
        ways = [[opinions[row] for opinions in by_step[: step + 1]] for row, step in enumerate(last.tolist())]
        finals, options = [way[-1] for way in ways], self.config.search
        options = options if asked.simulations is None else replace(options, simulations=asked.simulations)
        if isinstance(rules := self.subject, Rules) and options.simulations:
            advice = search(rules, states, self._guide(rules, asked.steps), options, np.random.default_rng(0))
            finals = _moves(advice.policy, advice.value)
        return [
            Answer(**vars(final), decomposition=way if asked.decompose else None)
            for final, way in zip(finals, ways, strict=True)
        ]

    def _opinions(self, thought: Thought, states: States) -> list[Opinion]:
        if isinstance(rules := self.subject, Rules):
            mover, legal, _ = rules.look(states)
            value = by_player(rules, thought.value.numpy(), mover)[np.arange(len(mover)), mover]
            opinions = _moves(legal_softmax(thought.logits[:, 0].numpy(), legal), value)
        else:
            grids = thought.logits.argmax(-1).unflatten(1, self.network.layout.shape[1:])
            opinions = [Opinion(solution=grid) for grid in grids.tolist()]
        for opinion, halt in zip(opinions, [] if thought.halt is None else thought.halt.sigmoid(), strict=False):
            opinion.halt = float(halt)
        return opinions


def load_agent(source: str | Path, home: str | Path | None = None) -> Agent:
    """`source` is an agent's folder or file, on a disk or on S3, or `models:/name@alias`."""
    return Agent.read(local_copy(source, home))


def _moves(policies: Any, values: Any) -> list[Opinion]:
    rows = zip(policies.argmax(1).tolist(), policies.tolist(), values.tolist(), strict=True)
    return [Opinion(action=action, policy=policy, value=value) for action, policy, value in rows]
