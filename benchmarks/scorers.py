"""Each benchmark's scorer beside its authors' own code, on the same predictions.

uv run --with rouge,rouge-score,fuzzywuzzy python benchmarks/scorers.py --data FOLDER

FOLDER holds checkouts named InfiniteBench, LongBench, locomo and mt-bench-101. docs/formats.md names their commits.
"""

import argparse
import asyncio
import csv
import importlib.util
import io
import json
import string
import sys
import tempfile
from collections import Counter, defaultdict
from contextlib import redirect_stdout, suppress
from pathlib import Path
from random import Random
from types import SimpleNamespace
from unittest.mock import MagicMock, patch

from stackelberg_core.datasets.formats.registry import FORMATS, Benchmark
from stackelberg_core.models.protocol import Reply
from stackelberg_core.search.evaluator import Evaluator
from stackelberg_core.search.scoring import labelled_rows
from stackelberg_core.search.spec import Spec

TOLERANCE = 1e-6
MADE_UP, MADE_UP_SUMMARIES = 1000, 200  # predictions for each task
FRAMES = (
    *(
        "{}",
        " {}",
        "{}.",
        "{}: it is",
        "\n\n{}\nAnd more.",
        "\n \n{}",
        '"{}"',
        "'{}'",
        "**{}**",
        "`{}`",
        "({})",
        "[{}]",
    ),
    *("The answer is {}", "The answer is: {}.", "answer:{}", "answer:  {}", "Option {}", "The option is {}, I think"),
    *("The correct option is: Option {}", "The bug is: - *{}*", "{} The answer is:", "a {} and the {}", "{}, {}; {}"),
    *(
        "```python\n{}\n```",
        "# note\n// note\n{}",
        "    {}",
        "{}\r\n",
        "答案是{}。",
        "《{}》",
        "-{}",
        "+{}",
        "0{}",
        "{}.0",
    ),
    *(
        "{}.5",
        "{} or 7",
        "12 then {}",
        "{}_0",
        "{{{}}}",
        "{} . . {}...",
        "Not mentioned, {}",
        "NO INFORMATION AVAILABLE{}",
    ),
)
ODDITIES = (
    "",
    " ",
    "\n",
    ".",
    "...",
    "a",
    "b",
    "A",
    "AB",
    "(a)",
    "(B)",
    "Yes",
    "the",
    "٣",
    "x²",
    "a\u0301",
    "İß",
    "😀",
)
MARKS = string.punctuation + "".join(
    chr(code)
    for block in ((0x2010, 0x2030), (0x3000, 0x3040), (0xFE4E, 0xFE50), (0xFF00, 0xFF66))
    for code in range(*block)
)
tally = defaultdict(Counter)


def load(path, *absent, **stand_ins):
    """Runs a file of the authors', with stand-ins for the imports that its scoring does not use."""
    modules = {name: MagicMock() for name in absent} | stand_ins
    sys.modules.update(modules)
    spec = importlib.util.spec_from_file_location(f"authors.subjective.{path.stem}", path)
    with patch.object(sys, "path", [str(path.parent), *sys.path]):
        spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    for name in modules:
        del sys.modules[name]
    return module


def lines_of(path):
    records = []
    for line in path.read_bytes().splitlines():
        with suppress(ValueError):  # a few published lines are broken
            records.append(json.loads(line))
    return records


def awkward(right, wrong, rng):
    """A right or a wrong answer, garbled in up to three ways."""
    text = rng.choice(right if rng.random() < 0.7 else wrong)
    for _ in range(rng.randrange(4)):
        at, words = rng.randrange(len(text) + 1), text.split(" ")
        text = rng.choice(
            [
                *(rng.choice(FRAMES).format(text, rng.choice(wrong), rng.choice(right)) for _ in range(6)),
                *(text.upper(), text.lower(), text[:at], text[at:], text.replace(". ", ".\n"), rng.choice(ODDITIES)),
                *(text[:at] + rng.choice(pool) + text[at:] for pool in (MARKS, ODDITIES, wrong)),
                *(" ".join(rng.sample(words, len(words))), " ".join(w + "s" * (rng.random() < 0.3) for w in words)),
            ]
        )
    return text


def compare(name, task, ours, theirs, *arguments, cause=lambda: "unexplained"):
    counts = tally[name, task]
    try:
        with redirect_stdout(io.StringIO()):
            expected = theirs(*arguments)
    except Exception as error:
        outcome = f"theirs raises {type(error).__name__}"
    else:
        same = ours == expected or (None not in (ours, expected) and abs(ours - expected) < TOLERANCE)
        outcome = "same" if same else cause()
    counts.update({"predictions": 1, "above 0": bool(ours), outcome: 1})


