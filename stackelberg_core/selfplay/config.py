"""What `stackelberg train` is asked for."""

import json
from dataclasses import fields
from pathlib import Path
from typing import Any, Self, get_type_hints

import numpy as np
from pydantic import ConfigDict, Field, ValidationInfo, field_validator, model_validator

from stackelberg_core.errors import UserError, did_you_mean
from stackelberg_core.functions import beside, function_of, load_function
from stackelberg_core.game.chain import Game
from stackelberg_core.selfplay.boards import BOARDS
from stackelberg_core.selfplay.commitment import CommitmentRules
from stackelberg_core.selfplay.learner import LearnOptions
from stackelberg_core.selfplay.mcts import SearchOptions
from stackelberg_core.selfplay.networks import Layout
from stackelberg_core.selfplay.playing import PlayOptions
from stackelberg_core.selfplay.puzzles import PUZZLES, Puzzle
from stackelberg_core.selfplay.rules import GameState, PythonRules, Rules
from stackelberg_core.selfplay.trunks import NetworkOptions
from stackelberg_core.settings import Device, Name, Settings

RUN = "run:"


class Table(Settings):
    """A commitment game, as a run's `equilibria` table holds it."""

    players: tuple[str, ...] = Field(min_length=1)
    payoffs: list[Any]
    own_payoffs: dict[str, list[Any]] = Field({})

    @model_validator(mode="after")
    def _check_shapes(self) -> Self:
        game = self.as_game()
        if {table.shape for table in game.own.values()} - {game.shape} or len(game.shape) != len(self.players):
            raise ValueError("each table of payoffs needs an axis for each player, and all the same shape.")
        return self

    def as_game(self) -> Game:
        own = {name: np.array(table, float) for name, table in self.own_payoffs.items()}
        return Game(self.players, np.array(self.payoffs, float), own)


class AgentConfig(Settings):
    """All that a trained network needs beside its weights."""

    name: Name = "agent"
    game: str | Table
    """A built-in game or puzzle, `file.py:Class`, or `run:ID` for that run's commitment game."""
    network: NetworkOptions = NetworkOptions()
    search: SearchOptions = SearchOptions()

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_options(cls, given: Any) -> Any:
        hints = get_type_hints(cls)
        for section in ("network", "search", "play", "learn") if isinstance(given, dict) else ():
            if isinstance(given.get(section), dict) and section in hints:
                known = [field.name for field in fields(hints[section])]
                for key in given[section].keys() - set(known):
                    raise ValueError(f"{section}: unknown key {key!r}. {did_you_mean(str(key), known)}")
        return given

    @field_validator("game", mode="before")
    @classmethod
    def _find_game(cls, given: Any, info: ValidationInfo) -> Any:
        context = info.context or {}
        if not isinstance(given, str):
            return given
        if given.startswith(RUN):
            return _table_of_run(given.removeprefix(RUN), context.get("home"))
        if function_of(given):
            if "://" in (folder := context.get("folder", "")):
                raise ValueError("code is run only from this machine. Copy the configuration and the game's file here.")
            return beside(given, Path(folder))
        if (name := given.lower().replace("-", "_").replace(" ", "_")) not in (known := [*BOARDS, *PUZZLES]):
            raise ValueError(f"unknown game {given!r}. {did_you_mean(name, known)} Your own is file.py:Class.")
        return name

    def subject(self) -> Rules | Puzzle:
        if isinstance(self.game, Table):
            return CommitmentRules(self.game.as_game())
        if not function_of(self.game):
            return BOARDS.get(self.game) or PUZZLES[self.game]
        kind = load_function(self.game, "game")
        if not (isinstance(kind, type) and issubclass(kind, GameState)):
            raise UserError(f"game: {self.game} must be a subclass of stackelberg_core.GameState.")
        try:
            return PythonRules(kind)
        except (TypeError, AttributeError) as error:
            raise UserError(f"game: {self.game} is not a whole GameState: {error}") from error


class WandB(Settings):
    project: str
    entity: str | None = None


class TrainConfig(AgentConfig):
    model_config = ConfigDict(title="Stackelberg training")

    rounds: int = Field(40, ge=1, le=10**6)
    minutes: float | None = Field(None, gt=0)
    """Stop sooner if these are up. The schedule then follows the clock, and the run is not repeatable."""
    seed: int = Field(0, ge=0, lt=2**31)
    device: Device = "auto"
    noise: float = Field(0.25, ge=0, le=1)
    """The search's `noise` in self-play."""
    play: PlayOptions = PlayOptions()
    learn: LearnOptions = LearnOptions()
    arena: int = Field(64, ge=1, le=100_000)
    """Openings, each played from every seat. For a puzzle, ten times as many are the validation set."""
    wandb: WandB | None = None

    @model_validator(mode="after")
    def _check_search_teaches(self) -> Self:
        if not self.search.simulations:
            raise ValueError("search.simulations is 0, and the network would have nothing to learn from.")
        return self


def layout_of(subject: Rules | Puzzle) -> Layout:
    if isinstance(subject, Puzzle):
        return subject.layout
    return Layout(subject.shape, 1, subject.actions, 1 if subject.zero_sum else subject.players)


def _table_of_run(run_id: str, home: str | Path | None) -> dict[str, Any]:
    from stackelberg_core.store.home import Home
    from stackelberg_core.store.tables import load_table

    if (rounds := load_table(Home.at(home), "equilibria", run_id).filter(run_id=run_id)).is_empty():
        raise ValueError(f"there is no run {run_id!r}. `stackelberg sql 'FROM runs'` lists them.")
    stored = json.loads(rounds.sort("round")["game"][-1])
    return {name: stored[name] for name in Table.model_fields}
