"""Reads and writes the YAML files that users edit: specs, experiments and training configurations."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypeVar

import yaml
from pydantic import ValidationError

from stackelberg_core.datasets.reading import decode, read_bytes
from stackelberg_core.errors import UserError
from stackelberg_core.settings import Settings, explain

MAX_BYTES, MAX_DEPTH, MAX_VALUES = 2**21, 20, 100_000
Kind = TypeVar("Kind", bound=Settings)


def read_settings(
    path: str | Path,
    kind: type[Kind],
    home: str | Path | None = None,
    prepare: Callable[[dict[str, Any]], dict[str, Any]] = dict,
) -> Kind:
    """Validators find the file's `folder` and the `home` in their context."""
    content = read_bytes(str(path))
    if len(content) > MAX_BYTES:
        raise UserError(f"{path} is over the limit of {MAX_BYTES // 2**20} MiB for a YAML file.")
    try:
        given = yaml.load(decode(content, str(path)), _TextLoader)
        if not isinstance(given, dict):
            raise UserError(f"{path} holds no `key: value` lines. For a spec, `stackelberg init DATA` writes one.")
        return kind.model_validate(prepare(given), context={"folder": folder_of(path), "home": home})
    except yaml.YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        where, problem = (f"{path}, line {mark.line + 1}", error.problem) if mark else (path, error)  # type: ignore[attr-defined]
        raise UserError(f"{where}: {problem}. Text that holds {{, : or # needs quotes.") from None
    except ValidationError as error:
        raise UserError(f"{path}: {explain(error)}") from None


def as_yaml(settings: Mapping[str, Any]) -> bytes:
    return yaml.dump(settings, Dumper=_BlockDumper, sort_keys=False, allow_unicode=True, width=110).encode()


def folder_of(path: str | Path) -> str:
    return str(path).rpartition("/")[0] if "://" in str(path) else str(Path(path).resolve().parent)


def located(folder: str, name: str) -> str:
    """Where a file is that a document in `folder` names."""
    if "://" in name:
        return name
    return f"{folder}/{name}" if "://" in folder else str(folder / Path(name).expanduser())


class _BlockDumper(yaml.SafeDumper):
    """Writes text of several lines as it reads."""

    def represent_scalar(self, tag: str, value: str, style: str | None = None) -> yaml.ScalarNode:
        return super().represent_scalar(tag, value, "|" if "\n" in value else style)


class _TextLoader(yaml.SafeLoader):
    """Leaves scalars as text for pydantic to convert, so that the choices `yes`, `no` and `007` stay as typed."""

    yaml_implicit_resolvers = {  # noqa: RUF012
        first: [(tag, pattern) for tag, pattern in resolvers if tag.endswith((":null", ":merge"))]
        for first, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }

    def __init__(self, stream: str) -> None:
        super().__init__(stream)
        self._depth = self._values = 0
        self._sizes: dict[int, int] = {}

    def compose_node(self, parent: Any, index: Any) -> Any:
        before, is_alias, mark = self._values, self.check_event(yaml.AliasEvent), self.get_mark()
        self._depth += 1
        if self._depth > MAX_DEPTH or self._values > MAX_VALUES:
            limits = f"over the limit of {MAX_DEPTH} levels or {MAX_VALUES:,} values, aliases included"
            raise yaml.MarkedYAMLError(problem=limits, problem_mark=mark)
        node = super().compose_node(parent, index)
        self._depth -= 1
        self._values += self._sizes.get(id(node), MAX_VALUES) if is_alias else 1
        self._sizes.setdefault(id(node), self._values - before)
        if isinstance(node, yaml.MappingNode) and not is_alias:
            seen = set()
            for key, _ in node.value:
                if isinstance(key, yaml.ScalarNode) and key.value in seen:
                    raise yaml.MarkedYAMLError(problem=f"{key.value!r} is given twice", problem_mark=key.start_mark)
                seen.add(str(key.value) if isinstance(key, yaml.ScalarNode) else "")
        return node
