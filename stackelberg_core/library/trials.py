"""The rows and the metric that drafts are ranked by."""

from dataclasses import dataclass
from typing import Any

import polars as pl

from stackelberg_core.datasets.drafting import TARGET_NAMES, draft_module, pick_columns
from stackelberg_core.datasets.reading import read_table
from stackelberg_core.datasets.rows import LINE, fold
from stackelberg_core.errors import CallError, ModelError
from stackelberg_core.hashing import seed_of
from stackelberg_core.library.briefs import Brief
from stackelberg_core.metrics.names import RUBRIC
from stackelberg_core.models.gateway import Gateway
from stackelberg_core.models.protocol import Message, Request
from stackelberg_core.program.executor import gather, without_thoughts

_REQUIREMENT = "requirement"
_MANNERS = "short", "detailed", "casual", "formal", "unusual", "hurried", "tricky", "everyday"
_INPUT_TOKENS = 120


@dataclass(frozen=True)
class Trial:
    """A spec without its instruction and models, and its rows."""

    metric: str
    target: str
    module: dict[str, Any]
    table: pl.DataFrame
    source: str  # for "scored by … on 8 {source}"


def trial_from_data(brief: Brief) -> Trial:
    """A file is labelled if it has the named target, or a column with a usual name for one."""
    assert brief.data
    table = read_table(brief.data, [brief.target] if brief.target else [])
    if brief.target or any(fold(name) in TARGET_NAMES for name in table.columns):
        target, inputs = pick_columns(table, brief.target, [], brief.data)
        metric, module = draft_module(table, target, inputs)
        return Trial(metric, target, module, table.drop(LINE), "rows of the data")
    return _judged(brief, table.drop(LINE), "unlabelled rows of the data")


async def trial_from_idea(gateway: Gateway, brief: Brief, count: int) -> Trial:
    async def invent(number: int) -> str:
        prompt = (
            f"An assistant has this job: {brief.idea}\n\nWrite one {_MANNERS[number % len(_MANNERS)]} input that "
            "somebody might give it, in at most three sentences. Reply with the input alone."
        )
        request = Request((Message("user", prompt),), _INPUT_TOKENS, temperature=1.0, seed=seed_of(brief.seed, number))
        try:
            return without_thoughts((await gateway.complete("wording", request, "inputs")).text)
        except CallError:
            return ""

    if not (inputs := list(dict.fromkeys(filter(None, await gather(invent, range(count)))))):
        raise ModelError("The model wrote no inputs to try the drafts on. Give some with --data.")
    return _judged(brief, pl.DataFrame({"input": inputs}), "generated inputs")


def _judged(brief: Brief, table: pl.DataFrame, source: str) -> Trial:
    table = table.with_columns(pl.lit(brief.idea).alias(_REQUIREMENT))
    _, module = draft_module(table, _REQUIREMENT, pick_columns(table, _REQUIREMENT, [], brief.data or "")[1])
    return Trial(RUBRIC, _REQUIREMENT, {"template": module["template"], "max_tokens": brief.max_tokens}, table, source)
