"""InfiniteBench: a JSON Lines file for each task."""

import re
from typing import Any

from pydantic import AliasChoices, Field

from stackelberg_core.datasets.formats.format import (
    CONTEXT,
    CONTEXT_ALONE,
    DOCUMENT,
    TASK,
    BenchmarkTask,
    Cases,
    Cell,
    Cells,
    Format,
    Passage,
    Record,
    answer_columns,
    document_id,
)
from stackelberg_core.metrics.formats import infinitebench as rules
from stackelberg_core.metrics.formats.overlap import word_f1

_FIND = "One sentence of the text gives {}. Find it, and reply with its digits alone."
_TASKS = {
    "passkey": BenchmarkTask(_FIND.format("a pass key"), 6, rules.first_digits, form="[0-9]+"),
    "number_string": BenchmarkTask(_FIND.format("a long number"), 12, rules.first_digits, form="[0-9]+"),
    "kv_retrieval": BenchmarkTask("Look the key up in the JSON. Reply with its value alone.", 50, rules.holds_value),
    "longbook_sum_eng": BenchmarkTask(
        "Retell the plot of the book from start to end, in under 900 words.", 1200, rules.rouge_l_sum, CONTEXT_ALONE
    ),
    "longbook_choice_eng": BenchmarkTask(
        "A question on the book follows it. Reply with the letter of the right option.", 40, rules.book_option
    ),
    "longbook_qa_eng": BenchmarkTask("A question on the book follows it. Reply in a few words.", 40, word_f1),
    "longbook_qa_chn": BenchmarkTask("书后附有一个问题。只用几个字作答。", 40, rules.character_f1),
    "longdialogue_qa_eng": BenchmarkTask(
        "In the script, $$MASK$$ hides one speaker's name. Reply with that name alone, as the script spells it.",
        40,
        rules.holds_name,
        CONTEXT_ALONE,
    ),
    "math_find": BenchmarkTask(
        "Find the number asked for in the list. Reply with it alone.", 3, rules.first_number, form=r"-?\d+(\.\d+)?"
    ),
    "math_calc": BenchmarkTask(
        "Work through the sum from left to right, and list the total after each operation: 9 - 2 + 5 gives [7, 12]. "
        "Reply with the list alone.",
        30_000,
        rules.running_totals,
        CONTEXT_ALONE,
        form=r"\[?-?[0-9]+(, -?[0-9]+)*\]?",
    ),
    "code_run": BenchmarkTask(
        "A call follows the Python code. Reply with the number that it returns.", 5, rules.last_integer, form=r"-?\d+"
    ),
    "code_debug": BenchmarkTask(
        "A bug was planted in one of the four functions listed after the code. Reply with its letter and a full stop.",
        5,
        rules.code_option,
    ),
}
_SCRIPT_OPENING = 2000  # characters


class _Sample(Record):
    context: Passage = Field(validation_alias=AliasChoices("context", "content"))
    input: Cell = ""
    answer: Cells
    options: list[Cell] | None = None


def read_sample(given: Any, task: str) -> Cases:
    sample = _Sample.model_validate(given)
    question, references, options, shown = sample.input, sample.answer, sample.options or [], ""
    _TASKS[task].check(references)
    if task in ("longbook_choice_eng", "code_debug"):
        if len(options) != len(rules.LETTERS) or references[0] not in options:
            raise ValueError("options must list four texts, and the answer must be one of them.")
        lines = {letter: f"{letter}. {option}" for letter, option in zip(rules.LETTERS, options, strict=True)}
        is_lettered = len(references) == 2 and references[1] in lines
        letter = references[1] if is_lettered else rules.LETTERS[options.index(references[0])]
        question, references, shown = "\n".join([question, *lines.values()]), [references[0], letter], lines[letter]
    elif task == "math_calc":
        references = [f"[{', '.join(text.strip('[]') for text in references)}]"]
    elif task == "code_run" and (call := re.search(r"func_\d+\(-?\d+\)", question)):
        question = call[0]  # the rest asks for a sentence that the task's five tokens cannot hold
    # The rows of one script differ in where the mask stands.
    shared = sample.context[:_SCRIPT_OPENING] if task == "longdialogue_qa_eng" else sample.context
    own = {TASK: task, DOCUMENT: document_id(shared), CONTEXT: sample.context, "input": question}
    yield sample.other_columns | own | answer_columns(references, options, shown)


INFINITEBENCH = Format(_TASKS, read_sample)
