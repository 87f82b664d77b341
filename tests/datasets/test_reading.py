import csv
import io
import json
from datetime import date
from unittest.mock import patch

import openpyxl
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stackelberg_core.datasets import reading
from stackelberg_core.datasets.reading import parse_table, read_table
from stackelberg_core.datasets.rows import LINE
from stackelberg_core.errors import UserError
from stackelberg_core.store.home import location, write_atomically

ROWS = [{"input": "café, crème", "answer": "007"}, {"input": "NA", "answer": "no"}]
CLEAN = 'input,answer\n"café, crème",007\nNA,no\n'


def parse(content, name="rows.csv"):
    content = content.encode() if isinstance(content, str) else content
    return parse_table(content, name, ["input", "answer"], [])


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.encode("cp1252"),
        "input;answer\ncafé, crème;007\nNA;no",
        "sep=;\ninput;answer\ncafé, crème;007\nNA;no",
        "input\tanswer\ncafé, crème\t007\nNA\tno\n",
        "Tickets, March\n\n" + CLEAN,
        "Tickets,\n,\n" + CLEAN + ",\n\n",
        ' INPUT , Answer \n "café, crème", 007 \n\nNA,no\n',
        'input,answer,,\n"café, crème",007,,\nNA,no\n',
        'input,answer\n"café, crème",007\ninput,answer\nNA,no\n',
    ],
)
def test_files_as_people_save_them(content):
    assert parse(content).drop(LINE).to_dicts() == ROWS


@pytest.mark.parametrize(
    "content",
    [
        json.dumps(ROWS, indent=2),
        json.dumps({"rows": ROWS}),
        "\n\n".join(map(json.dumps, ROWS)),
        json.dumps([{"Input ": "café, crème", "ANSWER": "007"}, ROWS[1], {}]),
    ],
)
def test_json_forms(content):
    assert parse(content, "rows.json").drop(LINE).to_dicts() == ROWS


def test_typed_values_keep_their_spelling():
    table = parse('{"input": {"a": [1, "é"]}, "answer": 1.10}\n{"input": true, "answer": null}', "rows.jsonl")
    assert table.drop(LINE).rows() == [('{"a": [1, "é"]}', "1.10"), ("true", "")]


def test_parquet(tmp_path):
    pl.DataFrame({"Input": ["a", None], "answer": [7, 8]}).write_parquet(tmp_path / "rows.parquet")
    assert read_table(str(tmp_path / "rows.parquet"), ["input"]).drop(LINE).rows() == [("a", "7"), ("", "8")]


@given(
    rows=st.lists(st.tuples(*[st.text('ab,;"\n\t|é', max_size=6).map(lambda text: f"x{text}y")] * 2), min_size=1),
    separator=st.sampled_from(",;\t|"),
)
def test_any_written_csv_reads_back(rows, separator):
    buffer = io.StringIO()
    csv.writer(buffer, delimiter=separator).writerows([("input", "answer"), *rows])
    assert parse(buffer.getvalue()).drop(LINE).rows() == rows


@pytest.mark.parametrize(
    ("content", "name", "message"),
    [
        ('input,answer\n"two\nlines",a\nb,c,d\n', "rows.csv", "line 4: 3 cells"),
        ("input,answer\nb\n", "rows.csv", "line 2: 1 cell"),
        ('input,answer\na,b\n"open,c\nd,e\n', "rows.csv", "line 3: broken quoting"),
        ("inputs,answer\na,b\n", "rows.csv", "no column 'input'.*Did you mean 'inputs'"),
        ("Input,INPUT,answer\na,b,c\n", "rows.csv", "2 columns named 'input'"),
        ("input,answer\nЖизнь шлющий ящик,щи".encode("cp1251"), "rows.csv", "line 2: the text is not UTF-8"),
        (CLEAN.encode() + b"caf\xe9,a", "rows.csv", "line 4: the text is not UTF-8"),
        ("junk", "rows.xlsx", "not a readable workbook"),
        ("", "rows.csv", "no rows"),
        ("input,answer\n", "rows.csv", "no rows"),
        ('{"input": "a"}\n{"input": }', "rows.jsonl", "line 2: not valid JSON"),
        ("[1]", "rows.json", "row 1: expected an object"),
        ("[" * 100_000, "rows.json", "nested too deeply"),
        ('{"input": "\\ud800", "answer": "a"}', "rows.jsonl", "half of a character"),
        ("junk", "rows.parquet", "not a readable Parquet"),
        ("junk", "rows.docx", "cannot read .docx"),
    ],
    ids=lambda value: str(value)[:24],
)
def test_bad_files_name_the_cause(content, name, message):
    with pytest.raises(UserError, match=message):
        parse(content, name)


