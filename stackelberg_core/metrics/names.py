"""How a spec names a metric."""

from typing import Annotated

from pydantic import AfterValidator, BeforeValidator

from stackelberg_core.errors import did_you_mean
from stackelberg_core.functions import is_function, name_of
from stackelberg_core.metrics.builtin import BUILT_IN

JUDGE, RUBRIC, TURN_JUDGE = JUDGED = "judge", "rubric", "turn_judge"
BENCHMARK = "benchmark"
OF_BENCHMARKS = BENCHMARK, TURN_JUDGE  # these read columns that only a benchmark's rows have


def _check(metric: str) -> str:
    known = [*BUILT_IN, *JUDGED, BENCHMARK]
    if metric not in known and not is_function(metric):
        raise ValueError(
            f"unknown metric {metric!r}. {did_you_mean(metric, known)} Your own is written file.py:function."
        )
    return metric


MetricName = Annotated[str, BeforeValidator(name_of), AfterValidator(_check)]