def infinitebench(folder, rng):
    from rouge_score.rouge_scorer import RougeScorer

    def compute(predictions, references, **_):  # what evaluate.load("rouge") would download wraps this call
        return {"rougeLsum": [RougeScorer(["rougeLsum"]).score_multi(*references, *predictions)["rougeLsum"].fmeasure]}

    rouge = SimpleNamespace(load=lambda _: SimpleNamespace(compute=compute))
    authors, loader = load(folder / "src/compute_scores.py", evaluate=rouge), load(folder / "src/eval_utils.py")
    for task in FORMATS["infinitebench"].tasks:
        benchmark, is_summary, cases = Benchmark(name="infinitebench", task=task), task == "longbook_sum_eng", []
        for file in sorted(folder.glob(f"results/*/preds_{task}.jsonl")):
            published = lines_of(file)
            for label, text in zip(authors.get_labels(published), authors.get_preds(published, task), strict=True):
                record = {"context": "x", "answer": label}
                if task in ("code_debug", "longbook_choice_eng"):
                    record = {"context": "x", "answer": label[:1], "options": ["w", "x", "y"]}
                    record["options"].insert("ABCD".index(label[1]), label[0])
                cases.append((record, next(benchmark.format.read(record, task)), text))
        cases = cases[:: 5 if is_summary else 1]  # the authors' ROUGE is slow on whole pages
        wrong = [*"ABCD", *(row["answer"][:300] for _, row, _ in rng.sample(cases, 50))]
        for record, row, _ in rng.choices(cases, k=MADE_UP_SUMMARIES if is_summary else MADE_UP):
            cases.append((record, row, awkward([text[:1500] for text in json.loads(row["answers"])], wrong, rng)))
        for record, row, text in cases:
            given = text, loader.get_answer(record, task), task, "any model"
            compare("infinitebench", task, benchmark.score(text, row), authors.get_score_one, *given)


def longbench(folder, rng):
    """No predictions are published, so the references are real text and code from the other checkouts."""
    authors = load(folder / "LongBench/eval.py")
    authors.round = lambda percent, _: percent / 100
    results = folder.parent / "InfiniteBench/results/claude2"
    english, chinese, pages = (
        [
            text
            for line in lines_of(results / f"preds_longbook_{name}.jsonl")
            if (text := line["prediction"][:1200].strip())
        ]
        for name in ("qa_eng", "qa_chn", "sum_eng")
    )
    code = [line for line in (folder / "LongBench/pred.py").read_text().split("\n") if line.strip()]
    classes = [
        "Other location",
        "location",
        "Other",
        "City",
        "Date",
        "Other entity",
        "entity",
        "体育",
        "体育新闻",
        "新闻",
    ]
    pools = dict.fromkeys(("multifieldqa_zh", "dureader"), chinese) | dict.fromkeys(("lcc", "repobench-p"), code)
    pools |= dict.fromkeys(("gov_report", "qmsum", "multi_news"), pages) | dict.fromkeys(("trec", "lsht"), classes)
    pools["vcsum"] = ["".join(rng.sample(chinese, rng.randrange(1, 8))) for _ in range(100)]
    for task, word in (("count", ""), ("retrieval_en", "Paragraph "), ("retrieval_zh", "段落")):
        pools[f"passage_{task}"] = [f"{word}{number}" for number in range(1, 31)]
    for task, setup in FORMATS["longbench"].tasks.items():
        benchmark, pool = Benchmark(name="longbench", task=task), pools.get(task, english)
        for _ in range(MADE_UP_SUMMARIES if setup.max_tokens == 512 else MADE_UP):
            answers, options = rng.sample(pool, rng.choice([1, 1, 2])), rng.sample(classes, len(classes))
            (row,) = benchmark.format.read({"context": "x", "answers": answers, "all_classes": options}, task)
            text, given = awkward(answers, pool, rng), ([answers], options)
            if setup.max_tokens == 512 and rng.random() < 0.02:  # a model caught in a loop
                text = text.replace(".", "") + " and" * 1200
            ours = benchmark.score(text, row)

            def cause(task=task, text=text, given=given, ours=ours):
                limit = sys.getrecursionlimit()
                sys.setrecursionlimit(100 * limit)
                agrees = abs(authors.scorer(task, [text], *given) - ours) < TOLERANCE
                sys.setrecursionlimit(limit)
                return "theirs overflows the stack" if agrees else "unexplained"

            compare("longbench", task, ours, authors.scorer, task, [text], *given, cause=cause)


def locomo(folder, rng):
    authors = load(folder / "task_eval/evaluation.py", "bert_score")
    asking = load(folder / "task_eval/gpt_utils.py", "global_methods", "task_eval.rag_utils", "tiktoken")
    spec = Spec(benchmark="locomo", data=str(file := folder / "data/locomo10.json"))
    questions = [asked for sample in json.loads(file.read_bytes()) for asked in sample["qa"]]
    wrong = [str(asked["answer"]) for asked in questions if "answer" in asked]

    def theirs(asked, text, options):
        text = asking.get_cat_5_answer(text, dict(zip("ab", options, strict=True))) if options else text
        return authors.eval_question_answering([{"answer": "", **asked, "prediction": text}])[0][0]

    for asked, row in zip(questions, labelled_rows(spec).values(), strict=True):
        options = json.loads(row["options"])
        for _ in range(5):
            text = awkward([*options, "a", "b", "(a)", "(b)"] if options else [row["answer"]], wrong, rng)
            compare("locomo", row["task"], spec.benchmark.score(text, row), theirs, asked, text, options)


