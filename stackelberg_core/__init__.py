"""Tunes programs made of several language-model calls. Names load on first use, which keeps the CLI quick."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from stackelberg_core.privacy import stay_private

if TYPE_CHECKING:
    from stackelberg_core.distillation.job import distill as distill
    from stackelberg_core.errors import UserError as UserError
    from stackelberg_core.game.batched import solve_many as solve_many
    from stackelberg_core.game.chain import BackwardInduction as BackwardInduction
    from stackelberg_core.game.chain import BaseEquilibriumFinder as BaseEquilibriumFinder
    from stackelberg_core.game.chain import Equilibrium as Equilibrium
    from stackelberg_core.game.chain import Game as Game
    from stackelberg_core.game.solving import solve as solve
    from stackelberg_core.integrations.dspy_programs import from_dspy as from_dspy
    from stackelberg_core.integrations.sklearn_estimator import StackelbergEstimator as StackelbergEstimator
    from stackelberg_core.program.candidate import SystemCandidate as SystemCandidate
    from stackelberg_core.program.module import Module as Module
    from stackelberg_core.progress import reporting_to as reporting_to
    from stackelberg_core.search.evaluator import BaseEvaluator as BaseEvaluator
    from stackelberg_core.search.evaluator import Rollout as Rollout
    from stackelberg_core.search.feedback import Feedback as Feedback
    from stackelberg_core.search.loading import load_program as load_program
    from stackelberg_core.search.mutators import BaseMutator as BaseMutator
    from stackelberg_core.search.mutators import default_mutators as default_mutators
    from stackelberg_core.search.optimizer import StackelbergOptimizer as StackelbergOptimizer
    from stackelberg_core.search.result import Result as Result
    from stackelberg_core.search.spec import OptimizerConfig as OptimizerConfig
    from stackelberg_core.selfplay.agent import load_agent as load_agent
    from stackelberg_core.selfplay.finder import TreeSearch as TreeSearch
    from stackelberg_core.selfplay.publishing import train as train
    from stackelberg_core.selfplay.rules import GameState as GameState
    from stackelberg_core.steering.exports import steer as steer

stay_private()

_HOMES = {
    "BackwardInduction": "game.chain",
    "BaseEquilibriumFinder": "game.chain",
    "BaseEvaluator": "search.evaluator",
    "BaseMutator": "search.mutators",
    "Equilibrium": "game.chain",
    "Feedback": "search.feedback",
    "Game": "game.chain",
    "GameState": "selfplay.rules",
    "Module": "program.module",
    "OptimizerConfig": "search.spec",
    "Result": "search.result",
    "Rollout": "search.evaluator",
    "StackelbergEstimator": "integrations.sklearn_estimator",
    "StackelbergOptimizer": "search.optimizer",
    "SystemCandidate": "program.candidate",
    "TreeSearch": "selfplay.finder",
    "UserError": "errors",
    "default_mutators": "search.mutators",
    "distill": "distillation.job",
    "from_dspy": "integrations.dspy_programs",
    "load_agent": "selfplay.agent",
    "load_program": "search.loading",
    "reporting_to": "progress",
    "solve": "game.solving",
    "solve_many": "game.batched",
    "steer": "steering.exports",
    "train": "selfplay.publishing",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return list(_HOMES)
