"""A user's function is known by a name, so nothing is pickled: `file.py:function`, or `python:…` in one process."""

import hashlib
import importlib.util
import inspect
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from stackelberg_core.errors import UserError
from stackelberg_core.hashing import digest

_IN_MEMORY = "python:"
_given: dict[str, Callable[..., Any]] = {}


def name_of(function: Any) -> Any:
    """Names a callable. Anything else is returned as it is."""
    if not callable(function):
        return function
    name = f"{_IN_MEMORY}{getattr(function, '__name__', type(function).__name__)}@{id(function):x}"
    _given[name] = function
    return name


def is_in_memory(name: str | None) -> bool:
    return bool(name and name.startswith(_IN_MEMORY))


def function_of(name: str) -> tuple[Path, str] | None:
    """The file and the function's name, if `name` has that form."""
    file, _, function = name.rpartition(":")
    return (Path(file), function) if file.endswith(".py") and function.isidentifier() else None


def is_function(name: str) -> bool:
    return is_in_memory(name) or function_of(name) is not None


def beside(name: str, folder: Path) -> str:
    """The same name, with a relative file taken to lie in `folder`."""
    function = function_of(name)
    return f"{(folder / function[0].expanduser()).resolve()}:{function[1]}" if function else name


def source_of(name: str | None) -> str | None:
    """Changes when the function's own code does. A name that is no function's is returned as it is."""
    with suppress(OSError, TypeError, KeyError):  # loading it reports a missing file
        if function := function_of(name or ""):
            return f"{hashlib.sha256(function[0].read_bytes()).hexdigest()}:{function[1]}"
        if name and is_in_memory(name):
            return digest(inspect.getsource(_given[name]))
    return name


def load_function(name: str, key: str) -> Callable[..., Any]:
    """`key` is the setting that names it."""
    if not (found := function_of(name)):
        if name not in _given:
            raise UserError(f"{key}: {name.partition('@')[0]} was given in another process. Pass it to load_program.")
        return _given[name]
    file, attribute = found
    if not file.is_file():
        raise UserError(f"{key}: there is no file {file}. Its path is taken from the spec's folder.")
    spec = importlib.util.spec_from_file_location(f"stackelberg_function_{digest(str(file))}", file)
    assert spec
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    try:
        # Compiled from source, since a cached .pyc misses an edit of equal length made within a second.
        exec(compile(file.read_bytes(), file, "exec"), vars(module))
    except Exception as error:
        raise UserError(f"{key}: importing {file} raised {type(error).__name__}: {error}") from error
    function: Callable[..., Any] | None = getattr(module, attribute, None)
    if not callable(function):
        raise UserError(f"{key}: {file} has no function named {attribute}.")
    return function