def test_limits(tmp_path, monkeypatch):
    with pytest.raises(UserError, match="row 2: a cell is over the limit"):
        parse("input,answer\n" + "x" * (reading.MAX_CELL_CHARACTERS + 1) + ",a")
    (tmp_path / "rows.csv").write_text(CLEAN)
    monkeypatch.setattr(reading, "MAX_FILE_BYTES", 10)
    with pytest.raises(UserError, match="over the limit"):
        read_table(str(tmp_path / "rows.csv"))


def test_reads_from_s3(bucket):
    write_atomically(location(f"{bucket}/rows.csv"), CLEAN.encode())
    assert read_table(f"{bucket}/rows.csv").drop(LINE).to_dicts() == ROWS
    with pytest.raises(UserError, match="no file s3://"):
        read_table(f"{bucket}/other.csv")


def workbook(**sheets):
    book = openpyxl.Workbook()
    for name, lines in sheets.items():
        sheet = book.create_sheet(name)
        for line in lines:
            sheet.append(line)
        sheet["B5"].number_format = "000"
    book.save(buffer := io.BytesIO())
    return buffer.getvalue()


def test_workbooks():
    lines = [
        ["Tickets, March"],
        [],
        [" Input", "ANSWER", "when"],
        [],
        ["café, crème", 7, date(2027, 1, 2)],
        ["NA", "no", 0.1 + 0.2],
    ]
    table = parse(workbook(Notes=[["read", "me"]], Rows=lines), "rows.xlsx")
    assert table.select("input", "answer").to_dicts() == ROWS
    assert table.select("when", LINE).rows() == [("2027-01-02", 5), ("0.3", 6)]
    with pytest.raises(UserError, match="any of the sheets 'March', 'April'"):
        parse(workbook(March=lines, April=lines), "rows.xlsx")


def outcome(content, name):
    try:
        return parse(content, name).to_dicts()
    except UserError as error:
        return str(error)


CELLS = st.sampled_from(["a", "", " ", "é b ", '"x,y"', '"p\n\nq"', '""', '"a""b"', "#", "input", "answer", "\\", "\0"])
JSON_VALUES = st.sampled_from(
    [
        '"a"',
        '""',
        '"\\u00e9\\n"',
        '"1.10"',
        "7",
        "-7",
        '"\\ud83d\\ude00\\u0000"',
        '"\\ud83d"',
        "null",
        '"null"',
        '"2027-01-02"',
        "1.10",
    ]
)
JSON_PAIRS = st.tuples(*(st.tuples(st.sampled_from([key] * 8 + ["Input"]), JSON_VALUES) for key in ("input", "answer")))


@settings(max_examples=400)
@given(
    st.lists(st.lists(CELLS, min_size=2, max_size=2).map(",".join) | st.sampled_from(["", ' "a",b']), max_size=5),
    st.lists(
        JSON_PAIRS.map(lambda pairs: "{" + ", ".join(f'"{key}": {value}' for key, value in pairs) + "}"), max_size=3
    ),
    st.sampled_from(["", "\n"]),
    st.sampled_from(["\n", "\r\n"]),
)
def test_the_quick_readers_equal_the_careful_ones(lines, objects, ending, newline):
    first = '{"input": "q", "answer": "a"}'
    files = {"rows.csv": "\n".join(["title", "input,answer", *lines]), "rows.jsonl": "\n".join([first, *objects])}
    for name, content in files.items():
        quick = outcome((content + ending).replace("\n", newline), name)
        with patch("stackelberg_core.datasets.regular._matches", return_value=False):
            assert quick == outcome((content + ending).replace("\n", newline), name)
