import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from stackelberg_core.datasets.checking import Needs, check_table
from stackelberg_core.datasets.reading import from_records
from stackelberg_core.datasets.rows import HELD_OUT, KEY, SOURCE, input_key, source_key
from stackelberg_core.datasets.splits import Part, split, with_keys
from stackelberg_core.errors import UserError

NEEDS = Needs(["input"], "answer")


def table(rows):
    return from_records(enumerate(rows, 1), [], [], "rows")


def make(numbers, answer="a"):
    return [{"input": f"text {n}", "answer": answer, "customer": f"c{n % 40}"} for n in numbers]


def held_out(rows, needs=NEEDS, column="input"):
    return set(split({"train": Part("rows", table(rows))}, needs).filter(HELD_OUT)[column])


def test_no_row_crosses_over_as_a_file_grows_or_a_label_changes():
    before, after = held_out(make(range(400))), held_out(make(range(800), "b")[::-1])
    assert before == after & {row["input"] for row in make(range(400))}
    assert 0.2 < len(after) / 800 < 0.3


def test_groups_stay_whole():
    rows = split({"train": Part("rows", table(make(range(400))))}, Needs(["input"], "answer", "customer"))
    assert set(rows.filter(HELD_OUT)["customer"]).isdisjoint(rows.filter(~rows[HELD_OUT])["customer"])


def test_an_input_in_two_groups_is_never_on_both_sides():
    rows = [*make(range(200)), *({"input": "same", "answer": f"a{n}", "customer": f"c{n}"} for n in range(40))]
    both = split({"train": Part("rows", table(rows))}, Needs(["input"], "answer", "customer"))
    assert both.filter(input="same")[HELD_OUT].unique().to_list() == [True]


def test_repeats_count_once():
    rows = make(range(100))
    shouted = [row | {"input": row["input"].upper()} for row in rows]
    assert split({"train": Part("rows", table(rows + shouted))}, NEEDS).height == 100


def test_a_test_file_is_the_held_out_set_and_must_be_unseen():
    train, test = Part("train.csv", table(make(range(50)))), Part("test.csv", table(make(range(50, 60))))
    assert split({"train": train, "test": test}, NEEDS)[HELD_OUT].sum() == 10
    with pytest.raises(UserError, match=r"train.csv, row 50: the same input as in test.csv, row 1\."):
        split({"train": train, "test": Part("test.csv", table(make(range(49, 60))))}, NEEDS)


def test_too_few_rows():
    with pytest.raises(UserError, match="too few distinct rows"):
        held_out(make(range(5)))


def test_every_problem_is_reported_with_its_rows():
    rows = [{"input": i, "answer": a} for i, a in [("a", "cards"), ("b", ""), ("", "cards"), ("d", "biling")]]
    with pytest.raises(UserError) as caught:
        check_table(table(rows), Needs(["input"], "answer", choices=["billing", "cards"]), "rows.csv")
    assert "row 2: 'answer' is empty" in str(caught.value)
    assert "row 3: there is no input" in str(caught.value)
    assert "row 4: 'answer' is not among the choices: 'biling'. Did you mean 'billing'?" in str(caught.value)


def test_targets_take_the_spelling_of_their_choice():
    checked = check_table(table(make([1], "CARDS")), Needs(["input"], "answer", choices=["Cards"]), "rows")
    assert checked["answer"].to_list() == ["Cards"]


@pytest.mark.parametrize(("metric", "form"), [("numeric", "a number"), ("json_fields", "a JSON object")])
def test_targets_must_suit_the_metric(metric, form):
    with pytest.raises(UserError, match=f"row 1: 'answer' must hold {form}"):
        check_table(table(make([1], "none")), Needs(["input"], "answer", metric=metric), "rows")


@given(st.lists(st.tuples(*[st.text('aZ \t"\\ßİ\x1f\x7f😀{}', max_size=5)] * 3), min_size=1))
def test_a_tables_keys_are_those_of_its_rows(cells):
    table = pl.DataFrame(cells, schema=["b", "a", "group"], orient="row")
    for row in with_keys(table, Needs(["b", "a"], "answer", "group")).to_dicts():
        assert (row[KEY], row[SOURCE]) == (input_key(row, ["b", "a"]), source_key(row, ["b", "a"], "group"))
