"""Made-up records in the shapes of the benchmarks' files."""

import json

_ANSWERS = {
    "passkey": "71432",
    "number_string": ["3000077442"],
    "math_find": [7.5],
    "math_calc": [[7, 12]],
    "code_run": -4,
    "longdialogue_qa_eng": ["ANN", "ANN LEE"],
    "passage_count": ["3"],
    "passage_retrieval_en": ["Paragraph 3"],
    "passage_retrieval_zh": ["段落3"],
    "lcc": ["    return x"],
}


def infinitebench(task, **changes):
    record = {"id": 0, "context": "Ann kept {bees}.", "input": "Who?", "options": ["Bo", "Ann", "Cy", "Di"]}
    return record | {"answer": _ANSWERS.get(task, ["Ann"])} | changes


def longbench(task, **changes):
    record = {"input": "Who?", "context": "Ann kept {bees}.", "length": 3, "dataset": task, "_id": "f0"}
    classes = ["Ann", "Bo"] if task in ("trec", "lsht") else None
    return record | {"answers": _ANSWERS.get(task, ["Ann"]), "all_classes": classes} | changes


def locomo(number=0):
    conversation = {
        "speaker_a": "Ann",
        "session_10": [{"speaker": "Bo", "dia_id": "D10:1", "text": "Look!", "blip_caption": "a hive"}],
        "session_10_date_time": "9 May 2022",
        "session_2": [{"speaker": "Ann", "dia_id": "D2:1", "text": f"I have {number} bees."}],
        "session_2_date_time": "1 May 2022",
        "session_11_date_time": "never held",
    }
    keys = [{"answer": "bees, hives"}, {"answer": 2022}, {"answer": "Yes; bees"}, {"answer": "a hive"}]
    keys.append({"adversarial_answer": "wasps"})
    questions = [{"question": f"Q{n}?", "evidence": [], "category": n} | key for n, key in enumerate(keys, 1)]
    return {"sample_id": f"conv-{number}", "conversation": conversation, "qa": questions}


def dialogue(task, number=0):
    history = [{"user": f"ask {turn} of {number}", "bot": f"gold {turn}"} for turn in (1, 2, 3)]
    return {"task": task, "id": number, "history": history}


def as_lines(records):
    return "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in records)
