"""What the user asks for: a program, its data and a budget."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Self, TypeVar, overload

from pydantic import ConfigDict, Discriminator, Field, Tag, field_validator, model_validator

from stackelberg_core.datasets.checking import Needs
from stackelberg_core.datasets.documents import folder_of, located, read_settings
from stackelberg_core.datasets.perturbations import Perturbation
from stackelberg_core.datasets.rows import fold
from stackelberg_core.errors import UserError, did_you_mean
from stackelberg_core.functions import beside
from stackelberg_core.models.budget import Budget
from stackelberg_core.program.candidate import SystemCandidate, Task
from stackelberg_core.program.steering import Steering
from stackelberg_core.settings import Settings
from stackelberg_core.store.home import Home

_ROLES = ("task", "reflection", "judge", "embedding")


class Splits(Settings):
    train: str
    val: str | None = None
    """Searched on together with `train`."""
    test: str | None = None
    """Sealed for the verdict. Without it, a quarter of the other rows is."""


class Robust(Settings):
    """An adversary, who sees the program and then picks whichever of these is worst for it."""

    slice: str | None = None
    """A column. The adversary may pick the rows that have any one of its values."""
    perturb: tuple[Perturbation, ...] = ()
    """The adversary may change every input in one of these ways."""
    column: str | None = None
    """The input that it changes. The default is the one with the most text."""
    steering: Steering | None = None
    """The adversary may steer the model to any of these."""

    @field_validator("perturb", mode="before")
    @classmethod
    def _accept_one(cls, given: Any) -> Any:
        return [given] if isinstance(given, str) else given

    @model_validator(mode="after")
    def _check_some_move(self) -> Self:
        if not (self.slice or self.perturb or (self.steering and self.steering.grid)):
            raise ValueError("give the adversary a move: a column as slice, a list as perturb, or steering.")
        return self


class CostLimit(Settings):
    """The most that the program may cost on a row, on average."""

    usd: float | None = Field(None, gt=0)
    tokens: float | None = Field(None, gt=0)

    @model_validator(mode="after")
    def _check_one_unit(self) -> Self:
        if bool(self.usd) == bool(self.tokens):
            raise ValueError("give either usd or tokens.")
        return self

    @property
    def unit(self) -> str:
        return "usd" if self.usd else "tokens"

    @property
    def amount(self) -> float:
        return self.usd or self.tokens or 0.0


class Schedule(Settings):
    """When `stackelberg ui` and `stackelberg deploy` run this spec, as cron expressions."""

    optimize: str | None = None
    """Search again from the champion."""
    monitor: str | None = None
    """Check the champion for drift."""
    timezone: str = "UTC"


class Monitor(Settings):
    rows: int = Field(200, ge=10, le=10_000)
    """The most rows for each of the two checks."""
    reoptimize: bool = True
    """Whether drift starts a search from the champion."""


class SearchSettings(Settings):
    demos: int = Field(40, ge=0, le=1000)
    """The most worked examples in a module's prompt. 0 turns them off."""
    population_size: int = Field(16, ge=2, le=256)
    """The most candidates run side by side."""
    elite_ratio: float = Field(0.125, ge=0, le=1)
    """The share of them that are the best so far, rather than experiments."""
    mutation_rate: float = Field(0.55, ge=0, le=0.9)
    """The largest share of the search's budget that goes to writing new edits."""
    checkpoint_interval: int = Field(1, ge=1)
    """Rounds between checkpoints."""
    convergence_threshold: float = Field(0.003, ge=0)
    """The search stops once neither more evidence nor new edits promise this much."""
    portable: bool = False
    """Try only what plain messages can hold: no nearest demos, calibration, steering or mixtures."""
    library: int = Field(0, ge=0, le=20)
    """How many similar prompts from the library each module starts with."""
    mixtures: bool = True
    """With `robust` or `cost_limit`, the result may be several programs that share the inputs at random."""


class OptimizerConfig(Task):
    """Everything in a spec but its modules and its data."""

    budget: Budget = Budget(calls=2000)
    seed: int = Field(0, ge=0, lt=2**63)
    search: SearchSettings = SearchSettings()
    robust: Robust | None = None
    cost_limit: CostLimit | None = None


Data = Annotated[
    Annotated[str, Tag("file")] | Annotated[Splits, Tag("files")],
    Discriminator(lambda given: "files" if isinstance(given, dict | Splits) else "file"),
]


def _modules_or_benchmark(schema: dict[str, Any]) -> None:
    schema["required"].remove("modules")
    schema["anyOf"] = [{"required": ["modules"]}, {"required": ["benchmark"]}]


