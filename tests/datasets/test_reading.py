import csv
import io
import json

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from moto.server import ThreadedMotoServer

from stackelberg_core.datasets import reading
from stackelberg_core.datasets.reading import LINE, parse_table, read_table
from stackelberg_core.errors import UserError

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
        (CLEAN.encode("cp1252"), "rows.csv", "line 2: the text is not UTF-8"),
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


def test_reads_from_s3(monkeypatch):
    import boto3

    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    try:
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{server.get_host_and_port()[1]}")
        client = boto3.client("s3", region_name="us-east-1")
        client.create_bucket(Bucket="data")
        client.put_object(Bucket="data", Key="rows.csv", Body=CLEAN.encode())
        assert read_table("s3://data/rows.csv").drop(LINE).to_dicts() == ROWS
        with pytest.raises(UserError, match="no file s3://data/other"):
            read_table("s3://data/other.csv")
    finally:
        server.stop()
