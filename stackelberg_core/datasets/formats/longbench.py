"""LongBench, the first version: a JSON Lines file for each task."""

from typing import Any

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
from stackelberg_core.datasets.rows import fold
from stackelberg_core.metrics.formats import longbench as rules
from stackelberg_core.metrics.formats.overlap import word_f1

_BRIEFLY = "A question follows the {}. Reply with the shortest phrase that answers it."
_ONE_MORE = "Worked examples come first, and an open case last. Reply on one line with its {} alone."
_NUMBERED = r"\D*\d+\D*"
_MULTI_HOP = BenchmarkTask(_BRIEFLY.format("passages"), 32, word_f1)
_NEXT_LINE = "The code breaks off. Reply with the one line that comes next, indented as it would be in the file."
_TASKS = {
    "narrativeqa": BenchmarkTask(_BRIEFLY.format("story"), 128, word_f1),
    "qasper": BenchmarkTask(
        _BRIEFLY.format("paper") + " That may be yes or no, or unanswerable if the paper does not say.", 128, word_f1
    ),
    "multifieldqa_en": BenchmarkTask(_BRIEFLY.format("document"), 64, word_f1),
    "multifieldqa_zh": BenchmarkTask("材料后附有一个问题。用最短的中文词句作答。", 64, rules.chinese_f1),
    "hotpotqa": _MULTI_HOP,
    "2wikimqa": _MULTI_HOP,
    "musique": _MULTI_HOP,
    "dureader": BenchmarkTask("几篇文章后附有一个问题。综合它们的内容作答。", 128, rules.chinese_rouge_l),
    "gov_report": BenchmarkTask("Sum up the report in about 350 words.", 512, rules.rouge_l, CONTEXT_ALONE),
    "qmsum": BenchmarkTask("A request follows the meeting's record. Meet it in a short paragraph.", 512, rules.rouge_l),
    "multi_news": BenchmarkTask("Merge the articles into one digest of 250 words.", 512, rules.rouge_l, CONTEXT_ALONE),
    "vcsum": BenchmarkTask("用一段话概括这次会议的要点。", 512, rules.chinese_rouge_l, CONTEXT_ALONE),
    "trec": BenchmarkTask(_ONE_MORE.format("type"), 64, rules.on_first_line(rules.class_share)),
    "triviaqa": BenchmarkTask(_ONE_MORE.format("answer"), 32, rules.on_first_line(word_f1)),
    "samsum": BenchmarkTask(_ONE_MORE.format("summary"), 128, rules.on_first_line(rules.rouge_l)),
    "lsht": BenchmarkTask("仿照前面的示例。只写出最后一条新闻的类别。", 64, rules.on_first_line(rules.class_share)),
    "passage_count": BenchmarkTask(
        "Count the paragraphs, and count a repeated one only once. Reply with the number alone.",
        32,
        rules.number_share,
        CONTEXT_ALONE,
        form=r"\d+",
    ),
    "passage_retrieval_en": BenchmarkTask(
        "A summary follows the numbered paragraphs. Reply with the word Paragraph and the number of the one it fits.",
        32,
        rules.number_share,
        form=_NUMBERED,
    ),
    "passage_retrieval_zh": BenchmarkTask(
        "带编号的段落后附有一则概要。只写出“段落”二字和它对应的编号。", 32, rules.number_share, form=_NUMBERED
    ),
    "lcc": BenchmarkTask(_NEXT_LINE, 64, rules.line_similarity, CONTEXT_ALONE, keeps_indentation=True),
    "repobench-p": BenchmarkTask(_NEXT_LINE, 64, rules.line_similarity, keeps_indentation=True),
}


class _Sample(Record):
    context: Passage
    input: Cell = ""
    answers: Cells
    all_classes: list[Cell] | None = None
    dataset: Cell = ""


def _read(given: Any, wanted: str) -> Cases:
    sample = _Sample.model_validate(given)
    # LongBench-E holds other samples of the same tasks.
    if (task := fold(sample.dataset).removesuffix("_e") or wanted) == wanted:
        _TASKS[task].check(sample.answers)
        if task in ("trec", "lsht") and not sample.all_classes:
            raise ValueError("all_classes must list the classes.")
    own = {TASK: task, DOCUMENT: document_id(sample.context), CONTEXT: sample.context, "input": sample.input}
    yield sample.other_columns | own | answer_columns(sample.answers, sample.all_classes or ())


LONGBENCH = Format(_TASKS, _read)