JUDGEMENTS = {  # each form, and why the two should differ on it
    **dict.fromkeys(["Fine. Rating: [[{}]]", "[[{}]]", "**Rating: [[{}]]**\n\nThat is all.", "评分 [{}]"]),
    "It gives items[2] rightly. Rating: [[{}]]": "another number in brackets",
    "Rating: {}/10": "a turn has no rating",
    "Rating: [[{}.5]]": "a turn has no rating",
    "Rating: [[1{}]]": "a rating is over 10",
}


class ScriptedModels:
    """Stands for the gateway. The task model replies with the turn's number, by which the judge finds its lines."""

    def __init__(self, judgements):
        self.judgements, self.chats, self.cases = judgements, {}, {}

    async def complete(self, alias, request, *_):
        if alias == "task":
            self.chats[turn := len(request.messages) // 2] = [said._asdict() for said in request.messages[1:]]
            return Reply(str(turn))
        self.cases[turn := int(request.messages[-1].content.split()[-1])] = request.messages[-1].content
        return Reply(self.judgements[turn])


def mtbench101(folder, rng):
    absent = "datasets", "torch.utils.data", "mmengine", "opencompass.utils", "authors.subjective.utils"
    stand_ins = {
        "opencompass.registry": SimpleNamespace(LOAD_DATASET=SimpleNamespace(register_module=lambda: lambda c: c)),
        "authors.base": SimpleNamespace(BaseDataset=object),
        "authors.subjective.compass_arena": SimpleNamespace(CompassArenaSummarizer=object),
    }
    loader, summary = (
        load(folder / f"opencompass/{part}/subjective/mtbench101.py", *absent, **stand_ins)
        for part in ("datasets", "summarizers")
    )
    loader.Dataset = SimpleNamespace(from_list=list)
    dialogues = defaultdict(dict)
    for turn in loader.MTBench101Dataset().load(str(folder / "data/subjective"), "mtbench101"):
        dialogues[str(turn["multi_id"])][int(turn["turn_id"])] = turn

    def theirs(turns, judgements):
        read = [
            (found, t["judge"]) for n, t in turns.items() if (found := summary.post_process_mtbench101(judgements[n]))
        ]
        if not read:
            return None
        with tempfile.TemporaryDirectory() as scratch:
            summary.get_final_results(*zip(*read, strict=True), scratch, 1, "model")
            return float(next(csv.reader(Path(scratch, "task_score.csv").read_text().splitlines()))[1]) / 10

    spec, evaluator = Spec(benchmark="mtbench101", data=str(folder / "data/subjective/mtbench101.jsonl")), Evaluator()
    plain, odd = ([form for form, why in JUDGEMENTS.items() if bool(why) == kind] for kind in (False, True))
    for row in labelled_rows(spec).values():
        turns = dialogues[row["id"]]
        for name, forms in (("mtbench101", plain), ("mtbench101, odd judge", plain + odd)):
            drawn = {number: rng.choice(forms) for number in range(1, max(turns) + 1)}
            models = ScriptedModels({number: form.format(rng.randint(1, 10)) for number, form in drawn.items()})
            evaluator.attach(spec.program, models)
            ours = asyncio.run(evaluator.rollout(spec.program, row)).score
            why = max((JUDGEMENTS[drawn[number]] or "" for number in turns), key=bool) or "unexplained"
            task = row["task"] if forms is plain else "all"
            compare(name, task, ours, theirs, turns, models.judgements, cause=lambda why=why: why)
        for number in turns.keys() | models.chats.keys():
            turn = turns.get(number, {"dialogue": [], "prompt_template": ""})
            chat = [said | {"content": said["content"].strip()} for said in turn["dialogue"][:-1]]
            has_reference = "\nReference:\n" in models.cases.get(number, "")
            same = models.chats.get(number) == chat and has_reference == (
                "reference solution is" in turn["prompt_template"]
            )
            tally["mtbench101, turns sent", "all"].update(["predictions", "same" if same else "unexplained"])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, metavar="FOLDER")
    folder = parser.parse_args().data
    checks = {"InfiniteBench": infinitebench, "LongBench": longbench, "locomo": locomo, "mt-bench-101": mtbench101}
    print("| Benchmark | Task | Predictions | Above 0 | Same | Others |\n| --- | --- | --- | --- | --- | --- |")
    for checkout, check in checks.items():
        check(folder / checkout, Random(0))
        for (name, task), counts in sorted(tally.items()):
            figures = [f"{counts.pop(key, 0):,}" for key in ("predictions", "above 0", "same")]
            others = ", ".join(f"{why} ({count})" for why, count in counts.items())
            print(f"| {' | '.join([name, task, *figures, others])} |", flush=True)
        tally.clear()


if __name__ == "__main__":
    main()