class Spec(SystemCandidate, OptimizerConfig):
    model_config = ConfigDict(title="Stackelberg spec", json_schema_extra=_modules_or_benchmark)

    data: Data | None = None
    """A file, or one for each split. A path is taken from the spec's folder; `s3://` works too."""
    schedule: Schedule = Schedule()
    monitor: Monitor = Monitor()

    @model_validator(mode="after")
    def _refuse_unused_models(self) -> Self:
        modules = self.modules.values()
        used = {*_ROLES, *(m.model for m in modules), *(other.model for m in modules for other in m.alternatives)}
        for name in self.models.keys() - used:
            raise ValueError(f"models.{name} has no role and no module names it. {did_you_mean(name, _ROLES)}")
        return self

    @model_validator(mode="after")
    def _check_objectives(self) -> Self:
        if self.mixture:
            raise ValueError("mixture is for saved programs: the search starts from one program. Remove it.")
        if self.robust and (column := self.robust.column) and fold(column) not in map(fold, self.graph.columns):
            raise ValueError(f"robust.column: no template reads {column!r}. {did_you_mean(column, self.graph.columns)}")
        if self.robust and self.robust.steering and not self.steerable:
            raise ValueError("robust.steering: only hf: and vllm: models can be steered, and no module runs on one.")
        if any(module.student for module in self.modules.values()):
            raise ValueError("student is for saved programs. Remove it, and distill the program that the search gives.")
        if self.holds_dialogues and self.robust and self.robust.perturb:
            raise ValueError("robust.perturb does not apply to dialogues, whose turns are fixed. Remove it.")
        return self

    @property
    def is_contested(self) -> bool:
        """Whether the game is more than a search for the best cell of one table."""
        return bool(self.robust or self.cost_limit or any(m.metric or m.token_penalty for m in self.modules.values()))

    def with_functions_beside(self, folder: Path) -> Self:
        spec = self.model_copy(
            update={"metric": beside(self.metric, folder), "executor": self.executor and beside(self.executor, folder)}
        )
        for name, module in self.modules.items():
            spec = spec.with_module(name, metric=module.metric and beside(module.metric, folder))
        return spec

    @property
    def program(self) -> SystemCandidate:
        return SystemCandidate.model_construct(**{name: getattr(self, name) for name in SystemCandidate.model_fields})

    @property
    def data_files(self) -> dict[str, str]:
        if isinstance(self.data, Splits):
            return self.data.model_dump(exclude_none=True)
        return {"train": self.data} if self.data else {}


def needs_of(program: SystemCandidate) -> Needs:
    # A metric of the user's own may compare a choice with a target of any form.
    choices = (
        program.modules[program.graph.output].choices
        if program.metric == "exact_match" and not program.executor
        else ()
    )
    return Needs(program.graph.columns, program.target, program.group, choices, program.metric)


Kind = TypeVar("Kind", bound=Spec)


@overload
def load_spec(path: str | Path, home: str | Path | None = None) -> Spec: ...
@overload
def load_spec(path: str | Path, home: str | Path | None = None, kind: type[Kind] = ...) -> Kind: ...
def load_spec(path: str | Path, home: str | Path | None = None, kind: type[Spec] = Spec) -> Spec:
    """Reads a YAML spec as `kind`, and makes its paths absolute."""
    spec = read_settings(
        path, kind, home, lambda given: given | {"modules": with_registered_prompts(given.get("modules"), home)}
    )
    folder = folder_of(path)
    files = {name: located(folder, file) for name, file in spec.data_files.items()}
    spec = spec.model_copy(update={"data": Splits(**files) if files else None})
    if "://" not in str(path):
        return _with_code_beside(spec, Path(folder))
    if spec.functions:
        raise UserError(f"{path} names a function's file, and code is run only from this machine. Copy both here.")
    return spec


def with_registered_prompts(modules: Any, home: str | Path | None) -> Any:
    """Puts the text in place of each instruction that is an address in MLflow's prompt registry."""
    if not isinstance(modules, Mapping):
        return modules
    resolved = dict(modules)
    for name, module in modules.items():
        fields = module.model_dump() if isinstance(module, Settings) else module
        if isinstance(fields, Mapping) and re.fullmatch(r"prompts:/\S+", uri := str(fields.get("instruction"))):
            from stackelberg_core.store.registry import Registry

            resolved[name] = {**fields, "instruction": Registry(Home.at(home)).prompt(uri)}
    return resolved


def _with_code_beside(spec: Spec, folder: Path) -> Spec:
    models = {
        name: model.model_copy(update={"id": f"hf:{local.resolve()}"})
        for name, model in spec.models.items()
        if model.is_local and (local := folder / Path(model.name).expanduser()).is_dir()
    }
    return spec.model_copy(update={"models": spec.models | models}).with_functions_beside(folder)
