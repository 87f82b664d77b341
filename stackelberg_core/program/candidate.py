"""A whole program: its modules, its models, and how its answers are scored."""

from collections.abc import Iterable, Mapping
from functools import lru_cache
from itertools import accumulate
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, ConfigDict, Field, model_validator

from stackelberg_core.blocking import run_blocking
from stackelberg_core.datasets.formats.format import ANSWERS
from stackelberg_core.datasets.formats.registry import Benchmark
from stackelberg_core.datasets.rows import Row, fold, input_key, records_of
from stackelberg_core.errors import did_you_mean
from stackelberg_core.functions import is_function, name_of
from stackelberg_core.hashing import seed_of
from stackelberg_core.metrics.formats.mtbench101 import TURNS
from stackelberg_core.metrics.names import OF_BENCHMARKS, MetricName
from stackelberg_core.models.config import ModelConfig
from stackelberg_core.models.defaults import DEFAULT_EMBEDDER, DEFAULT_MODEL
from stackelberg_core.program.defaults import with_benchmark_defaults
from stackelberg_core.program.filters import Filter
from stackelberg_core.program.graph import Graph
from stackelberg_core.program.module import Module
from stackelberg_core.program.student import Student
from stackelberg_core.settings import Name, Settings

ModuleName = Annotated[str, Field(pattern=r"^[^\W\d][\w-]{0,63}$")]
_BY_NAME_TOO = BeforeValidator(lambda given: given, json_schema_input_type=Benchmark | str | None)


class Task(Settings):
    """What a program is for and what it runs on."""

    name: Name = "program"
    """Names the runs and the registered model."""
    benchmark: Annotated[Benchmark | None, _BY_NAME_TOO] = None
    """A published format, such as `longbench/hotpotqa`. It sets defaults for modules, metric, target and group."""
    target: str = "answer"
    """The column that holds the right answer."""
    group: str | None = None
    """Rows that share this column stay in one split."""
    metric: MetricName = "exact_match"
    """A built-in name, or `file.py:function`."""
    output: str | None = None
    """The module that gives the answer, when several are read by no other."""
    inputs: tuple[str, ...] = ()
    """The columns that an `executor` is given. The default is `input`."""
    filters: tuple[Filter, ...] = Field((), max_length=100)
    """Applied in order to what the program returns."""
    models: dict[str, ModelConfig] = Field({"task": ModelConfig(id=DEFAULT_MODEL)})
    """`task` runs the modules. `reflection`, `judge` and `embedding` have roles; modules may name any other."""

    @model_validator(mode="before")
    @classmethod
    def _follow_benchmark(cls, given: Any) -> Any:
        if not isinstance(given, dict) or given.get("benchmark") is None:
            return given
        return with_benchmark_defaults(given, has_modules="modules" in cls.model_fields)

    @property
    def holds_dialogues(self) -> bool:
        return bool(self.benchmark and self.benchmark.is_dialogue)

    def language_models(self) -> dict[str, ModelConfig]:
        """Every model by name, with the roles that the spec leaves out filled in."""
        named = {name: model for name, model in self.models.items() if name != "embedding"}
        reflection = named.get("reflection", named["task"])
        return {"reflection": reflection, "judge": reflection} | named

    @property
    def embedding_model(self) -> str:
        return self.models["embedding"].id if "embedding" in self.models else DEFAULT_EMBEDDER


class Part(Settings):
    share: float = Field(gt=0, lt=1)
    modules: dict[ModuleName, Module]


class Mixture(Settings):
    """Other strategies that each answer a share of the inputs. The program's own modules answer the rest."""

    seed: int = 0
    others: tuple[Part, ...] = Field(min_length=1, max_length=64)


