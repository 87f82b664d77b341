"""Optimizes a DSPy program. Its own code and its own adapter run, so the prompts tested are those that it will send."""

import json
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any

import dspy
from dspy import lm15
from pydantic_core import to_jsonable_python

from stackelberg_core.datasets.rows import as_text
from stackelberg_core.errors import UserError
from stackelberg_core.models.config import PROVIDERS, ModelConfig
from stackelberg_core.models.protocol import Message
from stackelberg_core.program.module import Demo, Module
from stackelberg_core.program.own_code import Call
from stackelberg_core.search.optimizer import StackelbergOptimizer
from stackelberg_core.search.spec import OptimizerConfig

_DEFAULT_MAX_TOKENS = 1000
_Send = Callable[[Sequence[Message]], str]


def from_dspy(program: Any, train_data: Iterable[Any], config: OptimizerConfig | None = None, **parts: Any) -> Any:
    """A copy of `program` with the winning instructions and demos. Its `result` attribute has the verdict.

    `train_data` holds `dspy.Example`s with their inputs marked, or rows. `parts` go to `StackelbergOptimizer`.
    """
    config, adapter, examples = (
        config or OptimizerConfig(),
        dspy.settings.adapter or dspy.XMLAdapter(),
        list(train_data),
    )
    predictors = {re.sub(r"\W+", "-", name).strip("-"): predictor for name, predictor in program.named_predictors()}
    if not predictors or not examples:
        raise UserError("from_dspy needs a program with at least one predictor, and some examples.")
    rows = [example.toDict() if isinstance(example, dspy.Example) else dict(example) for example in examples]
    marked = list(examples[0].inputs().keys()) if getattr(examples[0], "_input_keys", None) else None
    inputs = config.inputs or marked or [name for name in rows[0] if name not in (config.target, config.group)]
    # Our rows are text, and the program gets back the values that it was given.
    typed = {tuple(as_text(row.get(name)).strip() for name in inputs): row for row in rows}

    def run(row: Mapping[str, str], call: Call) -> Any:
        given = typed.get(tuple(row.values()), row)
        with dspy.context(
            adapter=_Relay(adapter, predictors, call),
            lm=dspy.settings.lm or dspy.BaseLM("stackelberg"),
            disable_history=True,
        ):
            return program(**{name: given.get(name) for name in inputs})[config.target]

    models, modules = _models_and_modules(predictors, config)
    # DSPy has no place for demos that are picked for each input.
    changes = {"models": models, "inputs": tuple(inputs), "search": config.search.model_copy(update={"portable": True})}
    result = StackelbergOptimizer(modules, rows, run, config.model_copy(update=changes), **parts).optimize_sync()
    tuned = program.deepcopy()
    for (_, predictor), module in zip(tuned.named_predictors(), result.best.modules.values(), strict=True):
        predictor.demos = [
            *predictor.demos,
            *(dspy.Example(**_fields(predictor.signature, d, config.target)) for d in module.demos),
        ]
        predictor.signature = predictor.signature.with_instructions(module.instruction)
    tuned.result = result
    return tuned


def _models_and_modules(
    predictors: Mapping[str, Any], config: OptimizerConfig
) -> tuple[dict[str, ModelConfig], dict[str, Module]]:
    """Each predictor keeps its DSPy model and settings, unless the config names a task model."""
    is_given = "models" in config.model_fields_set
    models, modules = dict(config.models) if is_given else {}, {}
    for name, predictor in predictors.items():
        lm, alias = predictor.lm or dspy.settings.lm, "task"
        if not is_given:
            provider, _, model = getattr(lm, "model", "").replace("ollama_chat/", "ollama/").partition("/")
            if provider not in PROVIDERS:
                raise UserError(f"{name} has no model that Stackelberg can reach. Pass OptimizerConfig(models=…).")
            own = ModelConfig(id=f"{provider}:{model}", base_url=lm.kwargs.get("api_base"))
            models[alias := "task" if models.get("task", own) == own else name] = own
        settings = {key: value for key, value in (getattr(lm, "kwargs", {}) | predictor.config).items() if value}
        modules[name] = Module(
            instruction=predictor.signature.instructions,
            model=alias,
            max_tokens=settings.get("max_tokens", _DEFAULT_MAX_TOKENS),
            temperature=settings.get("temperature", 0.0),
        )
    return models, modules


def _as_json(values: Mapping[str, Any]) -> str:
    return json.dumps(to_jsonable_python(values, fallback=str), ensure_ascii=False)


def _fields(signature: Any, demo: Demo, target: str) -> dict[str, Any]:
    """A demo's output is an object of output fields, or else the bare value of one."""
    names, inputs = list(signature.output_fields), dict(json.loads(demo.input))
    with suppress(ValueError):
        if isinstance(outputs := json.loads(demo.output), dict) and outputs.keys() == set(names):
            return inputs | outputs
    return inputs | {target if target in names else names[-1]: demo.output}


class _Relay:
    """Stands in for DSPy's adapter, and sends each predictor's prompt through our cache and budget."""

    def __init__(self, adapter: Any, predictors: Mapping[str, Any], call: Call) -> None:
        self._adapter, self._call = adapter, call
        self._names = {id(predictor): name for name, predictor in predictors.items()}

    def __call__(
        self, _lm: Any, lm_kwargs: dict[str, Any], signature: Any, demos: list[Any], inputs: dict[str, Any]
    ) -> list[Any]:
        if not (name := self._names.get(id(dspy.settings.caller_modules[-1]))):
            raise UserError("A predictor that is made inside forward() cannot be tuned. Make it in __init__.")
        completions: list[dict[str, Any]] = []

        def talk(instruction: str, ours: Sequence[Demo], send: _Send) -> str:
            lm = dspy.BaseLM("stackelberg", engine=_Engine(send), cache=False, num_retries=0)
            shown = [*demos, *(_fields(signature, demo, self._call.target) for demo in ours)]
            completions.extend(self._adapter(lm, lm_kwargs, signature.with_instructions(instruction), shown, inputs))
            first, *others = completions[0].values()
            return first if isinstance(first, str) and not others else _as_json(completions[0])

        self._call.converse(name, _as_json({key: inputs[key] for key in signature.input_fields if key in inputs}), talk)
        return completions


class _Engine:
    """What DSPy's real adapter talks to."""

    def __init__(self, send: _Send) -> None:
        self._send = send

    def complete(self, request: Any) -> Any:
        turns = [Message(turn.role, "".join(part.text for part in turn.parts)) for turn in request.messages]
        reply = lm15.Message.assistant(self._send([Message("system", request.system), *turns]))
        return lm15.Response(None, request.model, reply, "stop", lm15.Usage())
