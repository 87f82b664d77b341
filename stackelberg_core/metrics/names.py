"""How a spec names a metric."""

from pathlib import Path

from stackelberg_core.errors import did_you_mean
from stackelberg_core.metrics.builtin import BUILT_IN

JUDGE = "judge"


def function_of(metric: str) -> tuple[Path, str] | None:
    """The file and the function's name, for a metric of the user's own."""
    file, _, name = metric.rpartition(":")
    return (Path(file), name) if file.endswith(".py") and name.isidentifier() else None


def beside(metric: str, folder: Path) -> str:
    """The same metric, with a relative file taken to lie in `folder`."""
    function = function_of(metric)
    return f"{(folder / function[0].expanduser()).resolve()}:{function[1]}" if function else metric


def check_metric_name(metric: str) -> str:
    known = [*BUILT_IN, JUDGE]
    if metric not in known and not function_of(metric):
        raise ValueError(
            f"unknown metric {metric!r}. {did_you_mean(metric, known)} Your own is written file.py:function."
        )
    return metric
