"""Guesses a first spec from a data file."""

import re
from collections import Counter
from typing import Any

import polars as pl

from stackelberg_core.datasets.rows import LINE, fold
from stackelberg_core.errors import UserError
from stackelberg_core.metrics.builtin import first_object, plain

TARGET_NAMES = ("answer", "label", "target", "expected", "output", "class", "category", "intent", "response")
_MOST_CHOICES = 100
_IDENTIFIER = re.compile(r"(.*[ _-])?(id|uuid|idx|index)|(.+[ _-])(no|nr)\.?|#|column \d+|unnamed: \d+")


def pick_columns(table: pl.DataFrame, target: str | None, inputs: list[str], where: str) -> tuple[str, list[str]]:
    columns = [name for name in table.columns if name != LINE]
    by_name = {fold(name): name for name in columns}
    target = target or next((by_name[name] for name in TARGET_NAMES if name in by_name), columns[-1])
    others = [name for name in columns if name != target and (table[name] != "").any()]
    others = [name for name in others if not _IDENTIFIER.fullmatch(fold(name))]
    inputs = inputs or [name for name in others if not _is_another_label(table, name, target)] or others
    if not inputs:
        raise UserError(f"{where} needs a column of inputs beside the answers in {target!r}. Name one with --input.")
    return target, inputs


def _is_another_label(table: pl.DataFrame, name: str, target: str) -> bool:
    """A column of a few values that fix the target would give the answer away."""
    distinct = table[name].n_unique()
    return distinct <= min(_MOST_CHOICES, table.height / 5) and table.select(name, target).n_unique() == distinct


def module_name(table: pl.DataFrame) -> str:
    """One that is no column's, since a placeholder would then mean the module."""
    return next(name for name in ("respond", "reply", "main") if name not in table.columns)


def draft_module(table: pl.DataFrame, target: str, inputs: list[str]) -> tuple[str, dict[str, Any]]:
    """The metric, and a module whose instruction and settings suit the answers."""
    answers = [answer for answer in table[target] if answer]
    spellings = {plain(answer): answer for answer, _ in reversed(Counter(answers).most_common())}
    longest_first = sorted(inputs, key=lambda name: table[name].str.len_chars().sum(), reverse=True)
    template = f"{{{inputs[0]}}}" if len(inputs) == 1 else "\n".join(f"{name}: {{{name}}}" for name in longest_first)
    most = min(1024, 16 + max(len(answer.encode()) for answer in answers or [""]) // 2)
    if 1 < len(spellings) <= min(_MOST_CHOICES, len(answers) / 3) and most < 64:
        choices = sorted(spellings.values())
        instruction = f"Give the {target} that fits the input. Answer with one of: {', '.join(choices)}."
        return "exact_match", {"instruction": instruction, "template": template, "choices": choices}
    if all(re.fullmatch(r"-?\$?(0|[1-9][\d,]*)(\.\d+)?", answer) for answer in answers):
        instruction = "Work the problem out step by step, and end with the final number."
        return "numeric", {"instruction": instruction, "template": template, "max_tokens": 256}
    if all(answer.startswith("{") and (first_object(answer) is not None) for answer in answers):
        fields = ", ".join(dict.fromkeys(field for answer in answers[:100] for field in first_object(answer) or ()))
        instruction = f"Reply with one JSON object that has these fields: {fields}."
        return "json_fields", {"instruction": instruction, "template": template, "max_tokens": most}
    is_long = sum(len(answer.split()) for answer in answers) > 12 * len(answers)
    instruction = f"Write the {target} for the input." if is_long else f"Give the {target} in as few words as you can."
    return "rouge_l" if is_long else "token_f1", {"instruction": instruction, "template": template, "max_tokens": most}
