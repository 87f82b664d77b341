"""Makes a Prefect task of a stage."""

import inspect
from collections.abc import Awaitable, Callable, Coroutine
from pathlib import Path
from typing import Any, Concatenate, ParamSpec, TypeVar, get_type_hints, overload

from prefect import task
from prefect.cache_policies import NO_CACHE
from pydantic import TypeAdapter
from pydantic_core import from_json, to_json

from stackelberg_core.errors import UserError
from stackelberg_core.hashing import digest
from stackelberg_core.search.run import Run

Arguments = ParamSpec("Arguments")
Output = TypeVar("Output")
Stage = Callable[Concatenate[Run, Arguments], Coroutine[Any, Any, Output]]


def _may_pass(_task: Any, _task_run: Any, state: Any) -> bool:
    return not isinstance(state.data, UserError)


RETRIES: dict[str, Any] = {"retries": 2, "retry_delay_seconds": [1.0, 5.0], "retry_condition_fn": _may_pass}


@overload
def stage(
    function: Callable[Concatenate[Run, Arguments], Awaitable[Output]], *, cached: bool = True
) -> Stage[Arguments, Output]: ...
@overload
def stage(
    function: Callable[Concatenate[Run, Arguments], Output], *, cached: bool = True
) -> Stage[Arguments, Output]: ...
def stage(function: Callable[..., Any], *, cached: bool = True) -> Callable[..., Any]:
    """A cached result is JSON in the run's own folder, keyed by the stage, the run's id and the stage's input.

    The run's id covers the spec, the data and the code. Prefect's own policies miss changes to all three.
    """
    output: TypeAdapter[Any] = TypeAdapter(get_type_hints(function)["return"])

    async def call(run: Run, *arguments: Any) -> Any:
        # A closure keeps the arguments from Prefect, which would walk through every value in them.
        async def work() -> str:
            result = function(run, *arguments)
            return output.dump_json(await result if inspect.isawaitable(result) else result).decode()

        options: dict[str, Any] = {"cache_policy": NO_CACHE, "persist_result": False}
        if cached:
            key = digest(function.__name__, run.id, run.home.tables_id, to_json(arguments).decode())
            folder = run.home.local / "runs" / run.id / "tasks"
            options = {"cache_key_fn": lambda *_: key, "result_storage": folder, "persist_result": True}
            _drop_if_cut(folder / key)
        as_task = task(
            name=function.__name__,
            description=function.__doc__,
            result_serializer="json",
            **RETRIES | options,
        )(work)
        return output.validate_json(await as_task())

    return call


@overload
async def uncached(function: Callable[..., Awaitable[Output]], *arguments: Any, retry: bool = True) -> Output: ...
@overload
async def uncached(function: Callable[..., Output], *arguments: Any, retry: bool = True) -> Output: ...
async def uncached(function: Callable[..., Any], *arguments: Any, retry: bool = True) -> Any:
    """Runs a stage that keeps its own results as a task."""

    async def work() -> Any:
        result = function(*arguments)
        return await result if inspect.isawaitable(result) else result

    options: dict[str, Any] = {"name": function.__name__, "description": function.__doc__, "persist_result": False}
    return await task(cache_policy=NO_CACHE, **options | (RETRIES if retry else {}))(work)()


def _drop_if_cut(file: Path) -> None:
    """Prefect writes a result in place, and would fail for good on one that a crash or a full disk has cut."""
    try:
        from_json(file.read_bytes())
    except (FileNotFoundError, ValueError):
        file.unlink(missing_ok=True)