class SystemCandidate(Task):
    """A program with one strategy for each module. Call it on a row to get its answer."""

    model_config = ConfigDict(title="Program")

    modules: dict[ModuleName, Module] = Field(min_length=1, max_length=64)
    executor: Annotated[str | None, BeforeValidator(name_of)] = None
    """`file.py:function`: your own code, which calls the modules in place of the templates' graph."""
    mixture: Mixture | None = None
    """Set by the search."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if "task" not in self.models:
            raise ValueError("models needs an entry named task.")
        if not self.embedding_model.startswith("hf:"):
            raise ValueError("models.embedding must be an hf: model.")
        if not is_function(self.executor) if self.executor else self.inputs:
            raise ValueError("write executor as file.py:function. Only a program with one has inputs.")
        known = self.language_models()
        if self.parts[0][0] <= 0 or any(_wiring(part) != _wiring(self) for _, part in self.parts):
            raise ValueError("a mixture's parts need the same modules and templates, and shares that sum to under 1.")
        for name, module in (item for _, part in self.parts for item in part.modules.items()):
            for alias in filter(None, [module.model, *(other.model for other in module.alternatives)]):
                if alias not in known:
                    raise ValueError(
                        f"modules.{name} names no entry of models: {alias!r}. {did_you_mean(alias, known)}"
                    )
            for tried in (module, *(module.model_copy(update=other.changes) for other in module.settings_to_try)):
                if tried.steer and not known[tried.model].is_steerable:
                    raise ValueError(
                        f"modules.{name}: only hf: and vllm: models can be steered, not {known[tried.model].id}."
                    )
        if self.target.strip().casefold() in (column.casefold() for column in self.graph.columns):
            raise ValueError(f"the program reads the target column {self.target!r}, which gives the answer away.")
        return self

    @model_validator(mode="after")
    def _check_benchmark(self) -> Self:
        own = self.benchmark and self.benchmark.format.metric
        for metric in {self.metric if self.metric != own else None, *(m.metric for m in self.modules.values())}:
            if metric in OF_BENCHMARKS:
                raise ValueError(f"the metric {metric!r} is set by a benchmark, for the whole program. Remove it.")
        for column in self.graph.columns if self.benchmark else ():
            if fold(column) in (ANSWERS, TURNS):
                raise ValueError(f"the program reads the column {column!r}, which gives the answer away.")
        return self

    @property
    def graph(self) -> Graph:
        return _graph(_wiring(self), self.output, (self.inputs or ("input",)) if self.executor else None)

    @property
    def parts(self) -> list[tuple[float, Self]]:
        """The single programs that this one mixes, with their shares."""
        if not self.mixture:
            return [(1.0, self)]
        parts = [(part.share, part.modules) for part in self.mixture.others]
        parts.insert(0, (1 - sum(share for share, _ in parts), self.modules))
        return [(share, self.model_copy(update={"modules": modules, "mixture": None})) for share, modules in parts]

    def part_for(self, row: Row) -> int:
        """Drawn from the seed and the inputs, so an input gets the same part in any process and any order."""
        if not self.mixture:
            return 0
        draw = seed_of(self.mixture.seed, input_key(row, self.graph.columns)) / 2**31
        limits = accumulate(part.share for part in self.mixture.others)
        return next((index for index, limit in enumerate(limits, 1) if draw < limit), 0)

    @property
    def functions(self) -> list[str]:
        """The names of all the user's functions."""
        named = self.metric, self.executor, *(module.metric for module in self.modules.values())
        return [name for name in named if name and is_function(name)]

    @property
    def uses_embeddings(self) -> bool:
        return any(module.nearest or module.student for _, part in self.parts for module in part.modules.values())

    @property
    def steerable(self) -> list[str]:
        """The modules whose model can be steered."""
        models = self.language_models()
        return [name for name in self.graph.order if models[self.modules[name].model].is_steerable]

    @property
    def first_model(self) -> ModelConfig:
        return self.language_models()[self.modules[self.graph.order[0]].model]

    def with_students(self, students: Mapping[str, Student | None]) -> Self:
        """In every part of a mixture."""

        def taught(modules: Mapping[str, Module]) -> dict[str, Module]:
            return {n: m.model_copy(update={"student": students.get(n, m.student)}) for n, m in modules.items()}

        mixture = self.mixture and self.mixture.model_copy(
            update={"others": tuple(Part(share=p.share, modules=taught(p.modules)) for p in self.mixture.others)}
        )
        return self.model_copy(update={"modules": taught(self.modules), "mixture": mixture})

    def with_module(self, name: str, **changes: Any) -> Self:
        """A copy in which one module has other values, such as `instruction="…"`."""
        return self.model_copy(update={"modules": self.modules | {name: self.modules[name].model_copy(update=changes)}})

    def __call__(self, row: Mapping[str, Any] | str) -> str:
        return run_blocking(self.acall(row))

    def predict(self, rows: Iterable[Any]) -> list[str]:
        """The answers for a data frame, or a list of dicts or texts."""
        from stackelberg_core.program.predict import predict

        return [trace.require_answer() for trace in run_blocking(predict(self, records_of(rows)))]

    async def acall(self, row: Mapping[str, Any] | str) -> str:
        from stackelberg_core.program.predict import predict

        (trace,) = await predict(self, [row])
        return trace.require_answer()


def _wiring(program: SystemCandidate) -> tuple[tuple[str, str], ...]:
    return tuple((name, module.template) for name, module in program.modules.items())


@lru_cache(maxsize=64)
def _graph(templates: tuple[tuple[str, str], ...], output: str | None, inputs: tuple[str, ...] | None) -> Graph:
    return Graph(dict(templates), output, inputs)
